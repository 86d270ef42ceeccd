#include "backend/cuda/evaluate.h"
#include "operator/shape/concat.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

void concat_kernel(const KernelCall& call) { concatenate_with(copy, call); }

const KernelRegistration kConcat(DeviceType::kCuda, {"concat"}, {.run = concat_kernel});

}  // namespace
}  // namespace plait::cuda
