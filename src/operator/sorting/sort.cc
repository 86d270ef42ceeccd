#include "operator/sorting/sort.h"

#include "core/fail.h"
#include "operator/creation/broadcast_zeros.h"
#include "operator/elementwise/traced_number.h"
#include "operator/indexing/counting.h"
#include "operator/indexing/rows.h"
#include "operator/shape/axis_of.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/cumulative.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "plait/ops/sorting.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

const Operator kSort({
    .name = "sort",
    .infer =
        [](Inference& call) {
          Shape shape = call.shape(0);
          shape.back() = call.attrs<SortAttrs>().count;
          call.require_layout(0);
          call.add_output(shape, call.dtype(0));
          call.add_output(shape, int64);
          call.keep_output(1);
        },
    .cpu = {.run = cpu::sort_kernel, .workspace = cpu::sort_workspace},
    .gradient = [](const GradientCall& call) -> TensorList {
      const Tensor grad = call.grad();
      const Tensor zero = broadcast_zeros(call.input_shape(0), grad.dtype(), grad.device());
      return {scatter(zero, call.output(1), grad)};
    },
});

const Operator kSearch({
    .name = "searchsorted",
    .infer =
        [](Inference& call) {
          call.require_layout(0);
          call.require_layout(1);
          call.add_output(call.shape(1), int64);
        },
    .cpu = {.run = cpu::search_kernel},
});

/// The values and their positions. Without a count, it gives them all.
std::pair<Tensor, Tensor> sorted(std::string_view caller, const Tensor& x, std::int64_t axis,
                                 bool descending, std::optional<Dim> count = {}) {
  const int along = axis_of(caller, x, axis);
  const Dim length = x.shape(along);
  if (count && (count->is_negative() || (length - *count).value_or(0) < 0)) {
    fail(ErrorKind::kValue, "{}: cannot pick {} elements along axis {} of {}", caller, *count,
         along, describe(x));
  }
  const auto swapped = [&](const Tensor& y, int from, int to) {
    return along + 1 == x.ndim() ? y : moveaxis(y, from, to);
  };
  const Outputs results =
      invoke(kSort, {swapped(x, along, -1)}, SortAttrs{count.value_or(length), descending});
  return {swapped(results[0], -1, along), swapped(results[1], -1, along)};
}

/// A dtype in which values of `a` and `b` can be compared.
DType comparison_dtype(DType a, DType b) {
  return is_floating(a) == is_floating(b) ? promote_types(a, b) : float64;
}

Tensor search(const Tensor& table, const Tensor& values, bool after_equals) {
  const DType dtype = comparison_dtype(table.dtype(), values.dtype());
  return invoke(kSearch, {table.astype(dtype), values.astype(dtype)}, SearchAttrs{after_equals})[0];
}

/// True for each element of a sorted vector that differs from the one before it.
Tensor starts_run(const Tensor& values) {
  const Tensor starts = ones_like(values, bool_);
  slice(starts, 0, {.start = 1})
      .assign(slice(values, 0, {.start = 1}) != slice(values, 0, {.stop = -1}));
  return starts;
}

/// Integers that lie so close together that a table of their range is quicker than a sort.
struct DenseIntegers {
  /// Nothing, if the table would have `spread` or more places for each element. It waits for `x`.
  static std::optional<DenseIntegers> of(const Tensor& x, std::uint64_t spread) {
    if (!is_integer(x.dtype()) || x.size().value() == 0) return {};
    const auto least = min(x).item<std::int64_t>();
    const auto range = static_cast<std::uint64_t>(max(x).item<std::int64_t>()) - least;
    if (range / spread >= static_cast<std::uint64_t>(x.size().value())) return {};
    const Tensor wide = flatten(x).astype(int64);
    return {{least, static_cast<std::int64_t>(range) + 1, least == 0 ? wide : wide - least}};
  }

  std::int64_t least;
  std::int64_t length;
  /// Each element's place in the table.
  Tensor places;
};

Unique unique_by_counting(const Tensor& x, const DenseIntegers& integers) {
  const auto& [least, length, places] = integers;
  const Tensor counts = binned_sums(places, 1, length);
  const Tensor is_present = counts != 0;
  const Tensor present = true_positions(is_present);
  // Of several positions for one place, the last to be written wins.
  const Tensor firsts =
      scatter(counts, flip(places), flip(arange(x.size(), {.device = x.device()})));
  return {
      .values = (present + least).astype(x.dtype()),
      .indices = gather_rows(firsts, present, {}),
      .inverse_indices = gather_rows(cumulative_sum(is_present) - 1, places, {}).reshape(x.shape()),
      .counts = gather_rows(counts, present, {})};
}

}  // namespace

