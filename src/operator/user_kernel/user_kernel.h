#pragma once

#include <memory>

#include "backend/cuda_backend.h"
#include "operator/user_kernel/parameter.h"
#include "plait/extension/kernel.h"

/// The operator behind `cuda::Kernel`. It has no outputs. Its inputs are a dense row-major tensor,
/// or none, for each pointer parameter, and it mutates those that are written.
namespace plait {

namespace cuda {
struct UserProgram {
  /// Its first name is the kernel's.
  Source source;
  /// The same for equal programs.
  std::string key;
  std::vector<KernelParameter> parameters;
};
}  // namespace cuda

struct UserKernelAttrs {
  std::shared_ptr<const cuda::UserProgram> program;
  /// For the parameters that are not pointers.
  std::vector<cuda::PackedNumber> numbers;
  cuda::LaunchSizes sizes;

  bool operator==(const UserKernelAttrs&) const = default;
};

namespace cpu {
/// It throws. The GPU's kernel is registered as its counterpart.
void user_kernel(const KernelCall& call);
}  // namespace cpu

}  // namespace plait
