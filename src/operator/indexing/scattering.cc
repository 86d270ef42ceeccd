#include "plait/ops/scattering.h"

#include "core/fail.h"
#include "operator/creation/broadcast_zeros.h"
#include "operator/cumulative/scan.h"
#include "operator/elementwise/straight_through.h"
#include "operator/elementwise/widened_float.h"
#include "operator/indexing/along_axis.h"
#include "operator/indexing/in_place.h"
#include "operator/indexing/rows.h"
#include "operator/shape/axis_of.h"
#include "plait/autograd.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/sorting.h"
#include "tensor/copy.h"
#include "tensor/symbolic/phase.h"

namespace plait {
namespace {

/// One call of `scatter_reduce`, whose indices and values have one shape.
struct Scattering {
  Tensor x;
  Tensor indices;
  Tensor values;
  int axis;
  bool include_self;

  /// `x`, with `neutral` at each place whose own value does not count.
  [[nodiscard]] Tensor start(Scalar neutral) const {
    return include_self ? x : where(counts_of_values() > 0, as_values_for(x, neutral, "values"), x);
  }

  /// How many values go to each place. Where the indices were broadcast, so is this.
  [[nodiscard]] Tensor counts_of_values() const {
    Tensor distinct = indices;
    Shape shape = x.shape();
    for (int i = 0; i < x.ndim() && !sym::has_no_values(indices); ++i) {
      if (i == axis || indices.strides()[i] != 0 || shape[i] <= 1) continue;
      distinct = slice(distinct, i, {.stop = 1});
      shape[i] = 1;
    }
    return scatter_add(broadcast_zeros(shape, int64, x.device()), distinct, 1, axis);
  }
  [[nodiscard]] Tensor count(const Tensor& own, const Operand& given) const {
    return clip(scatter_add(own.astype(int64), indices, given, axis), 1, {});
  }

  [[nodiscard]] Tensor sum() const { return scatter_add(start(0), indices, values, axis); }

  [[nodiscard]] Tensor mean() const {
    const Tensor counts = clip(counts_of_values() + (include_self ? 1 : 0), 1, {});
    return is_floating(x.dtype()) ? sum() / counts : floor_divide(sum(), counts);
  }

  /// Sorted by place, the values for each place are a run, whose last running product wins.
  [[nodiscard]] Tensor product() const {
    const Tensor wide = indices.astype(int64);
    const Tensor length = sym::length_of(x.shape(axis), x.device());
    const Tensor unwrapped = where(wide < 0, wide + length, wide);
    const Tensor order = argsort(unwrapped, axis);
    const Tensor places = take_along_axis(unwrapped, order, axis);
    const Tensor products =
        scan(take_along_axis(values, order, axis), axis,
             [&](const Tensor& earlier, const Tensor& later, std::int64_t span) {
               const Tensor is_same_run =
                   slice(places, axis, {.stop = -span}) == slice(places, axis, {.start = span});
               return where(is_same_run, earlier, true) * later;
             });
    return start(1) * scatter(ones_like(x), take_along_axis(indices, order, axis), products, axis);
  }

  [[nodiscard]] Tensor extreme(bool is_max) const {
    const Tensor own = include_self ? x : scatter(x.detach(), indices, values.detach(), axis);
    Tensor best = scatter_along(own, indices, values,
                                {"scatter", axis, is_max ? Combining::kMax : Combining::kMin});
    if (!is_grad_enabled() || !(x.requires_grad() || values.requires_grad())) return best;
    const Tensor wins = values == take_along_axis(best, indices, axis);
    const Tensor own_wins =
        include_self ? x == best : scatter(ones_like(x, bool_), indices, false, axis);
    const Tensor total = scatter_add(where(own_wins, x, 0), indices, where(wins, values, 0), axis);
    return straight_through(best, total / count(own_wins, wins));
  }
};

/// Checks the operands, and gives them to `add_rows` or to `accumulate_rows`.
template <class Add>
auto add_by_index(Add add, const Tensor& x, const Tensor& indices, const Operand& values,
                  std::int64_t axis) {
  const IndexedAxes axes = {.first = axis_of("index_add", x, axis)};
  const IndexTarget range = {.length = x.shape(axes.first), .axis = axes.first};
  const Tensor rows =
      check_indices({indices}, {.caller = "index_add", .ranges = {range}}, x.device());
  const Tensor converted = as_values_for(x, values, "index_add");
  naming_errors("index_add", [&] {
    check_assignable(converted.shape(), selection_shape(x.shape(), rows.shape(), axes));
  });
  return add(x, rows, converted, axes);
}

}  // namespace

Tensor index_add(const Tensor& x, const Tensor& indices, const Operand& values, std::int64_t axis) {
  PLAIT_FUNCTION_IN(
      kPlait, index_add, "index_add(x, indices, values, axis=0)",
      "A copy of x with `values` added to the slices that `take(x, indices, axis)` would read.", x,
      indices, values, axis);
  return add_by_index(add_rows, x, indices, values, axis);
}

void index_add_in_place(const Tensor& x, const Tensor& indices, const Operand& values,
                        std::int64_t axis) {
  add_by_index(accumulate_rows, x, indices, values, axis);
}

Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values,
                      std::string_view reduce, std::int64_t axis, bool include_self) {
  PLAIT_FUNCTION_IN(
      kPlait, scatter_reduce,
      "scatter_reduce(x, indices, values, reduce, axis=-1, *, include_self=True)",
      "As `scatter`, but a place gets the 'sum', 'prod', 'mean', 'max' or 'min' of all its values, "
      "and of its own if `include_self`. Tied extremes share the gradient.",
      x, indices, values, reduce, axis, include_self);
  return naming_errors("scatter_reduce", [&] {
    const int along = resolve_axis(axis, x.ndim());
    if (indices.ndim() != x.ndim()) {
      fail(ErrorKind::kValue, "x and the indices need the same number of axes; received {}, {}",
           describe(x), describe(indices));
    }
    Shape shape = x.shape();
    shape[along] = indices.shape(along);
    const Tensor wide = is_floating(x.dtype()) ? widened(x) : x;
    const Tensor converted = as_values_for(x, values, "values").astype(wide.dtype());
    const Scattering call = {wide, broadcast_to(indices.to(x.device()), shape),
                             broadcast_to(converted, shape), along, include_self};
    const auto reduced = [&] {
      if (reduce == "sum") return call.sum();
      if (reduce == "mean") return call.mean();
      if (reduce == "prod") return call.product();
      if (reduce == "max" || reduce == "amax") return call.extreme(true);
      if (reduce == "min" || reduce == "amin") return call.extreme(false);
      fail(ErrorKind::kValue, "reduce is 'sum', 'prod', 'mean', 'max' or 'min', not '{:.80}'",
           reduce);
    };
    return reduced().astype(x.dtype());
  });
}

}  // namespace plait
