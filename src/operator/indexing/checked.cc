#include "operator/indexing/checked.h"

#include <cstring>
#include <string>

#include "backend/cpu/copy.h"
#include "core/fail.h"
#include "operator/indexing/rows.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

struct CheckAttrs {
  std::string message;
  bool operator==(const CheckAttrs&) const = default;
};

void check_kernel(const KernelCall& call) {
  const Buffer& condition = call.inputs[1];
  if (condition.numel() > 0 && std::memchr(condition.address, 0, condition.numel()) != nullptr)
    fail(ErrorKind::kValue, "{}", call.attrs<CheckAttrs>().message);
  cpu::copy(call.inputs[0], call.outputs[0]);
}

/// Every device can report a bad index, and 0 is the only good count of failures.
TensorList check_by_index(Inputs inputs, const Attributes& attributes) {
  const Tensor failures = check_indices({sum(logical_not(inputs[1]))},
                                        {.caller = attributes.as<CheckAttrs>().message,
                                         .ranges = {{.length = 1, .axis = kConditionAxis}}},
                                        inputs[0].device());
  return {where(failures == 0, inputs[0], false)};
}

const Operator kCheck({
    .name = "check",
    .infer =
        [](Inference& call) {
          call.require_layout(1, memory_order(call.input(1)));
          call.set_can_fail();
          call.add_output(call.shape(0), call.dtype(0), memory_order(call.input(0)));
        },
    // No kernel runs for an empty result, but its condition must still be checked.
    .cpu = {.run = check_kernel,
            .accepts = [](Inputs inputs, const Attributes&) { return inputs[0].size() != 0; }},
    .gradient = [](const GradientCall& call) -> TensorList { return {call.grad()}; },
    .composed = check_by_index,
});

}  // namespace

Tensor checked(const Tensor& x, const Tensor& condition, std::string_view message) {
  PLAIT_FUNCTION_IN(kCore, checked, "checked(x, condition, message)",
                    "A copy of x that fails with the message unless all of `condition` holds.", x,
                    condition, message);
  const TensorList inputs = {x, condition.astype(bool_)};
  const CheckAttrs attrs = {std::string(message)};
  if (condition.device() != x.device()) return check_by_index(inputs, attrs)[0];
  return invoke(kCheck, inputs, attrs)[0];
}

}  // namespace plait
