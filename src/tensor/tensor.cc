#include "plait/tensor.h"

#include "core/fail.h"
#include "plait/extension/function.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

Tensor detached(const Tensor& x) {
  PLAIT_FUNCTION_IN(kMethod, detached, "detach(x)", "The same memory, outside autograd.", x);
  Tensor result = alias(x, x.impl().geometry);
  // A result that is cut off from its history may be carried on to other batches.
  if (!x.impl().history || x.impl().provenance.has_total)
    result.impl().provenance = x.impl().provenance;
  return result;
}

}  // namespace

Ints Axes::resolve(int ndim) const {
  Ints axes;
  if (!listed_) {
    for (int axis = 0; axis < ndim; ++axis) axes.push_back(axis);
    return axes;
  }
  for (const std::int64_t listed : *listed_) {
    const int axis = resolve_axis(listed, ndim);
    if (std::find(axes.begin(), axes.end(), axis) != axes.end()) {
      fail(ErrorKind::kValue, "axis {} is repeated in {}", axis, *listed_);
    }
    axes.push_back(axis);
  }
  return axes;
}

void Tensor::throw_undefined() {
  fail(ErrorKind::kValue, "a tensor is needed here, but this one is undefined");
}

const Shape& Tensor::shape() const { return impl().geometry.shape; }
Dim Tensor::shape(std::int64_t axis) const { return shape()[resolve_axis(axis, ndim())]; }
const Ints& Tensor::strides() const { return impl().geometry.strides; }
DType Tensor::dtype() const { return impl().dtype; }
Device Tensor::device() const { return impl().storage->device(); }
bool Tensor::requires_grad() const { return impl().requires_grad(); }
Tensor Tensor::detach() const { return detached(*this); }

}  // namespace plait
