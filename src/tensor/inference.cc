#include "plait/extension/inference.h"

#include "core/fail.h"
#include "tensor/symbolic/phase.h"
#include "tensor/tensor_impl.h"

namespace plait {

DType Inference::common_float_dtype(std::initializer_list<int> indices) const {
  const DType common = dtype(*indices.begin());
  if (!is_floating(common)) fail(ErrorKind::kType, "needs a floating dtype, not {}", common);
  for (const int index : indices) {
    if (has_input(index) && dtype(index) != common) {
      fail(ErrorKind::kType, "the dtypes {} and {} differ; convert one with astype", common,
           dtype(index));
    }
  }
  return common;
}

bool Inference::added_symbolic_view(const Shape& shape) {
  if (!sym::has_no_values(input(0))) return false;
  add_view({.shape = shape, .strides = Ints(shape.size(), 0)});
  return true;
}

void Inference::require_layout(int index, const AxisOrder& order) {
  if (has_input(index) && !is_dense(input(index), order)) {
    relayouts_.push_back({.input = index, .order = order});
  }
}

void Inference::mutate(int index, Access access) {
  if (sym::has_no_values(input(index))) return mutations_.push_back({index, access});
  const TensorImpl& target = input(index).impl();
  const Ints sizes = target.geometry.shape.sizes();
  if (may_overlap_itself(sizes, target.geometry.strides)) {
    fail(ErrorKind::kValue,
         "cannot write to a tensor whose elements share memory, as a broadcast one's do; copy it "
         "first");
  }
  const bool whole_storage = product(sizes) * itemsize(target.dtype) == target.storage->bytes();
  mutations_.push_back({.input = index, .access = whole_storage ? access : Access::kUpdate});
}

}  // namespace plait
