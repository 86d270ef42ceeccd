// NumPy's subscripts, reduced to views and to the operators on rows.

#include <algorithm>

#include "core/fail.h"
#include "operator/indexing/in_place.h"
#include "operator/indexing/index_argument.h"
#include "operator/indexing/rows.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

bool is_mask(const Tensor& index) { return index.dtype() == bool_; }

/// The number of the indexed tensor's axes that an item uses up, an ellipsis aside.
int axes_used_by(const Index& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) return is_mask(*tensor) ? tensor->ndim() : 1;
  return std::holds_alternative<Dim>(item) || std::holds_alternative<Slice>(item) ? 1 : 0;
}

/// A subscript with its basic indices applied, and its tensor indices still to be.
class Subscript {
 public:
  Subscript(std::string_view caller, const Tensor& x, const std::vector<Index>& indices)
      : caller_(caller), view_(x), ellipsis_length_(count_unnamed_axes(x, indices)) {
    const bool has_tensor = std::any_of(indices.begin(), indices.end(), [](const Index& item) {
      return std::holds_alternative<Tensor>(item);
    });
    // NumPy puts the axes of the index tensors where the tensors stand, if they are adjacent, and
    // otherwise first. Beside a tensor, an integer counts as one too.
    int groups = 0;
    bool in_group = false;
    for (const Index& item : indices) {
      const bool is_advanced =
          has_tensor && (std::holds_alternative<Tensor>(item) || std::holds_alternative<Dim>(item));
      if (is_advanced && !in_group) ++groups;
      in_group = is_advanced;
      std::visit([this](const auto& alternative) { apply(alternative); }, item);
      source_axis_ += axes_used_by(item);
    }
    if (groups > 1) move_indexed_axes_first();
  }

  [[nodiscard]] const Tensor& view() const { return view_; }
  [[nodiscard]] bool is_basic() const { return tensors_.empty(); }
  [[nodiscard]] bool is_one_mask() const { return tensors_.size() == 1 && is_mask(tensors_[0]); }

  /// The axes of the view that the tensors index.
  [[nodiscard]] IndexedAxes axes() const {
    return {.first = static_cast<int>(indexed_[0]), .count = static_cast<int>(indexed_.size())};
  }

  /// What the tensors select on `axes()`. It waits for masks.
  [[nodiscard]] Tensor rows() const {
    if (is_one_mask()) return true_positions(tensors_[0]).to(view_.device());
    TensorList integers;
    for (const Tensor& tensor : tensors_) {
      integers.push_back(is_mask(tensor) ? true_positions(tensor) : tensor);
    }
    return check_indices(std::move(integers), {.caller = std::string(caller_), .ranges = ranges_},
                         view_.device());
  }

  /// The one mask, made to broadcast to the view.
  [[nodiscard]] Tensor mask_over_view() const {
    Shape shape = tensors_[0].shape();
    shape.resize(view_.ndim() - axes().first, 1);
    return tensors_[0].to(view_.device()).reshape(shape);
  }

 private:
  [[nodiscard]] int count_unnamed_axes(const Tensor& x, const std::vector<Index>& indices) const {
    std::int64_t named = 0;
    int ellipses = 0;
    for (const Index& item : indices) {
      named += axes_used_by(item);
      if (std::holds_alternative<Ellipsis>(item) && ++ellipses > 1) {
        fail(ErrorKind::kIndex, "{}: there can be only one ellipsis", caller_);
      }
    }
    if (named > x.ndim()) {
      fail(ErrorKind::kIndex, "{}: too many indices: they name {} axes of {}", caller_, named,
           describe(x));
    }
    return x.ndim() - static_cast<int>(named);
  }

  void apply(Dim position) {
    const Dim length = view_.shape(axis_);
    const bool is_known = !length.is_symbolic() && !position.is_symbolic();
    if (is_known && (position >= length || position + length < 0)) {
      fail_out_of_range(caller_, position.value(), {length, source_axis_}, /*wraps=*/true);
    }
    view_ = select(view_, axis_, position);
  }

  void apply(const Slice& range) {
    if (range.start || range.stop || range.step != 1) view_ = slice(view_, axis_, range);
    ++axis_;
  }

  void apply(Ellipsis /*item*/) {
    axis_ += ellipsis_length_;
    source_axis_ += ellipsis_length_;
  }

  void apply(NewAxis /*item*/) { view_ = expand_dims(view_, axis_++); }

