#include "tensor/modes.h"

#include "plait/autograd.h"
#include "tensor/invocation.h"
#include "tensor/tape.h"

namespace plait {
namespace {

/// Puts the operators that have a tracked input on the tape.
class AutogradMode final : public Mode {
 public:
  Outputs handle(Invocation& call) override {
    if (!call.has_tracked_input()) return call.proceed();
    call.expect_gradients();
    Outputs outputs = call.proceed();
    const bool is_differentiable = call.op.gradient != nullptr || call.op.composed != nullptr;
    if (is_differentiable && !call.ran_as_other_calls()) {
      tape().record(call.op, call.inputs, call.attributes, call.kept(), outputs);
    }
    return outputs;
  }
};

constinit AutogradMode autograd_mode;

constexpr ModeStack initial_stack() {
  ModeStack modes = {};
  modes[static_cast<std::size_t>(Level::kAutograd)] = &autograd_mode;
  return modes;
}

constinit thread_local ModeStack stack = initial_stack();

}  // namespace

ModeStack& mode_stack() { return stack; }

bool is_grad_enabled() { return mode_at(Level::kAutograd) != nullptr; }
void set_grad_enabled(bool enabled) {
  mode_at(Level::kAutograd) = enabled ? &autograd_mode : nullptr;
}

}  // namespace plait
