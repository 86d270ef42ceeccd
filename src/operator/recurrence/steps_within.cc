#include "core/fail.h"
#include "operator/recurrence/recurrence.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

struct StepsAttrs {
  Dim steps;

  bool operator==(const StepsAttrs&) const = default;
};

void steps_within_kernel(const KernelCall& call) {
  const Buffer& active = call.outputs[0];
  const std::int64_t steps = active.size(0);
  const std::int64_t batch = active.size(1);
  for (std::int64_t sequence = 0; sequence < batch; ++sequence) {
    const std::int64_t length = call.inputs[0].data<std::int64_t>()[sequence];
    if (length < 0 || length > steps) {
      fail(ErrorKind::kIndex, "lengths[{}] is {}, but must be from 0 to {}", sequence, length,
           steps);
    }
    for (std::int64_t step = 0; step < steps; ++step) {
      active.data<bool>()[step * batch + sequence] = step < length;
    }
  }
}

const Operator kStepsWithin({
    .name = "steps_within",
    .infer =
        [](Inference& call) {
          call.require_layout(0);
          call.add_output({call.attrs<StepsAttrs>().steps, call.shape(0)[0]}, bool_);
          call.set_can_fail();
        },
    .cpu = {.run = steps_within_kernel},
    .composed = [](Inputs inputs, const Attributes& attributes) -> TensorList {
      const Dim count = attributes.as<StepsAttrs>().steps + 1;
      const Tensor allowed = arange(count, {.device = inputs[0].device()});
      // Looking the lengths up checks them. Negative ones would count from the end.
      const Tensor lengths = take(allowed, where(inputs[0] < 0, count.value(), inputs[0]), 0);
      return {expand_dims(slice(allowed, 0, {.stop = -1}), 1) < lengths};
    },
});

}  // namespace

Tensor steps_within(const Tensor& lengths, Dim steps) {
  PLAIT_FUNCTION_IN(kNowhere, steps_within, "steps_within(lengths, steps)", "", lengths, steps);
  if (!is_integer(lengths.dtype()) || lengths.ndim() != 1) {
    fail(is_integer(lengths.dtype()) ? ErrorKind::kValue : ErrorKind::kType,
         "lengths must be a vector of integers; received {}", describe(lengths));
  }
  return invoke(kStepsWithin, {lengths.astype(int64)}, StepsAttrs{steps})[0];
}

}  // namespace plait
