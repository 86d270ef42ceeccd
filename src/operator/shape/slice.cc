// Views of part of a tensor.

#include <algorithm>

#include "core/fail.h"
#include "operator/shape/axis_of.h"
#include "operator/shape/concat.h"
#include "operator/shape/slice_argument.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/manipulation.h"
#include "tensor/loss_term.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

/// `length` positions of one axis, all within it.
struct SliceAttrs {
  int axis;
  Dim start;
  Dim length;
  std::int64_t step = 1;

  bool operator==(const SliceAttrs&) const = default;
};

struct SplitAttrs {
  int axis;
  Shape lengths;

  bool operator==(const SplitAttrs&) const = default;
};

void add_slice(Inference& call, const SliceAttrs& range) {
  Geometry geometry = call.input(0).impl().geometry;
  geometry.shape[range.axis] = range.length;
  if (call.added_symbolic_view(geometry.shape)) return;
  // An empty view keeps its parent's offset, so that no address ever lies outside the storage.
  if (!geometry.shape.numel().matches(0))
    geometry.offset += range.start.value() * geometry.strides[range.axis];
  if (range.length > 1) geometry.strides[range.axis] *= range.step;
  call.add_view(std::move(geometry));
}

TensorList slice_gradient(const GradientCall& call);

const Operator kSlice({
    .name = "slice",
    .infer = [](Inference& call) { add_slice(call, call.attrs<SliceAttrs>()); },
    .gradient = slice_gradient,
});

TensorList slice_gradient(const GradientCall& call) {
  const Tensor grad = call.grad();
  const AxisOrder order = call.input_order(0);
  Shape in_memory;
  for (const std::int64_t axis : order) in_memory.push_back(call.input_shape(0)[axis]);
  const Tensor total =
      permute_dims(zeros(in_memory, {.dtype = grad.dtype(), .device = grad.device()}),
                   inverse_permutation(order));
  invoke(kSlice, {total}, call.attributes())[0].assign(grad);
  return {total};
}

const Operator kSplit({
    .name = "split",
    .infer =
        [](Inference& call) {
          const auto& [axis, lengths] = call.attrs<SplitAttrs>();
          Dim total = 0;
          for (const Dim length : lengths) {
            if (!length.is_symbolic() && length < 0)
              fail(ErrorKind::kValue, "a length in {} is negative", lengths);
            total = total + length;
          }
          if (!total.matches(call.shape(0)[axis])) {
            fail(ErrorKind::kValue, "the lengths {} do not add up to that of axis {}", lengths,
                 axis);
          }
          Dim start = 0;
          for (const Dim length : lengths) {
            add_slice(call, {.axis = axis, .start = start, .length = length});
            start = start + length;
          }
        },
    .gradient = [](const GradientCall& call) -> TensorList {
      const auto& [axis, lengths] = call.attrs<SplitAttrs>();
      TensorList pieces;
      for (int i = 0; i < lengths.ndim(); ++i) pieces.push_back(call.grad(i));
      return {concat_in_order(pieces, axis, call.input_order(0))};
    },
});

Tensor without_axis(const Tensor& x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

/// `count` pieces, each `length` long.
TensorList split_evenly(const Tensor& x, int axis, std::int64_t count, Dim length) {
  constexpr std::int64_t kMostPieces = 10'000'000;
  if (count > kMostPieces)
    fail(ErrorKind::kValue, "split: {} pieces are over the limit of {}", count, kMostPieces);
  return split_lengths(x, Shape(count, length), axis);
}

/// It takes the bounds to lie within the axis. A graph checks each length when it runs.
Dim symbolic_length(Dim size, const Slice& range) {
  const bool rises = range.step > 0;
  const auto bound = [&](std::optional<Dim> given, bool is_low_end) {
    if (!given) return (is_low_end ? 0 : size) - (rises ? 0 : 1);
    return given->is_negative() ? *given + size : *given;
  };
  const Dim distance = (bound(range.stop, !rises) - bound(range.start, rises)) * (rises ? 1 : -1);
  const Dim stride = Dim(range.step) * (rises ? 1 : -1);
  return distance.is_negative() ? 0 : (distance + stride - 1) / stride;
}

}  // namespace

