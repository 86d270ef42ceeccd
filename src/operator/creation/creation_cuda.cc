#include "backend/cuda/evaluate.h"
#include "backend/cuda/launch.h"
#include "operator/creation/creation.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

void full_kernel(const KernelCall& call) { fill(call.outputs[0], call.attrs<FullAttrs>().value); }

void iota_kernel(const KernelCall& call) {
  const Buffer& output = call.outputs[0];
  launch("operator/creation/iota.cuh", "iota", striding_over(output.numel()), output.address,
         output.numel());
}

const KernelRegistration kFull(DeviceType::kCuda, {"full"}, {.run = full_kernel});
const KernelRegistration kIota(DeviceType::kCuda, {"arange"}, {.run = iota_kernel});

}  // namespace
}  // namespace plait::cuda
