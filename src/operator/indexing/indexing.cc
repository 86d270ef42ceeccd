// The named functions that pick and place elements by index tensors.

#include "plait/ops/indexing.h"

#include "core/fail.h"
#include "operator/indexing/along_axis.h"
#include "operator/indexing/rows.h"
#include "operator/shape/axis_of.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/nn/functional/embedding.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

IndexedAxes all_axes_of(const Tensor& x) { return {.first = 0, .count = x.ndim()}; }

/// The axis, counted from 0. Throws unless `indices` can pick from `x` along it.
int fitting_axis(const char* caller, const Tensor& x, const Tensor& indices, std::int64_t axis) {
  const int along = axis_of(caller, x, axis);
  bool fits = indices.ndim() == x.ndim();
  for (int i = 0; fits && i < x.ndim(); ++i) {
    fits = i == along || indices.shape(i).matches(x.shape(i)) || indices.shape(i).matches(1) ||
           x.shape(i).matches(1);
  }
  if (!fits) {
    fail(ErrorKind::kValue,
         "{}: the tensor and the indices need the same number of axes, and all but axis {} must "
         "broadcast; received {}, {}",
         caller, along, describe(x), describe(indices));
  }
  return along;
}

/// The row-major positions in `x` of the elements that `indices` picks along an axis.
Tensor positions_along_axis(const char* caller, const Tensor& x, const Tensor& indices,
                            std::int64_t axis) {
  const int along = fitting_axis(caller, x, indices, axis);
  TensorList coordinates;
  CheckIndicesAttrs attrs = {.caller = caller, .ranges = {}};
  for (int i = 0; i < x.ndim(); ++i) {
    Shape line(x.ndim() - i, 1);
    line[0] = x.shape(i);
    coordinates.push_back(
        i == along ? indices : arange(x.shape(i), {.device = indices.device()}).reshape(line));
    attrs.ranges.push_back({.length = x.shape(i), .axis = i});
  }
  return check_indices(std::move(coordinates), std::move(attrs), x.device());
}

Tensor gather_by_positions(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  return gather_rows(x, positions_along_axis("take_along_axis", x, indices, axis),
                     {all_axes_of(x)});
}

const Operator kGatherAlong({
    .name = "gather_along",
    .infer =
        [](Inference& call) {
          Shape lines = call.shape(0);
          lines[call.attrs<AlongAxisAttrs>().axis] = 1;
          call.set_can_fail();
          call.keep_input(1);
          call.add_output(broadcast_shapes(lines, call.shape(1)), call.dtype(0));
        },
    .cpu = {.run = cpu::gather_along_kernel, .check_indices = cpu::check_indices_along},
    .gradient = [](const GradientCall& call) -> TensorList {
      const Tensor grad = call.grad();
      const Tensor zero = zeros({}, {.dtype = grad.dtype(), .device = grad.device()});
      return {scatter_add(broadcast_to(zero, call.input_shape(0)), call.input(1), grad,
                          call.attrs<AlongAxisAttrs>().axis)};
    },
    .composed = [](Inputs inputs, const Attributes& attributes) -> TensorList {
      return {gather_by_positions(inputs[0], inputs[1], attributes.as<AlongAxisAttrs>().axis)};
    },
});

Tensor write_along_axis(const char* caller, decltype(scatter_rows) write, const Tensor& x,
                        const Tensor& indices, const Operand& values, std::int64_t axis) {
  const Tensor converted = as_values_for(x, values, caller);
  const Tensor positions = positions_along_axis(caller, x, indices, axis);
  naming_errors(caller, [&] { check_assignable(converted.shape(), positions.shape()); });
  return write(x, positions, converted, all_axes_of(x));
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  PLAIT_FUNCTION_IN(
      kPlait, take, "take(x, indices, axis=None)",
      "The slices at `indices` along an axis. Without an axis, x counts as flattened.", x, indices,
      axis);
  if (!axis && x.ndim() == 0) return take(x.reshape({1}), indices);
  const IndexedAxes axes = axis ? IndexedAxes{.first = axis_of("take", x, *axis)} : all_axes_of(x);
  const IndexTarget range = {.length = axis ? x.shape(axes.first) : x.size(), .axis = axes.first};
  return gather_rows(x, check_indices({indices}, {.caller = "take", .ranges = {range}}, x.device()),
                     {axes});
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, take_along_axis, "take_along_axis(x, indices, axis=-1)",
                    "Picks from each line along an axis by the same line of `indices`.\n\n"
                    "Both have the same number of axes, and the other axes broadcast.",
                    x, indices, axis);
  if (indices.dtype() != int64 || indices.device() != x.device())
    return gather_by_positions(x, indices, axis);
  return invoke(kGatherAlong, {x, indices},
                AlongAxisAttrs{fitting_axis("take_along_axis", x, indices, axis)})[0];
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Operand& values, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, scatter, "scatter(x, indices, values, axis=-1)",
                    "A copy of x with `values` at the places that `take_along_axis` would read.\n\n"
                    "The last of several values for one place wins.",
                    x, indices, values, axis);
  return write_along_axis("scatter", scatter_rows, x, indices, values, axis);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Operand& values,
                   std::int64_t axis) {
  PLAIT_FUNCTION_IN(
      kPlait, scatter_add, "scatter_add(x, indices, values, axis=-1)",
      "A copy of x with `values` added at the places that `take_along_axis` would read.", x,
      indices, values, axis);
  return write_along_axis("scatter_add", add_rows, x, indices, values, axis);
}

TensorList nonzero(const Tensor& x) {
  if (x.ndim() == 0) {
    fail(ErrorKind::kValue, "nonzero: needs at least one axis; received {}", describe(x));
  }
  TensorList coordinates(x.ndim());
  Tensor positions = true_positions(x.dtype() == bool_ ? x : x != 0);
  for (int axis = x.ndim() - 1; axis > 0; --axis) {
    const std::int64_t length = x.shape(axis).value();
    const Tensor rest = floor_divide(positions, length);
    coordinates[axis] = positions - rest * length;
    positions = rest;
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
  const Dim count = num_classes != -1 ? num_classes : naming_errors("one_hot", [&] {
    return Dim(std::max<std::int64_t>(max(tensor).item<std::int64_t>(), 0)) + 1;
  });
  const IndexTarget range = {.length = count, .axis = tensor.ndim()};
  const Tensor classes = check_indices(
      {tensor}, {.caller = "one_hot", .ranges = {range}, .wraps = false}, tensor.device());
  return naming_errors("one_hot", [&] {
    Shape shape = tensor.shape();
    shape.push_back(count);
    const Tensor zero = zeros({}, {.dtype = int64, .device = tensor.device()});
    return scatter(broadcast_to(zero, shape), expand_dims(classes, -1), 1);
  });
}

}  // namespace plait
