#include "tensor/deferred.h"

#include <mutex>

#include "core/fail.h"
#include "core/on_scope_exit.h"
#include "engine/host.h"
#include "tensor/tracer.h"

namespace plait {

Tensor deferred_zeros(const Shape& shape, DType dtype, Device device, const AxisOrder& order) {
  const Ints sizes = shape.sizes();
  return Tensor(std::make_shared<TensorImpl>(
      std::make_shared<Storage>(device, product(sizes) * itemsize(dtype), Backing::kDeferredZeros),
      dtype, Geometry{.shape = shape, .strides = dense_strides(sizes, order)}));
}

void provide_memory(const std::shared_ptr<Storage>& storage) {
  if (storage->is_symbolic()) {
    fail(ErrorKind::kRuntime, "a symbol has no values; make a Graph of it, and call that");
  }
  if (storage->has_no_data()) fail_without_values(*storage);
  // Other threads must wait until the fill has been pushed, and the fill itself comes back here.
  static std::mutex providing;
  thread_local bool is_filling = false;
  if (is_filling) return;
  const engine::HostUnlocked unlocked;
  const std::lock_guard lock(providing);
  if (storage->backing == Backing::kMemory) return;
  if (storage->data() == nullptr) storage->allocate();
  is_filling = true;
  const OnScopeExit done([] { is_filling = false; });
  const TracerScope really(nullptr);
  const DType word = storage->bytes() % itemsize(float32) == 0 ? float32 : uint8;
  const Geometry flat = {.shape = {storage->bytes() / itemsize(word)}, .strides = {1}};
  Tensor(std::make_shared<TensorImpl>(storage, word, flat)).assign(0);
  storage->backing = Backing::kMemory;
}

}  // namespace plait
