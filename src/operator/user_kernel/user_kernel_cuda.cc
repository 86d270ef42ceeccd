#include "backend/cuda/launch.h"
#include "core/fail.h"
#include "operator/user_kernel/user_kernel.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

void user_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<UserKernelAttrs>();
  const UserProgram& program = *attrs.program;
  const Buffer* input = call.inputs.data();
  auto number = attrs.numbers.begin();
  std::vector<Argument> arguments;
  for (const KernelParameter& parameter : program.parameters) {
    if (!parameter.is_pointer) {
      const auto size = static_cast<std::size_t>(itemsize(parameter.dtype.value_or(int64)));
      arguments.push_back({.value = (number++)->data(), .size = size});
      continue;
    }
    // A misaligned access would cost the process its GPU.
    if (!is_aligned(input->address, parameter.alignment)) {
      fail(ErrorKind::kValue,
           "argument {} of {} is {}, and is not aligned to {} bytes; pass a copy", arguments.size(),
           program.source.names[0], parameter.type, parameter.alignment);
    }
    arguments.push_back(
        {.value = static_cast<const void*>(&(input++)->address), .size = sizeof(void*)});
  }
  launch_source(program.key, [&] { return program.source; }, shape_of(attrs.sizes), arguments);
}

const KernelRegistration kUserKernel(DeviceType::kCuda, {"cuda_kernel"}, {.run = user_kernel});

}  // namespace
}  // namespace plait::cuda
