// The functions of `plait` whose Python form takes more than the C++ one: the array API standard's
// further keywords, and arguments that choose between C++ overloads.

#include <limits>

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/linalg.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/rearranging.h"
#include "plait/ops/reduction.h"
#include "plait/ops/sorting.h"
#include "tensor/tensor_impl.h"

namespace plait::python::array_api {
namespace {

using ScalarOrDim = std::variant<Scalar, Dim>;

/// Throws for a free length.
Scalar number_of(const ScalarOrDim& value) {
  const auto* length = std::get_if<Dim>(&value);
  return length != nullptr ? length->value() : std::get<Scalar>(value);
}

Tensor arange(const ScalarOrDim& start, const std::optional<ScalarOrDim>& stop, Scalar step,
              const TensorOptions& options) {
  PLAIT_COMPOSITE_IN(
      kPlait, arange,
      "arange(start, stop=None, step=1, *, dtype=None, device=None, requires_grad=False)",
      "start, start + step, ... short of stop. It is int64 if all three are integers.");
  const ScalarOrDim first = stop ? start : Scalar(0);
  const ScalarOrDim last = stop.value_or(start);
  const auto* free_start = std::get_if<Dim>(&first);
  const auto* free_stop = std::get_if<Dim>(&last);
  if (free_stop == nullptr || step != 1 ||
      (free_start == nullptr && is_floating(number_of(first).default_dtype()))) {
    return plait::arange(number_of(first), number_of(last), step, options);
  }
  if (!stop) return plait::arange(*free_stop, options);
  const Dim offset = free_start != nullptr ? *free_start : number_of(first).as<std::int64_t>();
  const Tensor values = plait::arange(*free_stop - offset) + sym::length_of(offset);
  return values.astype(options.dtype.value_or(int64));
}

Tensor linspace(double start, double stop, std::int64_t count, bool endpoint,
                const TensorOptions& options) {
  PLAIT_COMPOSITE_IN(
      kPlait, linspace,
      "linspace(start, stop, num, endpoint=True, *, dtype=None, device=None, requires_grad=False)",
      "Evenly spaced values, both ends included. Without the `endpoint`, they stop a step short.");
  if (endpoint || count <= 0 || count == std::numeric_limits<std::int64_t>::max())
    return plait::linspace(start, stop, count, options);
  const Tensor all =
      plait::linspace(start, stop, count + 1, {.dtype = options.dtype, .device = options.device});
  const Tensor values = slice(all, 0, {.stop = count}).copy();
  return options.requires_grad ? values.set_requires_grad() : values;
}

Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype,
                 std::optional<Device> device) {
  PLAIT_COMPOSITE_IN(kPlait, full_like, "full_like(x, fill_value, *, dtype=None, device=None)",
                     "One value, with the shape, device and layout of x.");
  if (!device || *device == x.device()) return plait::full_like(x, value, dtype);
  return full(x.shape(), value, {.dtype = dtype.value_or(x.dtype()), .device = *device});
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  PLAIT_COMPOSITE_IN(kPlait, zeros_like, "zeros_like(x, *, dtype=None, device=None)",
                     "Zeros with the shape, device and layout of x.");
  return full_like(x, 0, dtype, device);
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  PLAIT_COMPOSITE_IN(kPlait, ones_like, "ones_like(x, *, dtype=None, device=None)",
                     "Ones with the shape, device and layout of x.");
  return full_like(x, 1, dtype, device);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  PLAIT_COMPOSITE_IN(kPlait, empty, "empty(shape, *, dtype=None, device=None, requires_grad=False)",
                     "`zeros`, so that no result can depend on what memory held before.");
  return zeros(shape, options);
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype, std::optional<Device> device) {
  PLAIT_COMPOSITE_IN(kPlait, empty_like, "empty_like(x, *, dtype=None, device=None)",
                     "`zeros_like`, so that no result can depend on what memory held before.");
  return full_like(x, 0, dtype, device);
}

Tensor astype(const Tensor& x, DType dtype, bool copy, std::optional<Device> device) {
  PLAIT_COMPOSITE_IN(kPlaitAndMethod, astype, "astype(x, dtype, *, copy=False, device=None)",
                     "x in another dtype. Floats truncate on their way to integers, and NaN "
                     "becomes 0. If nothing changes, the result is x itself unless `copy` is set.");
  Tensor result = device ? x.to(*device).astype(dtype) : x.astype(dtype);
  if (copy && result.is(x)) return x.copy();
  return result;
}

Tensor positive(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, positive, "positive(x)", "+x, which is a copy.");
  return x.copy();
}

Tensor real(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, real, "real(x)", "A copy, as every dtype is real.");
  return x.copy();
}

Tensor conj(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, conj, "conj(x)", "A copy, as every dtype is real.");
  return x.copy();
}

Tensor reshape(const Tensor& x, const Shape& shape, std::optional<bool> copy) {
  PLAIT_COMPOSITE_IN(kPlait, reshape, "reshape(x, shape, *, copy=None)",
                     "The same elements in another shape: a view if the strides allow one. One "
                     "length may be -1. `copy` demands a copy, or forbids one.");
  Tensor result = plait::reshape(x, shape);
  if (copy == false && result.impl().storage != x.impl().storage && x.impl().symbol == nullptr) {
    fail(ErrorKind::kValue, "reshape: the strides of {} allow no view of shape {}", describe(x),
         shape);
  }
  if (copy == true) return result.copy();
  return result;
}

