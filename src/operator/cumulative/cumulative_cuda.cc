#include "backend/cuda/launch.h"
#include "core/fail.h"
#include "operator/cumulative/cumulative.h"
#include "operator/cumulative/cumulative_args.cuh"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

/// Too few lines to fill the GPU are cut into chunks, whose totals are accumulated in the same way.
/// The cuts depend on the shape alone.
void accumulate(DType dtype, bool multiplies, LineExtents extents, const void* input,
                void* output) {
  constexpr i64 kWarp = 32;
  constexpr i64 kEnoughThreads = 1 << 17;
  constexpr i64 kStepsInAChunk = 32;
  const auto [outer, length, inner] = extents;
  const i64 lanes = inner == 1 && length >= kWarp / 2 ? kWarp : 1;
  const i64 span = outer * inner * lanes >= kEnoughThreads ? length : lanes * kStepsInAChunk;
  const ChunkedLines lines = {outer, length, inner, span, ceil_div(length, span)};
  const i64 tasks = outer * lines.chunks * inner;
  const auto run = [&](void* totals, void* results) {
    launch("operator/cumulative/cumulative.cuh",
           fmt::format("accumulate_chunks<{}, {}, {}>", type_name(dtype), multiplies, lanes),
           striding_over(tasks * lanes), input, lines, totals, results);
  };
  if (lines.chunks == 1) return run(nullptr, output);

  const DType wide = is_floating(dtype) ? float64 : int64;
  const Scratch totals(tasks * itemsize(wide));
  run(totals.data<void>(), nullptr);
  accumulate(wide, multiplies, {outer, lines.chunks, inner}, totals.data<void>(),
             totals.data<void>());
  run(totals.data<void>(), output);
}

void cumulative_kernel(const KernelCall& call) {
  accumulate(call.inputs[0].dtype, call.attrs<CumulativeAttrs>().multiplies,
             cumulative_extents(call), call.inputs[0].address, call.outputs[0].address);
}

const KernelRegistration kCumulative(DeviceType::kCuda, {"cumulative_sum", "cumulative_prod"},
                                     {.run = cumulative_kernel});

}  // namespace
}  // namespace plait::cuda
