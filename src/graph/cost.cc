#include "graph/cost.h"
#include <algorithm>

namespace plait::graph {

double flops_of(const Instruction& instruction) {
  if (instruction.op == nullptr || instruction.op->multiply_adds == nullptr) return 0;
  const auto shape_of = [](const View& view) {
    return Shape(view.sizes.begin(), view.sizes.end());
  };
  std::vector<Shape> inputs(instruction.inputs.size());
  std::ranges::transform(instruction.inputs, inputs.begin(), shape_of);
  const Dim count = instruction.op->multiply_adds(inputs, shape_of(instruction.outputs[0]));
  return 2 * static_cast<double>(count.value());
}

double cost_of(const Instruction& instruction) {
  constexpr double kBytesPerLaunch = 4096;
  const double flops_per_byte = instruction.device.type() == DeviceType::kCuda ? 100 : 8;
  double bytes = kBytesPerLaunch;
  Instruction::for_each_view(instruction,
                             [&](const View& view) { bytes += static_cast<double>(view.bytes()); });
  return bytes + flops_of(instruction) / flops_per_byte;
}

}  // namespace plait::graph
