// The named functions that pick and place elements by index tensors.

#include "plait/ops/indexing.h"

#include "core/fail.h"
#include "operator/creation/broadcast_zeros.h"
#include "operator/indexing/rows.h"
#include "operator/shape/axis_of.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/embedding.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait {

Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  PLAIT_FUNCTION_IN(
      kPlait, take, "take(x, indices, axis=None)",
      "The slices at `indices` along an axis. Without an axis, x counts as flattened.", x, indices,
      axis);
  if (!axis && x.ndim() == 0) return take(x.reshape({1}), indices);
  const IndexedAxes axes =
      axis ? IndexedAxes{.first = axis_of("take", x, *axis)} : IndexedAxes{.count = x.ndim()};
  const IndexTarget range = {.length = axis ? x.shape(axes.first) : x.size(), .axis = axes.first};
  return gather_rows(x, check_indices({indices}, {.caller = "take", .ranges = {range}}, x.device()),
                     {axes});
}

TensorList nonzero(const Tensor& x) {
  if (x.ndim() == 0) {
    fail(ErrorKind::kValue, "nonzero: needs at least one axis; received {}", describe(x));
  }
  TensorList coordinates(x.ndim());
  Tensor positions = true_positions(x.dtype() == bool_ ? x : x != 0);
  for (int axis = x.ndim() - 1; axis > 0; --axis) {
    const std::int64_t length = x.shape(axis).value();
    coordinates[axis] = positions % length;
    positions = floor_divide(positions, length);
  }
  coordinates[0] = positions;
  return coordinates;
}

Tensor nn::functional::embedding(const Tensor& input, const Tensor& weight,
                                 std::optional<std::int64_t> padding_idx) {
  PLAIT_FUNCTION_IN(kFunctional, embedding, "embedding(input, weight, padding_idx=None)",
                    "The rows of `weight` that `input` names. The row `padding_idx` gets no "
                    "gradient, and a negative id is an error.",
                    input, weight, padding_idx);
  if (weight.ndim() != 2) {
    fail(ErrorKind::kValue, "embedding: the weight must be a matrix; received {}",
         describe(weight));
  }
  const Dim count = weight.shape(0);
  if (padding_idx && (*padding_idx >= count.value() || *padding_idx < -count.value())) {
    fail(ErrorKind::kValue, "embedding: padding_idx, {}, is not one of the weight's {} rows",
         *padding_idx, count);
  }
  const Tensor rows = check_indices(
      {input}, {.caller = "embedding", .ranges = {{.length = count, .axis = 0}}, .wraps = false},
      weight.device());
  return gather_rows(weight, rows, {.axes = {}, .frozen = padding_idx});
}

Tensor nn::functional::one_hot(const Tensor& tensor, std::int64_t num_classes) {
  PLAIT_FUNCTION_IN(kFunctional, one_hot, "one_hot(tensor, num_classes=-1)",
                    "int64 zeros with a 1 at each class, along a new last axis. By default the "
                    "classes go up to the highest in `tensor`.",
                    tensor, num_classes);
  if (!is_integer(tensor.dtype())) {
    fail(ErrorKind::kType, "one_hot: classes must be integers; received {}", describe(tensor));
  }
  if (num_classes < -1 || (num_classes == -1 && tensor.size() == 0)) {
    fail(ErrorKind::kValue,
         "one_hot: num_classes must be a count, or -1 for a tensor that is not empty; received {} "
         "and {}",
         num_classes, describe(tensor));
  }
  const Dim count =
      num_classes != -1 ? num_classes : naming_errors("one_hot without num_classes", [&] {
        return Dim(std::max<std::int64_t>(max(tensor).item<std::int64_t>(), 0)) + 1;
      });
  const IndexTarget range = {.length = count, .axis = tensor.ndim()};
  const Tensor classes = check_indices(
      {tensor}, {.caller = "one_hot", .ranges = {range}, .wraps = false}, tensor.device());
  return naming_errors("one_hot", [&] {
    Shape shape = tensor.shape();
    shape.push_back(count);
    return scatter(broadcast_zeros(shape, int64, tensor.device()), expand_dims(classes, -1), 1);
  });
}

}  // namespace plait
