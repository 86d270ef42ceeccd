#include "graph/workspace.h"

#include <algorithm>
#include <optional>

#include "backend/cpu/threads.h"
#include "backend/device_context.h"
#include "plait/extension/kernel.h"

namespace plait::graph {

std::int64_t workspace_of(const Program& program) {
  const auto is_empty = [](const View& view) { return view.numel() == 0; };
  std::int64_t most = 0;
  for (const Instruction& instruction : program.instructions) {
    DeviceContext& context = context_of(instruction.device);
    const auto workspace = instruction.kernel().workspace;
    // A kernel with nothing to write does not run.
    if (workspace == nullptr || std::ranges::all_of(instruction.outputs, is_empty)) continue;
    // The CPU's kernels take memory for each of their threads.
    std::optional<cpu::KernelScope> threads;
    if (context.kernel_type() == DeviceType::kCpu) threads.emplace(get_num_threads(), context.pool);
    most = std::max(most, workspace(instruction.unbound_call(), instruction.device));
  }
  return most;
}

}  // namespace plait::graph
