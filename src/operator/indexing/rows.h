#pragma once

#include <optional>
#include <string>

#include "plait/extension/kernel.h"
#include "plait/tensor.h"

/// The primitives behind all indexing by tensors.
///
/// They see the indexed tensor, the *table*, as having the shape (outer..., indexed..., inner...).
/// A *row number* is a row-major position among the indexed axes, and a *row* is what has one outer
/// position and one row number. `rows` is always an int64 tensor of valid row numbers, which only
/// `check_indices` and `true_positions` make, and kernels get it row-major. What they select, the
/// *selection*, has the shape (outer..., the shape of `rows`..., inner...).
///
/// A backend that cannot skip the dependants of a failed `check_indices` must instead make its
/// kernels ignore row numbers that are out of range.
namespace plait {

/// The `count` indexed axes of a table, from `first` on. There is at least one.
struct IndexedAxes {
  int first = 0;
  int count = 1;

  bool operator==(const IndexedAxes&) const = default;
};

/// What one index tensor points into.
struct IndexTarget {
  Dim length;
  /// The axis as the user counts it, for the error message.
  int axis;

  bool operator==(const IndexTarget&) const = default;
};

struct CheckIndicesAttrs {
  /// The function that the error message names.
  std::string caller;
  /// One for each input.
  SmallVector<IndexTarget, 2> ranges;
  /// Indices from `-length` to -1 count from the end, and are not errors.
  bool wraps = true;

  bool operator==(const CheckIndicesAttrs&) const = default;
};

struct GatherRowsAttrs {
  IndexedAxes axes;
  /// A position on the table's first axis that gets no gradient. The kernel ignores it.
  std::optional<Dim> frozen = {};

  bool operator==(const GatherRowsAttrs&) const = default;
};

struct AddRowsAttrs {
  IndexedAxes axes;
  /// The table's.
  Shape shape;

  bool operator==(const AddRowsAttrs&) const = default;
};

struct TruePositionsAttrs {
  Dim count;

  bool operator==(const TruePositionsAttrs&) const = default;
};

/// Throws unless `index` lies where it may index a tensor on `device`.
void check_index_device(std::string_view caller, const Tensor& index, Device device);
/// The row numbers on `device` that integer tensors, one for each range, name together. Indices
/// that are all on a CPU are checked there, where errors come soonest.
Tensor check_indices(TensorList indices, CheckIndicesAttrs attrs, Device device);
/// The row-major positions of the true elements of a bool tensor. It waits to count them.
Tensor true_positions(const Tensor& mask);

Shape selection_shape(const Shape& table, const Shape& rows, IndexedAxes axes);
Tensor gather_rows(const Tensor& table, const Tensor& rows, const GatherRowsAttrs& attrs);

/// A tensor or a number, as a tensor with the dtype and device of `table`.
Tensor as_values_for(const Tensor& table, const Operand& values, std::string_view caller);
/// In these, `values` has the table's dtype and device, and broadcasts to the selection.
Tensor scatter_rows(const Tensor& table, const Tensor& rows, const Tensor& values,
                    IndexedAxes axes);
Tensor add_rows(const Tensor& table, const Tensor& rows, const Tensor& values, IndexedAxes axes);
/// `scatter_rows` in place. If `rows` or `values` has failed, the table stays as it was.
void assign_rows(const Tensor& table, const Tensor& rows, const Tensor& values, IndexedAxes axes);

/// `add_rows` in place. On a CPU it leaves the other rows of a table without gaps untouched.
void accumulate_rows(const Tensor& table, const Tensor& rows, const Tensor& values,
                     IndexedAxes axes);

/// Throws the error for an index outside its range.
[[noreturn]] void fail_out_of_range(std::string_view caller, std::int64_t index, IndexTarget range,
                                    bool wraps);

/// Gives the position that an index names, or calls `fail_out_of_range`.
class IndexChecker {
 public:
  IndexChecker(std::string_view caller, IndexTarget range, bool wraps)
      : caller_(caller), length_(range.length.value()), axis_(range.axis), wraps_(wraps) {}

  std::int64_t operator()(std::int64_t index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(length_)) [[likely]]
      return index;
    if (!wraps_ || index >= 0 || index < -length_)
      fail_out_of_range(caller_, index, {length_, axis_}, wraps_);
    return index + length_;
  }

 private:
  std::string_view caller_;
  std::int64_t length_;
  int axis_;
  bool wraps_;
};

/// Operands have any dtype and any strides, unless said otherwise.
namespace cpu {

/// Inputs: integer tensors, of any mix of dtypes, that broadcast together. Output: row-major int64
/// of the broadcast shape, `(i0 * length1 + i1) * length2 + ...` after wrapping. It calls
/// `fail_out_of_range` for a bad index.
void check_indices_kernel(const KernelCall& call);
void only_check_indices(const KernelCall& call);

/// Input: a row-major bool mask. Output: `count` int64, the positions of its non-zero bytes in
/// rising order. Should the mask have been changed since it was counted, extra positions are left
/// out and missing ones are 0.
void true_positions_kernel(const KernelCall& call);

/// Inputs: the table and `rows`. Output: the selection, dense, and row-major except that its inner
/// axes keep the order that they have in the table's memory.
void gather_rows_kernel(const KernelCall& call);

/// `IndexedAxes`. Inputs: the table, which it writes to; `rows`; and values of the selection's
/// shape and the table's dtype, which do not overlap the table. Of several values for one row, the
/// last in `rows` wins.
void assign_rows_kernel(const KernelCall& call);
/// The same, written not to the table but to the output, which is dense and starts as its copy.
void scatter_rows_kernel(const KernelCall& call);

/// Inputs: the table, or nothing for zeros; `rows`; and row-major values of the selection's shape.
/// Output: the table, row-major, with all the values for each row added to it. An element is summed
/// in float64 or wrapping int64, in an order that is the same on every run, and is rounded once.
void add_rows_kernel(const KernelCall& call);

/// `IndexedAxes`. The same, written to the table, which is row-major and overlaps no other input.
void accumulate_rows_kernel(const KernelCall& call);

/// Inputs: a row-major floating matrix, `rows`, and for each row number the int64 number of its
/// bag, in rising order. Output: the sum of each bag's rows, made in float64.
void sum_bags_kernel(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
