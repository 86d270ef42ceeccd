#include "io/saving.h"

#include "core/fail.h"
#include "kvstore/world.h"
#include "plait/runtime.h"
#include "tensor/deferred.h"
#include "tensor/tensor_impl.h"

namespace plait::io {

HeldTensors::HeldTensors(const TensorList& tensors) {
  const engine::Standstill standstill;
  std::unordered_set<const engine::Var*> vars;
  for (const Tensor& x : tensors) {
    const std::shared_ptr<Storage>& storage = x.impl().storage;
    // A thread that waited to fill it would have a lock that reading it needs.
    if (storage->backing == Backing::kDeferredZeros) provide_memory(storage);
    vars.insert(&storage->var);
  }
  hold_ = standstill.hold(std::move(vars));
}

std::exception_ptr take_unseen_failure() {
  try {
    synchronize();
  } catch (const Error&) {
    return std::current_exception();
  }
  return nullptr;
}

void report_after_saving(const std::exception_ptr& failure) {
  if (!failure) return;
  naming_errors("the file was written, but earlier work failed",
                [&] { std::rethrow_exception(failure); });
}

void settle_after_saving() {
  const kvstore::World* world = kvstore::World::joined();
  if (world != nullptr && world->job().size > 1) report_after_saving(take_unseen_failure());
}

}  // namespace plait::io
