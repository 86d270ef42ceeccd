#include "operator/shape/concat.h"

#include <algorithm>

#include "backend/cpu/copy.h"
#include "core/fail.h"
#include "operator/shape/axis_of.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/extension/parallel.h"
#include "plait/ops/manipulation.h"
#include "tensor/symbolic/phase.h"
#include "tensor/tensor_impl.h"

namespace plait {

namespace {

/// Pieces that alternate in memory are copied a band of the outermost axis at a time, so that the
/// result passes through the cache once.
void copy_in_bands(const KernelCall& call) {
  constexpr std::int64_t kElementsPerCopy = 8192;
  constexpr std::int64_t kRowsWorthTransposing = 64;
  const Buffer& output = call.outputs[0];
  const std::int64_t band_elements = kElementsPerCopy * std::ssize(call.inputs);
  if (output.numel() < 2 * band_elements) return for_each_piece(call, cpu::copy);
  const AxisOrder order = memory_order(output.sizes, output.strides);
  const auto outermost = static_cast<int>(
      *std::ranges::find_if(order, [&](std::int64_t axis) { return output.sizes[axis] > 1; }));
  const std::int64_t length = output.sizes[outermost];
  const bool may_transpose =
      std::ranges::any_of(call.inputs, [&](const Buffer& x) { return x.strides[outermost] == 1; });
  const std::int64_t height = std::max(ceil_div(band_elements, output.numel() / length),
                                       may_transpose ? kRowsWorthTransposing : 1);
  if (outermost == call.attrs<ConcatAttrs>().axis || length < 2 * height * cpu::thread_count())
    return for_each_piece(call, cpu::copy);
  cpu::parallel_for(length, height, [&](std::int64_t top, std::int64_t end) {
    for (; top < end; top += height) {
      const std::int64_t rows = std::min(height, end - top);
      for_each_piece(call, [&](const Buffer& x, const Buffer& part) {
        cpu::copy(x.narrowed(outermost, top, rows), part.narrowed(outermost, top, rows));
      });
    }
  });
}

}  // namespace

void cpu::concat_kernel(const KernelCall& call) {
  const Buffer& output = call.outputs[0];
  const int axis = call.attrs<ConcatAttrs>().axis;
  const auto is_plain = [&](const Buffer& x) {
    return x.dtype == output.dtype && is_dense(x.sizes, x.strides);
  };
  // Row-major pieces are runs of bytes, which each thread writes in the result's order.
  constexpr std::int64_t kShortestRun = 16;
  const std::int64_t rows = product({output.sizes.begin(), output.sizes.begin() + axis});
  const std::int64_t width = output.numel() / rows;
  const std::int64_t run = width / std::ssize(call.inputs);
  if (run < kShortestRun || (rows < 2 * thread_count() && grain_for(run) == 1) ||
      !is_plain(output) || !std::ranges::all_of(call.inputs, is_plain))
    return copy_in_bands(call);
  const std::int64_t step = width / output.size(axis) * itemsize(output.dtype);
  parallel_for(rows, grain_for(width), [&](std::int64_t begin, std::int64_t end) {
    std::byte* to = output.address + begin * width * itemsize(output.dtype);
    for (std::int64_t row = begin; row < end; ++row) {
      for (const Buffer& x : call.inputs) {
        const std::int64_t bytes = x.sizes[axis] * step;
        copy_bytes(x.address + row * bytes, to, bytes);
        to += bytes;
      }
    }
  });
}

const Operator kConcat({
    .name = "concat",
    .infer =
        [](Inference& call) {
          const auto& [axis, order] = call.attrs<ConcatAttrs>();
          Shape shape = call.shape(0);
          DType dtype = call.dtype(0);
          Shape expected = shape;
          for (int i = 1; i < call.input_count(); ++i) {
            if (call.shape(i).ndim() == shape.ndim()) expected[axis] = call.shape(i)[axis];
            if (call.shape(i) != expected) {
              fail(ErrorKind::kValue, "shapes {} and {} differ on an axis other than {}",
                   call.shape(0), call.shape(i), axis);
            }
            shape[axis] = shape[axis] + expected[axis];
            dtype = promote_types(dtype, call.dtype(i));
          }
          call.add_output(shape, dtype, order);
        },
    .cpu = {.run = cpu::concat_kernel,
            .fusions = {.writes_layout = [](const Buffer& /*output*/) { return true; }}},
    .gradient =
        [](const GradientCall& call) {
          const int axis = call.attrs<ConcatAttrs>().axis;
          Shape lengths;
          for (int i = 0; i < call.input_count(); ++i) lengths.push_back(call.input_shape(i)[axis]);
          return split_lengths(call.grad(), lengths, axis);
        },
});

Tensor concat_in_order(const TensorList& arrays, int axis, const AxisOrder& order) {
  return invoke(kConcat, arrays, ConcatAttrs{axis, order})[0];
}

Tensor concat(const TensorList& arrays, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kNowhere, concat, "concat(arrays, axis=0)", "", arrays, axis);
  if (arrays.empty()) fail(ErrorKind::kValue, "concat: needs at least one tensor");
  const int resolved = axis_of("concat", arrays[0], axis);
  return concat_in_order(arrays, resolved, memory_order(arrays[0]));
}

Tensor stack(const TensorList& arrays, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, stack, "stack(arrays, axis=0)",
                    "Joins tensors of one shape along a new axis.", arrays, axis);
  if (arrays.empty()) fail(ErrorKind::kValue, "stack: needs at least one tensor");
  const int resolved =
      naming_errors("stack", [&] { return resolve_axis(axis, arrays[0].ndim() + 1); });
  for (std::size_t i = 1; i < arrays.size(); ++i) {
    if (arrays[i].shape() != arrays[0].shape()) {
      fail(ErrorKind::kValue, "stack: tensor {} has shape {}, but the first has {}", i,
           arrays[i].shape(), arrays[0].shape());
    }
  }
  // Joined along the axis that the new one comes before, they need no view each.
  if (resolved < arrays[0].ndim() && !sym::has_no_values(arrays[0])) {
    Shape shape = arrays[0].shape();
    shape.insert(shape.begin() + resolved, std::ssize(arrays));
    return concat_in_order(arrays, resolved, row_major()).reshape(shape);
  }
  TensorList expanded;
  for (const Tensor& array : arrays) expanded.push_back(expand_dims(array, resolved));
  return concat_in_order(expanded, resolved, row_major());
}

Tensor tile(const Tensor& x, const Shape& repetitions) {
  PLAIT_COMPOSITE_IN(kPlait, tile, "tile(x, repetitions)",
                     "Copies of x, side by side along each axis.");
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (int back = std::max(x.ndim(), repetitions.ndim()); back > 0; --back) {
    const Dim length = back <= x.ndim() ? x.shape(-back) : 1;
    const Dim count = back <= repetitions.ndim() ? repetitions[repetitions.ndim() - back] : 1;
    spaced.push_back(1);
    spaced.push_back(length);
    repeated.push_back(count);
    repeated.push_back(length);
    merged.push_back(count * length);
  }
  return naming_errors(
      "tile", [&] { return broadcast_to(x.reshape(spaced), repeated).copy().reshape(merged); });
}

}  // namespace plait
