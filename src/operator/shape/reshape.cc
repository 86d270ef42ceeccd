// Views that keep every element: reshaping, permuting and broadcasting.

#include <algorithm>

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/manipulation.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

struct ShapeAttrs {
  Shape shape;

  bool operator==(const ShapeAttrs&) const = default;
};

struct PermuteAttrs {
  Ints axes;

  bool operator==(const PermuteAttrs&) const = default;
};

/// `requested`, with its -1 worked out.
Shape complete_shape(const Shape& requested, const Shape& old) {
  const Dim count = old.numel();
  Shape shape = requested;
  Dim* unknown = std::find_if(shape.begin(), shape.end(), [](Dim dim) { return dim.matches(-1); });
  if (unknown != shape.end()) *unknown = 1;
  if (std::any_of(shape.begin(), shape.end(),
                  [](Dim dim) { return !dim.is_symbolic() && dim < 0; })) {
    fail(ErrorKind::kValue, "the shape {} may have one -1, and no other negative length",
         requested);
  }
  if (unknown != shape.end()) {
    // Leaving out the empty axes lets `x.reshape({x.shape(0), -1})` take an empty batch too.
    const auto rest_of = [](Shape lengths) {
      lengths.erase_if([](Dim dim) { return dim.matches(0); });
      return lengths.numel();
    };
    const bool is_empty = shape.numel().matches(0);
    const Dim known = rest_of(shape);
    *unknown = (is_empty ? rest_of(old) : count) / known;
    if (is_empty && !(*unknown * known).matches(rest_of(old))) {
      fail(ErrorKind::kValue, "the -1 in the empty shape {} could be any length", requested);
    }
  }
  if (!shape.numel().matches(count))
    fail(ErrorKind::kValue, "{} elements do not fill the shape {}", count, requested);
  return shape;
}

const Operator kReshape({
    .name = "reshape",
    .infer =
        [](Inference& call) {
          const Geometry& old = call.input(0).impl().geometry;
          Shape shape = complete_shape(call.attrs<ShapeAttrs>().shape, old.shape);
          check_shape(shape);
          if (call.added_symbolic_view(shape)) return;
          if (std::optional<Ints> strides =
                  reshaped_strides(old.shape.sizes(), old.strides, shape.sizes())) {
            call.add_view(
                {.shape = std::move(shape), .strides = std::move(*strides), .offset = old.offset});
          } else {
            call.require_layout(0);
          }
        },
    .gradient = [](const GradientCall& call) -> TensorList {
      return {call.grad().reshape(call.input_shape(0))};
    },
});

const Operator kPermuteDims({
    .name = "permute_dims",
    .infer =
        [](Inference& call) {
          const Geometry& old = call.input(0).impl().geometry;
          const Ints& axes = call.attrs<PermuteAttrs>().axes;
          if (axes.size() != old.shape.size())
            fail(ErrorKind::kValue, "{} does not list each axis once", axes);
          Geometry permuted = {.shape = {}, .strides = {}, .offset = old.offset};
          for (const std::int64_t axis : axes) {
            permuted.shape.push_back(old.shape[axis]);
            permuted.strides.push_back(old.strides[axis]);
          }
          call.add_view(std::move(permuted));
        },
    .gradient = [](const GradientCall& call) -> TensorList {
      return {permute_dims(call.grad(), inverse_permutation(call.attrs<PermuteAttrs>().axes))};
    },
});

const Operator kBroadcastTo({
    .name = "broadcast_to",
    .infer =
        [](Inference& call) {
          const Geometry& old = call.input(0).impl().geometry;
          const Shape& shape = call.attrs<ShapeAttrs>().shape;
          check_assignable(old.shape, shape);
          if (call.added_symbolic_view(shape)) return;
          call.add_view({.shape = shape,
                         .strides = broadcast_strides(old.shape.sizes(), old.strides, shape.size()),
                         .offset = old.offset});
        },
    .gradient = [](const GradientCall& call) -> TensorList { return {call.grad()}; },
});

Ints resolved(std::string_view caller, const Axes& axes, int ndim) {
  return naming_errors(caller, [&] { return axes.resolve(ndim); });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  PLAIT_FUNCTION_IN(kNowhere, reshape, "reshape(x, shape)", "", x, shape);
  return invoke(kReshape, {x}, ShapeAttrs{shape})[0];
}