  void apply(const Tensor& tensor) {
    if (is_floating(tensor.dtype())) {
      fail(ErrorKind::kIndex, "{}: a tensor index must hold integers or bools; received {}",
           caller_, describe(tensor));
    }
    check_index_device(caller_, tensor, view_.device());
    if (!is_mask(tensor)) {
      add_tensor(tensor, 1);
    } else if (tensor.ndim() == 0) {
      // A lone bool masks a new axis of length 1.
      view_ = expand_dims(view_, axis_);
      add_tensor(tensor.reshape({1}), 1);
    } else {
      const Shape masked = view_.shape().slice(axis_, axis_ + tensor.ndim());
      // As in NumPy, a length of 0 fits any axis, and selects nothing.
      const auto fits = [](Dim own, Dim length) { return own.matches(0) || own == length; };
      if (!std::ranges::equal(tensor.shape(), masked, fits)) {
        fail(ErrorKind::kIndex,
             "{}: a mask of shape {} does not fit the lengths {} from axis {} on", caller_,
             tensor.shape(), masked, source_axis_);
      }
      const bool is_empty = tensor.shape().numel().matches(0);
      add_tensor(is_empty ? zeros(masked, {.dtype = bool_, .device = tensor.device()}) : tensor,
                 tensor.ndim());
    }
  }

  /// A mask's positions run through all its axes, which therefore count as one range.
  void add_tensor(const Tensor& tensor, int axis_count) {
    tensors_.push_back(tensor);
    ranges_.push_back({view_.shape().slice(axis_, axis_ + axis_count).numel(), source_axis_});
    for (int i = 0; i < axis_count; ++i) indexed_.push_back(axis_++);
  }

  void move_indexed_axes_first() {
    const Ints leading = Axes().resolve(static_cast<int>(indexed_.size()));
    view_ = moveaxis(view_, indexed_, leading);
    indexed_ = leading;
  }

  std::string_view caller_;
  Tensor view_;
  int ellipsis_length_;
  /// Where the next item applies, in the view and in the tensor that was subscripted.
  int axis_ = 0;
  int source_axis_ = 0;

  TensorList tensors_;
  SmallVector<IndexTarget, 2> ranges_;
  Ints indexed_;
};

/// `value` without the leading axes of length 1 that `target` has no room for, as NumPy allows.
/// Throws unless it then broadcasts to `target`.
Tensor fitted_to(const Tensor& value, const Shape& target) {
  int extra = 0;
  while (value.ndim() - extra > target.ndim() && value.shape(extra).matches(1)) ++extra;
  const Shape shape = value.shape().slice(extra, value.ndim());
  naming_errors("index_assign", [&] { check_assignable(shape, target); });
  return extra == 0 ? value : value.reshape(shape);
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Index>& indices) {
  PLAIT_FUNCTION_IN(kNowhere, index, "index(x, indices)", "", x, indices);
  const Subscript subscript("index", x, indices);
  if (!subscript.is_basic()) {
    return gather_rows(subscript.view(), subscript.rows(), {subscript.axes()});
  }
  return subscript.view().is(x) ? x.reshape(x.shape()) : subscript.view();
}

void index_assign(const Tensor& x, const std::vector<Index>& indices, const Operand& value) {
  PLAIT_FUNCTION_IN(kNowhere, index_assign, "index_assign(x, indices, value)", "", x, indices,
                    value);
  const Subscript subscript("index_assign", x, indices);
  const Tensor& view = subscript.view();
  if (subscript.is_basic()) {
    if (value.is_tensor()) {
      view.assign(fitted_to(value.tensor(), view.shape()));
    } else {
      view.assign(value.scalar());
    }
    return;
  }
  const Tensor values = as_values_for(x, value, "index_assign");
  if (subscript.is_one_mask() && values.size().matches(1)) {
    view.assign(where(subscript.mask_over_view(), values.reshape({}), view));
    return;
  }
  const Tensor rows = subscript.rows();
  const IndexedAxes axes = subscript.axes();
  assign_rows(view, rows, fitted_to(values, selection_shape(view.shape(), rows.shape(), axes)),
              axes);
}

void index_accumulate(const Tensor& x, const std::vector<Index>& indices, const Tensor& values) {
  const Subscript subscript("index_put", x, indices);
  const Tensor& view = subscript.view();
  const Tensor added = as_values_for(x, values, "index_put");
  if (subscript.is_basic()) return static_cast<void>(update_in_place(view, add, added));
  accumulate_rows(view, subscript.rows(), added, subscript.axes());
}

}  // namespace plait