template <>
sym::Argument sym::Codec<Slice>::write(const Slice& value, TensorList& inputs) {
  return {Argument::List{write_argument(value.start, inputs), write_argument(value.stop, inputs),
                         write_argument(value.step, inputs)}};
}
template <>
Slice sym::Codec<Slice>::read(const Argument& argument, const CallContext& context) {
  const Argument::List& parts = argument.items(3);
  return {read_argument<std::optional<Dim>>(parts[0], context),
          read_argument<std::optional<Dim>>(parts[1], context), parts[2].as<std::int64_t>()};
}

Tensor slice(const Tensor& x, std::int64_t axis, const Slice& range) {
  PLAIT_FUNCTION_IN(kNowhere, slice, "slice(x, axis, range)", "", x, axis, range);
  const int resolved = axis_of("slice", x, axis);
  if (range.step == 0) fail(ErrorKind::kValue, "slice: the step must not be zero");
  if (x.shape(resolved).is_symbolic() || sym::holds_symbol(range)) {
    return invoke(kSlice, {x},
                  SliceAttrs{resolved, 0, symbolic_length(x.shape(resolved), range)})[0];
  }
  const std::int64_t size = x.shape(resolved).value();
  const std::int64_t step = std::clamp(range.step, -size - 1, size + 1);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](std::optional<Dim> given, bool is_low_end) {
    if (!given) return is_low_end ? lowest : lowest + size;
    return std::clamp(given->value() < 0 ? given->value() + size : given->value(), lowest,
                      lowest + size);
  };
  const std::int64_t start = bound(range.start, step > 0);
  const std::int64_t distance = (bound(range.stop, step < 0) - start) * (step > 0 ? 1 : -1);
  const std::int64_t length = distance > 0 ? ceil_div(distance, std::abs(step)) : 0;
  Tensor part = invoke(kSlice, {x}, SliceAttrs{resolved, start, length, step})[0];
  autograd::after_selection(part, x, resolved);
  return part;
}

Tensor select(const Tensor& x, std::int64_t axis, Dim position) {
  PLAIT_FUNCTION_IN(kNowhere, select, "select(x, axis, position)", "", x, axis, position);
  const int resolved = axis_of("select", x, axis);
  const Dim size = x.shape(resolved);
  if (!size.is_symbolic() && !position.is_symbolic() && (position >= size || position + size < 0)) {
    fail(ErrorKind::kIndex, "index {} is out of range for axis {} of length {}", position, resolved,
         size);
  }
  const SliceAttrs range = {
      .axis = resolved, .start = position.is_negative() ? position + size : position, .length = 1};
  Tensor part = without_axis(invoke(kSlice, {x}, range)[0], resolved);
  autograd::after_selection(part, x, resolved);
  return part;
}

Tensor flip(const Tensor& x, const Axes& axis) {
  PLAIT_COMPOSITE_IN(kPlait, flip, "flip(x, axis=None)",
                     "A view with some axes, or all, reversed.");
  Tensor flipped = x;
  for (const std::int64_t each : naming_errors("flip", [&] { return axis.resolve(x.ndim()); })) {
    flipped = slice(flipped, each, {.step = -1});
  }
  return flipped;
}

TensorList split_lengths(const Tensor& x, const Shape& lengths, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kCore, split_lengths, "split_lengths(x, lengths, axis=0)",
                    "Views of consecutive pieces of these lengths.", x, lengths, axis);
  const Outputs pieces = invoke(kSplit, {x}, SplitAttrs{axis_of("split", x, axis), lengths});
  for (const Tensor& piece : pieces) autograd::after_selection(piece, x, axis_of("split", x, axis));
  return {pieces.begin(), pieces.end()};
}

TensorList split(const Tensor& x, std::int64_t sections, std::int64_t axis) {
  const int resolved = axis_of("split", x, axis);
  const Dim size = x.shape(resolved);
  if (sections < 1 || !(size / sections * sections).matches(size)) {
    fail(ErrorKind::kValue, "split: axis {} of shape {} does not divide into {} equal sections",
         resolved, x.shape(), sections);
  }
  return split_evenly(x, resolved, sections, size / sections);
}

TensorList unstack(const Tensor& x, std::int64_t axis) {
  const int resolved = axis_of("unstack", x, axis);
  TensorList pieces = split_evenly(x, resolved, x.shape(resolved).value(), 1);
  for (Tensor& piece : pieces) {
    piece = without_axis(piece, resolved);
    autograd::after_selection(piece, x, resolved);
  }
  return pieces;
}

}  // namespace plait
