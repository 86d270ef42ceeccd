#include "engine/serial_engine.h"

#include "engine/host.h"
#include "engine/standstill.h"

namespace plait::engine {

void SerialEngine::push(std::unique_ptr<Operation> operation) {
  const std::span<const Use> uses(operation->uses_.data(), operation->uses_.size());
  for (;; WriteHold::wait_for_release(uses)) {
    const HostUnlocked unlocked;
    const std::lock_guard lock(mutex_);
    if (WriteHold::delays(uses)) continue;
    operation->gather();
    operation->execute();
    operation->publish();
    if (operation->launch_.stream != nullptr) Stream::wait_in_place(operation->launch_);
    break;
  }
  if (operation->outcome_ && operation->outcome_->failed()) operation->outcome_->raise();
}

Engine::VarState SerialEngine::wait_for_launch(Var& var) {
  const HostUnlocked unlocked;
  const std::lock_guard lock(mutex_);
  return {.touched = var.touched, .pending_outcomes = var.pending_outcomes};
}

void SerialEngine::wait_for_all_launches() {
  const HostUnlocked unlocked;
  const std::lock_guard lock(mutex_);
}

}  // namespace plait::engine
