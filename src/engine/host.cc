#include "engine/host.h"

#include "engine/standstill.h"

namespace plait::engine {
namespace {

HostHooks host_hooks;
thread_local int uninterruptible_depth = 0;

}  // namespace

void set_host_hooks(HostHooks hooks) { host_hooks = hooks; }

HostUnlocked::HostUnlocked(bool unlock) {
  if (unlock && host_hooks.release != nullptr) state_ = host_hooks.release();
}

HostUnlocked::~HostUnlocked() {
  if (state_ != nullptr) host_hooks.reacquire(state_);
}

Uninterruptible::Uninterruptible() {
  Indivisible::enter();
  ++uninterruptible_depth;
}

Uninterruptible::~Uninterruptible() {
  --uninterruptible_depth;
  Indivisible::leave();
}

void check_interrupt() {
  if (uninterruptible_depth == 0 && host_hooks.check_interrupt != nullptr) {
    host_hooks.check_interrupt();
  }
}

HostLine host_line() { return host_hooks.line != nullptr ? host_hooks.line() : HostLine(); }

void wait_until(FunctionRef<bool()> attempt) {
  for (;;) {
    {
      const HostUnlocked unlocked;
      if (attempt()) return;
    }
    check_interrupt();
  }
}

}  // namespace plait::engine
