#pragma once

#include <string>
#include <variant>
#include <vector>

#include "plait/cuda_kernel.h"
#include "plait/extension/buffer.h"

namespace plait::cuda {

/// CUDA C++ for an operator's GPU kernel. Define it as a constant at namespace scope. NVRTC
/// compiles it at its first launch, so neither building nor loading an extension needs CUDA.
class KernelSource {
 public:
  /// A buffer is passed as the address of its first element, or as null if it is absent. Its dtype
  /// must be the pointer's. A number is converted to its parameter's type.
  using Argument = std::variant<Buffer, Scalar>;

  explicit KernelSource(std::string text);

  /// Queues the `__global__` function that `name` names, such as "add" or "scale<float>". Only a
  /// kernel that is registered for `DeviceType::kCuda` may call it. A compiled step captures that
  /// kernel's launches and replays them, so it must do nothing else, and never read a buffer.
  void launch(const std::string& name, const std::vector<Argument>& arguments,
              const LaunchOptions& options) const;

 private:
  struct Programs;

  /// Never freed, as queued kernels may still run while the process exits.
  Programs* programs_;
};

/// The type of a dtype's elements in CUDA C++, such as "float" or "__half".
std::string source_type(DType dtype);

}  // namespace plait::cuda