Tensor flatten(const Tensor& x, std::int64_t start, std::int64_t end) {
  PLAIT_FUNCTION_IN(kPlaitAndMethod, flatten, "flatten(x, start=0, end=-1)",
                    "Merges the axes from `start` to `end`, both included, as `reshape` would.", x,
                    start, end);
  const int ndim = std::max(x.ndim(), 1);
  const auto first = static_cast<int>(resolved("flatten", start, ndim)[0]);
  const auto last = static_cast<int>(resolved("flatten", end, ndim)[0]);
  if (first > last)
    fail(ErrorKind::kValue, "flatten: the start, axis {}, is after the end, axis {}", first, last);
  if (x.ndim() == 0) return reshape(x, {1});
  Shape shape = x.shape().slice(0, first);
  shape.push_back(x.shape().slice(first, last + 1).numel());
  shape.append(x.shape().begin() + last + 1, x.shape().end());
  return reshape(x, shape);
}

Tensor expand_dims(const Tensor& x, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, expand_dims, "expand_dims(x, axis=0)",
                    "A view with a new axis of length 1.", x, axis);
  Shape shape = x.shape();
  shape.insert(shape.begin() + resolved("expand_dims", axis, x.ndim() + 1)[0], 1);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const std::optional<Axes>& axis) {
  PLAIT_FUNCTION_IN(kPlaitAndMethod, squeeze, "squeeze(x, axis=None)",
                    "A view without axes of length 1: those named, or all of them.", x, axis);
  const Ints axes = resolved("squeeze", axis.value_or(Axes()), x.ndim());
  Shape shape;
  for (int i = 0; i < x.ndim(); ++i) {
    const bool listed = std::find(axes.begin(), axes.end(), i) != axes.end();
    if (listed && x.shape(i).matches(1)) continue;
    if (listed && axis)
      fail(ErrorKind::kValue, "squeeze: axis {} of shape {} does not have length 1", i, x.shape());
    shape.push_back(x.shape(i));
  }
  return reshape(x, shape);
}

Tensor permute_dims(const Tensor& x, const Ints& axes) {
  PLAIT_FUNCTION_IN(kPlait, permute_dims, "permute_dims(x, axes)",
                    "A view with the axes in the order given.", x, axes);
  return invoke(kPermuteDims, {x}, PermuteAttrs{resolved("permute_dims", axes, x.ndim())})[0];
}

Tensor swapaxes(const Tensor& x, std::int64_t axis1, std::int64_t axis2) {
  PLAIT_COMPOSITE_IN(kPlait, swapaxes, "swapaxes(x, axis1, axis2)",
                     "A view with two axes swapped.");
  Ints axes = Axes().resolve(x.ndim());
  std::swap(axes[resolved("swapaxes", axis1, x.ndim())[0]],
            axes[resolved("swapaxes", axis2, x.ndim())[0]]);
  return permute_dims(x, axes);
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  PLAIT_COMPOSITE_IN(kPlait, moveaxis, "moveaxis(x, source, destination)",
                     "A view with some axes moved to new places.");
  const Ints from = resolved("moveaxis", source, x.ndim());
  const Ints to = resolved("moveaxis", destination, x.ndim());
  if (from.size() != to.size())
    fail(ErrorKind::kValue, "moveaxis: the axes {} and the places {} differ in number", from, to);
  Ints axes(x.ndim(), -1);
  for (std::size_t i = 0; i < from.size(); ++i) axes[to[i]] = from[i];
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::find(from.begin(), from.end(), axis) == from.end())
      *std::find(axes.begin(), axes.end(), -1) = axis;
  }
  return permute_dims(x, axes);
}

Tensor matrix_transpose(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, matrix_transpose, "matrix_transpose(x)",
                     "A view with the last two axes swapped.");
  if (x.ndim() < 2)
    fail(ErrorKind::kValue, "matrix_transpose: needs at least 2 axes; received {}", describe(x));
  return swapaxes(x, -1, -2);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  PLAIT_FUNCTION_IN(kPlait, broadcast_to, "broadcast_to(x, shape)",
                    "A view that repeats x to fill a shape. It cannot be written to.", x, shape);
  return invoke(kBroadcastTo, {x}, ShapeAttrs{shape})[0];
}

Tensor ascontiguousarray(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, ascontiguousarray, "ascontiguousarray(x)",
                    "x if it lies in row-major order with no gaps, else such a copy.", x);
  return is_dense(x) ? x : copy_as(x, x.dtype(), row_major());
}

Tensor Tensor::reshape(const Shape& new_shape) const { return plait::reshape(*this, new_shape); }
Tensor Tensor::mT() const { return matrix_transpose(*this); }

Tensor Tensor::T() const {
  Ints axes = Axes().resolve(ndim());
  std::reverse(axes.begin(), axes.end());
  return permute_dims(*this, axes);
}

}  // namespace plait