Tensor reshape_method(const Tensor& x, const Shape& shape) {
  PLAIT_COMPOSITE_IN(
      kMethod, reshape_method, "reshape(x, *shape)",
      "The same elements in another shape: a view if the strides allow one. One length may be -1.");
  return plait::reshape(x, shape);
}

Tensor concat(const TensorList& arrays, std::optional<std::int64_t> axis) {
  PLAIT_COMPOSITE_IN(
      kPlait, concat, "concat(arrays, axis=0)",
      "Joins tensors along an axis that they have. With an axis of None, they are flattened.");
  if (axis) return plait::concat(arrays, *axis);
  TensorList flat;
  for (const Tensor& array : arrays) flat.push_back(flatten(array));
  return plait::concat(flat);
}

TensorList split(const Tensor& x, const std::variant<std::int64_t, std::vector<Dim>>& sections,
                 std::int64_t axis) {
  PLAIT_COMPOSITE_IN(kPlait, split, "split(x, sections, axis=0)",
                     "Views of `sections` pieces of equal length or, for a sequence, of the pieces "
                     "between cuts at those positions.");
  if (const auto* count = std::get_if<std::int64_t>(&sections))
    return plait::split(x, *count, axis);
  TensorList pieces;
  std::optional<Dim> start;
  for (const Dim cut : std::get<std::vector<Dim>>(sections)) {
    pieces.push_back(slice(x, axis, {.start = std::exchange(start, cut), .stop = cut}));
  }
  pieces.push_back(slice(x, axis, {.start = start}));
  return pieces;
}

Tensor repeat(const Tensor& x, const std::variant<Tensor, Dim>& repeats,
              std::optional<std::int64_t> axis) {
  PLAIT_COMPOSITE_IN(kPlait, repeat, "repeat(x, repeats, axis=None)",
                     "Each slice along an axis, several times in a row. Without an axis, x is "
                     "flattened. A tensor has a count for each slice, and the call waits for it.");
  return std::visit([&](const auto& counts) { return plait::repeat(x, counts, axis); }, repeats);
}

Tensor sum(const Tensor& x, const Axes& axis, std::optional<DType> dtype, bool keepdims) {
  PLAIT_COMPOSITE_IN(
      kPlaitAndMethod, sum, "sum(x, axis=None, *, dtype=None, keepdims=False)",
      "The sum over some axes, or all, accumulated in 64 bits. Integers and bools give int64. With "
      "a `dtype`, x is converted to it first, and the result has it.");
  if (!dtype) return plait::sum(x, axis, keepdims);
  return plait::sum(x.astype(*dtype), axis, keepdims).astype(*dtype);
}

Tensor prod(const Tensor& x, const Axes& axis, std::optional<DType> dtype, bool keepdims) {
  PLAIT_COMPOSITE_IN(kPlaitAndMethod, prod, "prod(x, axis=None, *, dtype=None, keepdims=False)",
                     "The product over some axes, or all. Integers and bools give int64. With a "
                     "`dtype`, x is converted to it first, and the result has it.");
  if (!dtype) return plait::prod(x, axis, keepdims);
  return plait::prod(x.astype(*dtype), axis, keepdims).astype(*dtype);
}

Tensor sort(const Tensor& x, std::int64_t axis, bool descending, bool /*stable*/) {
  PLAIT_COMPOSITE_IN(kPlait, sort, "sort(x, axis=-1, *, descending=False, stable=True)",
                     "A sorted copy. NaN is the largest value, and it is always stable.");
  return plait::sort(x, axis, descending);
}

Tensor argsort(const Tensor& x, std::int64_t axis, bool descending, bool /*stable*/) {
  PLAIT_COMPOSITE_IN(kPlait, argsort, "argsort(x, axis=-1, *, descending=False, stable=True)",
                     "The int64 positions that `sort` takes its elements from.");
  return plait::argsort(x, axis, descending);
}

Tensor isin(const Tensor& x1, const Tensor& x2, bool invert) {
  PLAIT_COMPOSITE_IN(kPlait, isin, "isin(x1, x2, *, invert=False)",
                     "True for each element of x1 that equals one of x2.");
  return invert ? ~plait::isin(x1, x2) : plait::isin(x1, x2);
}

TensorList unique_all(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kCore, unique_all, "unique_all(x)",
                     "The four tensors that `plait.unique_all` names.");
  const auto [values, indices, inverse_indices, counts] = plait::unique_all(x);
  return {values, indices, inverse_indices, counts};
}

Tensor tensordot(const Tensor& x1, const Tensor& x2,
                 const std::variant<std::int64_t, std::pair<Ints, Ints>>& axes) {
  PLAIT_COMPOSITE_IN(kPlait, tensordot, "tensordot(x1, x2, axes=2)",
                     "Sums products over the last `axes` axes of `x1` and the first of `x2`, or "
                     "over two lists of axes, taken in pairs.");
  if (const auto* count = std::get_if<std::int64_t>(&axes)) return plait::tensordot(x1, x2, *count);
  const auto& [axes1, axes2] = std::get<std::pair<Ints, Ints>>(axes);
  return plait::tensordot(x1, x2, axes1, axes2);
}

}  // namespace
}  // namespace plait::python::array_api
