#include "backend/cuda/evaluate.h"
#include "operator/elementwise/elementwise.h"

namespace plait::cuda {
namespace {

void elementwise_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  evaluate(*attrs.formula, attrs.compute, attrs.arguments(call.inputs.data()), call.outputs[0]);
}

void in_place_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  evaluate(*attrs.formula, attrs.compute, attrs.arguments(call.inputs.data() + 1), call.inputs[0]);
}

const KernelRegistration kElementwise(DeviceType::kCuda, {"elementwise"},
                                      {.run = elementwise_kernel});
const KernelRegistration kInPlace(DeviceType::kCuda, {"elementwise_in_place"},
                                  {.run = in_place_kernel});

}  // namespace
}  // namespace plait::cuda
