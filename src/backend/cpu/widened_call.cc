#include "backend/cpu/widened_call.h"

#include "backend/cpu/copy.h"

namespace plait::cpu {

KernelCall WidenedCall::describe(const KernelCall& narrow) {
  KernelCall wide = narrow;
  for (Buffer& input : wide.inputs) input.dtype = float32;
  wide.outputs[0].dtype = float32;
  return wide;
}

WidenedCall::WidenedCall(const KernelCall& narrow, std::size_t input_count)
    : narrow_(narrow), wide_(describe(narrow)) {
  const auto give_memory = [&](Buffer& x) {
    x.address = memory_.emplace_back(x.numel() * itemsize(float32)).data<std::byte>();
  };
  wide_.inputs.resize(input_count);
  for (std::size_t i = 0; i < input_count; ++i) {
    if (!wide_.inputs[i].present() || wide_.inputs[i].numel() == 0) continue;
    give_memory(wide_.inputs[i]);
    copy(narrow.inputs[i], wide_.inputs[i]);
  }
  give_memory(wide_.outputs[0]);
}

void WidenedCall::finish() const { copy(wide_.outputs[0], narrow_.outputs[0]); }

std::int64_t WidenedCall::bytes_for(const KernelCall& narrow) {
  const auto copy_of = [](const Buffer& x) {
    return engine::MemoryPool::capacity_for(x.numel() * itemsize(float32));
  };
  std::int64_t bytes = copy_of(narrow.outputs[0]);
  for (const Buffer& input : narrow.inputs) bytes += input.present() ? copy_of(input) : 0;
  return bytes;
}

}  // namespace plait::cpu
