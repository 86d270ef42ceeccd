#include "bindings/view_copies.h"

#include <memory>
#include <vector>

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait::python {
namespace {

struct ViewCopy {
  std::weak_ptr<Storage> copy;
  std::weak_ptr<Storage> source;
  /// For a result that autograd has recorded, whose storage the tape may keep: its Python object.
  py::weakref recorded_source;
  bool is_item;

  [[nodiscard]] bool is_over() const {
    return copy.expired() || source.expired() || (recorded_source && recorded_source().is_none());
  }
};

std::vector<ViewCopy>& view_copies() {
  static auto& copies = *new std::vector<ViewCopy>;
  if (!copies.empty()) std::erase_if(copies, [](const ViewCopy& each) { return each.is_over(); });
  return copies;
}

Tensor note_copy(const Tensor& source, Tensor result, bool is_item) {
  const TensorImpl& impl = source.impl();
  if (result.impl().storage == impl.storage || result.impl().symbol != nullptr) return result;
  const Tensor& whole = impl.viewed() != nullptr ? impl.base : source;
  py::weakref recorded =
      whole.is_leaf() ? py::weakref() : py::weakref(py::handle(to_python(whole)));
  std::vector<ViewCopy>& copies = view_copies();
  // Each write looks through them all, so a program that keeps many copies loses the oldest.
  constexpr std::size_t kMostKept = 64;
  if (copies.size() == kMostKept) copies.erase(copies.begin());
  copies.push_back({result.impl().storage, impl.storage, std::move(recorded), is_item});
  return result;
}

Tensor view_method(const Tensor& x, const Shape& shape) {
  PLAIT_COMPOSITE_IN(kMethod, view_method, "view(x, *shape)",
                     "As `reshape`, but if it has to copy, a write to the result raises.");
  return as_view_of(x, reshape(x, shape));
}

Tensor write_through(const Tensor& x, const Operand& value) {
  PLAIT_COMPOSITE_IN(kCore, write_through, "write_through(x, value)",
                     "`x.assign(value)`, unless x is a view that had to be a copy. It returns x.");
  check_not_view_copy(x);
  value.is_tensor() ? x.assign(value.tensor()) : x.assign(value.scalar());
  return x;
}

}  // namespace

Tensor as_view_of(const Tensor& source, Tensor result) {
  return note_copy(source, std::move(result), /*is_item=*/false);
}

Tensor as_item_of(const Tensor& source, Tensor result) {
  return note_copy(source, std::move(result), /*is_item=*/true);
}

void check_not_view_copy(const Tensor& target) {
  for (const ViewCopy& each : view_copies()) {
    if (each.is_item || each.copy.lock() != target.impl().storage) continue;
    fail(ErrorKind::kRuntime,
         "this view had to be a copy, as that of a convolution's weight or result does, so a write "
         "would not reach the original; write to the original, or use reshape or clone to get a "
         "tensor of your own");
  }
}

void check_items_assignable(const Tensor& target) {
  check_not_view_copy(target);
  for (const ViewCopy& each : view_copies()) {
    if (each.copy.lock() != target.impl().storage) continue;
    fail(ErrorKind::kRuntime,
         "x[k] is a copy when k is a tensor, so this write would not reach x; write x[k, j] in "
         "place of x[k][j], or use x[k].clone() to get a tensor of your own");
  }
}

}  // namespace plait::python
