#include <fmt/format.h>

#include "backend/cuda/launch.h"
#include "operator/loss/ctc.h"
#include "plait/extension/kernel.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

template <class... Args>
void launch_samples(std::string_view kernel, DType dtype, const ctc::Batch& batch,
                    const Args&... args) {
  constexpr std::int64_t kThreads = 256;
  launch("operator/loss/ctc.cuh", fmt::format("{}<{}>", kernel, type_name(dtype)),
         {.grid = batch.samples, .block = kThreads}, batch, args...);
}

void forward(const KernelCall& call) {
  const Scratch scratch(ctc_workspace(call, {}));
  const ctc::Batch batch = ctc_batch(call, scratch.data<void>());
  const Failure failure = failure_explained_by([batch](i64 kind, i64 value) {
    fail_ctc(batch, {static_cast<ctc::Problem::Kind>(kind), value});
  });
  launch_samples("ctc_loss", call.inputs[0].dtype, batch, call.outputs[0].address, failure);
}

void backward(const KernelCall& call) {
  const Scratch scratch(ctc_workspace(call, {}));
  launch_samples("ctc_loss_backward", call.inputs[0].dtype, ctc_batch(call, scratch.data<void>()),
                 call.inputs[4].address, call.outputs[0].address);
}

const KernelRegistration kForward(DeviceType::kCuda, {"ctc_loss"},
                                  {.run = forward, .workspace = ctc_workspace});
const KernelRegistration kBackward(DeviceType::kCuda, {"ctc_loss_backward"},
                                   {.run = backward, .workspace = ctc_workspace});

}  // namespace
}  // namespace plait::cuda
