#include "operator/indexing/along_axis.h"

#include "core/fail.h"
#include "operator/creation/broadcast_zeros.h"
#include "operator/indexing/in_place.h"
#include "operator/indexing/rows.h"
#include "operator/shape/axis_of.h"
#include "operator/shape/positions_along.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/sorting.h"
#include "tensor/copy.h"
#include "tensor/symbolic/phase.h"

namespace plait {
namespace {

IndexedAxes all_axes_of(const Tensor& x) { return {.first = 0, .count = x.ndim()}; }

/// Throws unless the two fit.
Shape selection_along(const Tensor& x, const Tensor& indices, const AlongAxisAttrs& attrs) {
  bool fits = indices.ndim() == x.ndim();
  for (int i = 0; fits && i < x.ndim(); ++i) {
    fits = i == attrs.axis || indices.shape(i).matches(x.shape(i)) || indices.shape(i).matches(1) ||
           x.shape(i).matches(1);
  }
  if (!fits) {
    fail(ErrorKind::kValue,
         "{}: the tensor and the indices need the same number of axes, and all but axis {} must "
         "broadcast; received {}, {}",
         attrs.caller, attrs.axis, describe(x), describe(indices));
  }
  if (!is_integer(indices.dtype())) {
    fail(ErrorKind::kType, "{}: indices must be integers, not {}", attrs.caller, indices.dtype());
  }
  Shape lines = x.shape();
  lines[attrs.axis] = 1;
  return broadcast_shapes(lines, indices.shape());
}

/// The row-major positions in `x` of the elements that `indices` picks.
Tensor picked_positions(const Tensor& x, const Tensor& indices, const AlongAxisAttrs& attrs) {
  TensorList coordinates;
  CheckIndicesAttrs check = {.caller = std::string(attrs.caller), .ranges = {}};
  for (int i = 0; i < x.ndim(); ++i) {
    coordinates.push_back(i == attrs.axis ? indices : positions_along(x, i, indices.device()));
    check.ranges.push_back({.length = x.shape(i), .axis = i});
  }
  return check_indices(std::move(coordinates), std::move(check), x.device());
}

TensorList gather_by_positions(Inputs inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  return {gather_rows(x, picked_positions(x, inputs[1], attributes.as<AlongAxisAttrs>()),
                      {all_axes_of(x)})};
}

/// Sorted by value, the extreme for each place is written last, and so wins.
Tensor scatter_extremes(const Tensor& x, const Tensor& indices, const Tensor& values,
                        const AlongAxisAttrs& attrs) {
  const bool is_max = attrs.combining == Combining::kMax;
  const int axis = attrs.axis;
  // NaN sorts last among negated values too.
  const Tensor order =
      is_max || !is_floating(x.dtype()) ? argsort(values, axis, !is_max) : argsort(-values, axis);
  const Tensor best = scatter(x, take_along_axis(indices.to(x.device()), order, axis),
                              take_along_axis(values, order, axis), axis);
  return is_max ? maximum(best, x) : minimum(best, x);
}

TensorList scatter_by_positions(Inputs inputs, const Attributes& attributes) {
  const auto& attrs = attributes.as<AlongAxisAttrs>();
  const Tensor& x = inputs[0];
  if (attrs.combining >= Combining::kMax) return {scatter_extremes(x, inputs[1], inputs[2], attrs)};
  return {(attrs.combining == Combining::kAdd ? add_rows : scatter_rows)(
      x, picked_positions(x, inputs[1], attrs), inputs[2], all_axes_of(x))};
}

const Operator kGatherAlong({
    .name = "gather_along",
    .infer =
        [](Inference& call) {
          call.set_can_fail();
          call.add_output(
              selection_along(call.input(0), call.input(1), call.attrs<AlongAxisAttrs>()),
              call.dtype(0));
        },
    .cpu = {.run = cpu::gather_along_kernel, .check_indices = cpu::check_indices_along},
    .gradient = [](const GradientCall& call) -> TensorList {
      const Tensor grad = call.grad();
      return {scatter_add(broadcast_zeros(call.input_shape(0), grad.dtype(), grad.device()),
                          call.input(1), grad, call.attrs<AlongAxisAttrs>().axis)};
    },
    .composed = gather_by_positions,
});

TensorList scatter_gradient(const GradientCall& call) {
  const auto& attrs = call.attrs<AlongAxisAttrs>();
  const Tensor grad = call.grad();
  const Tensor indices = call.input(1);
  TensorList gradients = {grad, Tensor(),
                          call.needs(2) ? take_along_axis(grad, indices, attrs.axis) : Tensor()};
  if (attrs.combining == Combining::kAdd) return gradients;
  if (call.needs(0)) gradients[0] = scatter_along(grad, indices, 0, attrs);
  if (call.needs(2)) {
    const Tensor turns = positions_along(indices, attrs.axis);
    const Tensor last_turns =
        scatter_along(broadcast_zeros(grad.shape(), int64, grad.device()), indices, turns, attrs);
    gradients[2] =
        where(take_along_axis(last_turns, indices, attrs.axis) == turns, gradients[2], 0);
  }
  return gradients;
}

/// The kernel moves whole lines through a buffer, which a few assignments do not repay.
bool assigns_to_few_places(Inputs inputs, const AlongAxisAttrs& attrs) {
  constexpr std::int64_t kFewestElements = 1 << 13;
  constexpr std::int64_t kElementsForEachPlace = 16;
  return attrs.combining == Combining::kAssign &&
         inputs[0].size().value_or(0) >=
             std::max(kFewestElements, kElementsForEachPlace * inputs[2].size().value_or(0));
}

const Operator kScatterAlong({
    .name = "scatter_along",
    .infer =
        [](Inference& call) {
          call.set_can_fail();
          call.add_output(call.shape(0), call.dtype(0));
        },
    .cpu = {.run = cpu::scatter_along_kernel,
            .accepts =
                [](Inputs inputs, const Attributes& attributes) {
                  Shape lines = inputs[2].shape();
                  if (assigns_to_few_places(inputs, attributes.as<AlongAxisAttrs>())) return false;
                  const int axis = attributes.as<AlongAxisAttrs>().axis;
                  lines[axis] = inputs[0].shape(axis);
                  // No kernel runs for an empty result, but its indices must still be checked.
                  return lines == inputs[0].shape() && lines[axis] != 0;
                },
            .check_indices = cpu::check_indices_along,
            .workspace = cpu::scatter_along_workspace},
    .gradient = scatter_gradient,
    .composed = scatter_by_positions,
});

/// Indices on a CPU are checked there, where errors come soonest.
Tensor run_along(const Operator& op, TensorList inputs, const AlongAxisAttrs& attrs) {
  if (inputs[1].device() != inputs[0].device()) return op.composed(inputs, attrs)[0];
  inputs[1] = inputs[1].astype(int64);
  return invoke(op, inputs, attrs)[0];
}

/// Whether each line has the same indices, as when they were expanded from a vector.
bool picks_whole_slices(const Tensor& x, const Tensor& indices, int axis) {
  if (sym::has_no_values(indices) || sym::has_no_values(x)) return false;
  for (int i = 0; i < x.ndim(); ++i) {
    const bool is_shared = indices.shape(i).matches(1) ||
                           (indices.strides()[i] == 0 && indices.shape(i) == x.shape(i));
    if (i != axis && !is_shared) return false;
  }
  return x.ndim() > 1 && axis + 1 < x.ndim() && !indices.size().matches(0);
}

Tensor spread_over_selection(const Tensor& x, const Tensor& indices, const Operand& values,
                             const AlongAxisAttrs& attrs) {
  const Shape selection = selection_along(x, indices, attrs);
  Tensor spread = as_values_for(x, values, attrs.caller);
  if (spread.shape() != selection) {
    naming_errors(attrs.caller, [&] { check_assignable(spread.shape(), selection); });
    spread = broadcast_to(spread, selection);
  }
  return spread;
}

}  // namespace

Tensor scatter_along(const Tensor& x, const Tensor& indices, const Operand& values,
                     AlongAxisAttrs attrs) {
  const Tensor spread = spread_over_selection(x, indices, values, attrs);
  if (attrs.combining == Combining::kAdd && picks_whole_slices(x, indices, attrs.axis)) {
    Tensor line = indices;
    for (int i = x.ndim() - 1; i >= 0; --i) line = i == attrs.axis ? line : select(line, i, 0);
    const CheckIndicesAttrs check = {std::string(attrs.caller),
                                     {{x.shape(attrs.axis), attrs.axis}}};
    return add_rows(x, check_indices({line}, check, x.device()), spread, {attrs.axis});
  }
  const bool is_tracked = attrs.combining < Combining::kMax;
  return run_along(kScatterAlong,
                   {is_tracked ? x : x.detach(), indices, is_tracked ? spread : spread.detach()},
                   attrs);
}

void scatter_in_place(const Tensor& x, const Tensor& indices, const Operand& values,
                      std::int64_t axis, bool adds) {
  const std::string_view caller = adds ? "scatter_add" : "scatter";
  const AlongAxisAttrs attrs = {caller, axis_of(caller, x, axis)};
  const Tensor spread = spread_over_selection(x, indices, values, attrs);
  (adds ? accumulate_rows : assign_rows)(x, picked_positions(x, indices, attrs), spread,
                                         all_axes_of(x));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, take_along_axis, "take_along_axis(x, indices, axis=-1)",
                    "Picks from each line along an axis by the same line of `indices`.\n\n"
                    "Both have the same number of axes, and the other axes broadcast.",
                    x, indices, axis);
  const AlongAxisAttrs attrs = {"take_along_axis", axis_of("take_along_axis", x, axis)};
  selection_along(x, indices, attrs);
  return run_along(kGatherAlong, {x, indices}, attrs);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Operand& values, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, scatter, "scatter(x, indices, values, axis=-1)",
                    "A copy of x with `values` at the places that `take_along_axis` would read.\n\n"
                    "The last of several values for one place wins.",
                    x, indices, values, axis);
  return scatter_along(x, indices, values, {"scatter", axis_of("scatter", x, axis)});
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Operand& values,
                   std::int64_t axis) {
  PLAIT_FUNCTION_IN(
      kPlait, scatter_add, "scatter_add(x, indices, values, axis=-1)",
      "A copy of x with `values` added at the places that `take_along_axis` would read.", x,
      indices, values, axis);
  return scatter_along(x, indices, values,
                       {"scatter_add", axis_of("scatter_add", x, axis), Combining::kAdd});
}

}  // namespace plait
