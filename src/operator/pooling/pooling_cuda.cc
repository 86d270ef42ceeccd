#include <algorithm>
#include <bit>

#include "backend/cuda/divisor.h"
#include "backend/cuda/tiling.h"
#include "core/fail.h"
#include "operator/pooling/pooling.h"
#include "operator/pooling/pooling_args.cuh"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

/// One call of `pool` in pooling.cuh.
struct Pooling {
  std::string_view rule;
  /// As the rule's `kSpreads`.
  bool spreads;
  const PoolingAttrs& attrs;
  const Buffer& source;
  const Buffer& result;
  const Buffer* positions = nullptr;
};

/// At least as many as the source pixels that bear on one of the result, along an axis.
std::int64_t most_sources(const PoolingAxis& axis, bool spreads) {
  const std::int64_t length = spreads ? axis.output : axis.input;
  if (axis.is_adaptive)
    return std::min(length, ceil_div(length, spreads ? axis.input : axis.output) + 1);
  return std::min(length, ceil_div(axis.reach, spreads ? axis.stride : axis.dilation));
}

/// Threads work in teams only when the result is too small to fill the GPU, and each member still
/// gets several pixels.
Dimensions block_for(std::int64_t packs, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kFewestPixels = 8;
  constexpr std::int64_t kFewestPacks = 4;
  const std::int64_t enough_threads = 1024 * current_gpu().multiprocessors;
  Dimensions block(kPoolingThreads);
  for (; block.x > kFewestPacks; block.x /= 2) {
    const std::int64_t own_rows = rows / block.z;
    const std::int64_t own_columns = columns / block.y;
    if (packs * block.y * block.z >= enough_threads || own_rows * own_columns < 2 * kFewestPixels)
      break;
    (own_rows >= own_columns ? block.z : block.y) *= 2;
  }
  return block;
}

/// Whether all that the kernel works out along an axis stays below 2^`bits`. A team's steps go
/// several times a window's reach past the input.
bool fits_in(int bits, const PoolingAxis& axis) {
  const auto bits_of = [](u64 value) { return static_cast<int>(std::bit_width(value)); };
  constexpr int kSpareBits = 8;
  return bits_of(axis.input + axis.reach + axis.stride + axis.dilation) + kSpareBits <= bits &&
         (!axis.is_adaptive || bits_of(axis.input + 1) + bits_of(axis.output + 1) <= bits);
}

template <class Index>
PoolingAxisArgs<Index> axis_args(const PoolingAxis& axis, const PoolingAttrs& attrs) {
  return {.input = divisor_of<Index>(axis.input),
          .output = divisor_of<Index>(axis.output),
          .stride = divisor_of<Index>(axis.stride),
          .dilation = divisor_of<Index>(axis.dilation),
          .reach = static_cast<Index>(axis.reach),
          .padding = static_cast<Index>(axis.padding),
          .margin = static_cast<Index>(attrs.count_include_pad ? axis.padding : 0),
          .is_adaptive = axis.is_adaptive};
}

template <class Index>
void launch_pool(const Pooling& call, const PoolingGeometry& geometry) {
  const int width = pack_width(
      call.result.dtype, geometry.channels,
      {&call.source, &call.result, call.positions != nullptr ? call.positions : &call.result});
  const std::int64_t packs = call.result.numel() / width;
  const PoolingArgs<Index> args = {
      .source = call.source.address,
      .positions = call.positions != nullptr ? call.positions->address : nullptr,
      .result = call.result.address,
      .pack_count = static_cast<Index>(packs),
      .packs_in_pixel = divisor_of<Index>(geometry.channels / width),
      .rows = axis_args<Index>(geometry.rows, call.attrs),
      .columns = axis_args<Index>(geometry.columns, call.attrs),
      .divisor = static_cast<double>(call.attrs.divisor.value_or(0))};
  const Dimensions block = block_for(packs, most_sources(geometry.rows, call.spreads),
                                     most_sources(geometry.columns, call.spreads));
  const bool has_teams = block.x < kPoolingThreads;
  const std::string kernel = fmt::format(
      "pool<{0}<{1}, {2}, {3}{4}>, {1}>", call.rule, sizeof(Index) == 4 ? "i32" : "i64",
      type_name(call.result.dtype), width,
      call.positions != nullptr ? fmt::format(", {}", type_name(call.positions->dtype)) : "");
  launch("operator/pooling/pooling.cuh", kernel,
         {.grid = ceil_div(packs, block.x),
          .block = block,
          .shared_bytes = has_teams ? kPoolingThreads * width * kPoolingBytesPerChannel : 0},
         args);
}

void pool(const Pooling& call) {
  const PoolingGeometry geometry = call.spreads
                                       ? pooling_geometry(call.attrs, call.result, call.source)
                                       : pooling_geometry(call.attrs, call.source, call.result);
  const auto axes_fit_in = [&](int bits) {
    return fits_in(bits, geometry.rows) && fits_in(bits, geometry.columns);
  };
  constexpr std::int64_t kMostNarrowElements = 0x7fffffff - kPoolingThreads;
  if (axes_fit_in(31) &&
      std::max(call.source.numel(), call.result.numel()) <= kMostNarrowElements) {
    launch_pool<i32>(call, geometry);
  } else if (axes_fit_in(63)) {
    launch_pool<i64>(call, geometry);
  } else {
    fail(ErrorKind::kValue, "windows that span {} by {} over {} by {} are too large for a GPU",
         geometry.rows.reach, geometry.columns.reach, geometry.rows.input, geometry.columns.input);
  }
}

void max_pool2d_kernel(const KernelCall& call) {
  pool({"FindMaxima", false, call.attrs<PoolingAttrs>(), call.inputs[0], call.outputs[0],
        &call.outputs[1]});
}

void max_pool2d_scatter_kernel(const KernelCall& call) {
  pool({"ScatterToWinners", true, call.attrs<PoolingAttrs>(), call.inputs[0], call.outputs[0],
        &call.inputs[1]});
}

void max_pool2d_gather_kernel(const KernelCall& call) {
  pool({"GatherWinners", false, call.attrs<PoolingAttrs>(), call.inputs[0], call.outputs[0],
        &call.inputs[1]});
}

void avg_pool2d_kernel(const KernelCall& call) {
  pool({"Average", false, call.attrs<PoolingAttrs>(), call.inputs[0], call.outputs[0]});
}

void avg_pool2d_gradient_kernel(const KernelCall& call) {
  pool({"SpreadAverage", true, call.attrs<PoolingAttrs>(), call.inputs[0], call.outputs[0]});
}

const KernelRegistration kMaxPool(DeviceType::kCuda, {"max_pool2d", "adaptive_max_pool2d"},
                                  {.run = max_pool2d_kernel});
const KernelRegistration kScatter(DeviceType::kCuda, {"max_pool2d_scatter"},
                                  {.run = max_pool2d_scatter_kernel});
const KernelRegistration kGather(DeviceType::kCuda, {"max_pool2d_gather"},
                                 {.run = max_pool2d_gather_kernel});
const KernelRegistration kAvgPool(DeviceType::kCuda, {"avg_pool2d", "adaptive_avg_pool2d"},
                                  {.run = avg_pool2d_kernel});
const KernelRegistration kAvgPoolGradient(DeviceType::kCuda, {"avg_pool2d_gradient"},
                                          {.run = avg_pool2d_gradient_kernel});

}  // namespace
}  // namespace plait::cuda