Tensor sort(const Tensor& x, std::int64_t axis, bool descending) {
  PLAIT_FUNCTION_IN(kNowhere, sort, "sort(x, axis=-1, *, descending=False)", "", x, axis,
                    descending);
  return sorted("sort", x, axis, descending).first;
}

Tensor argsort(const Tensor& x, std::int64_t axis, bool descending) {
  PLAIT_FUNCTION_IN(kNowhere, argsort, "argsort(x, axis=-1, *, descending=False)", "", x, axis,
                    descending);
  return sorted("argsort", x.detach(), axis, descending).second;
}

std::pair<Tensor, Tensor> topk(const Tensor& x, Dim k, std::int64_t axis, bool largest) {
  PLAIT_FUNCTION_IN(kCore, topk, "topk(x, k, axis=-1, largest=True)",
                    "The values and indices, which `plait.topk` names.", x, k, axis, largest);
  return sorted("topk", x, axis, largest, k);
}

Tensor searchsorted(const Tensor& x1, const Operand& x2, std::string_view side,
                    const Tensor& sorter) {
  PLAIT_FUNCTION_IN(
      kPlait, searchsorted, "searchsorted(x1, x2, side='left', sorter=None)",
      "For each value of x2, its place in the rising vector x1: before all equal elements, or "
      "after them if `side` is 'right'. With a `sorter`, it is `x1[sorter]` that rises.",
      x1, x2, side, sorter);
  if (side != "left" && side != "right") {
    fail(ErrorKind::kValue, "searchsorted: the side is 'left' or 'right', not '{:.80}'", side);
  }
  if (x1.ndim() != 1) {
    fail(ErrorKind::kValue, "searchsorted: it searches a vector; received {}", describe(x1));
  }
  if (sorter.defined() && sorter.shape() != x1.shape()) {
    fail(ErrorKind::kValue, "searchsorted: the sorter, {}, does not have the shape of {}",
         describe(sorter), describe(x1));
  }
  const Tensor table = sorter.defined() ? take(x1, sorter) : x1;
  if (x2.is_tensor() && !is_traced_number(x2.tensor()))
    return search(table, x2.tensor(), side == "right");
  // A number takes the dtype of floats, as in a comparison.
  const bool is_real = x2.is_tensor() || is_floating(x2.scalar().default_dtype());
  const Tensor wide = is_floating(x1.dtype()) ? table : table.astype(is_real ? float64 : int64);
  return search(wide, as_values_for(wide, x2, "searchsorted"), side == "right");
}

Tensor isin(const Tensor& x1, const Tensor& x2) {
  const Tensor table = sort(flatten(x2.detach()));
  return (searchsorted(table, x1) < searchsorted(table, x1, "right")) & ~isnan(x1);
}

Unique unique_all(const Tensor& x) {
  return naming_errors("unique", [&] {
    if (const auto integers = DenseIntegers::of(x, 1)) return unique_by_counting(x, *integers);
    const auto [values, positions] = topk(flatten(x), x.size(), 0, false);
    const Tensor is_start = starts_run(values);
    const Tensor starts = nonzero(is_start)[0];
    const Tensor end = full({1}, x.size().value(), {.device = x.device()});
    return Unique{
        .values = take(values, starts),
        .indices = take(positions, starts),
        .inverse_indices =
            scatter(positions, positions, cumulative_sum(is_start) - 1).reshape(x.shape()),
        .counts = diff(starts, 0, 1, {}, end)};
  });
}

Tensor unique_values(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, unique_values, "unique_values(x)",
                     "The distinct elements, rising. Each NaN is distinct. It waits for x.");
  return naming_errors("unique", [&] {
    if (const auto integers = DenseIntegers::of(x, itemsize(int64))) {
      const Tensor marks = zeros({integers->length}, {bool_, x.device()});
      assign_rows(marks, integers->places, ones({}, {bool_, x.device()}), {});
      return (true_positions(marks) + integers->least).astype(x.dtype());
    }
    const Tensor values = sort(flatten(x));
    return index(values, {starts_run(values)});
  });
}

}  // namespace plait
