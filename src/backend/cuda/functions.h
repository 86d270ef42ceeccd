#pragma once

#include <future>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/cuda/driver.h"
#include "backend/cuda_backend.h"
#include "plait/function_ref.h"

namespace plait::cuda {

/// A kernel that is loaded on a GPU.
struct Function {
  CUfunction handle = nullptr;
  std::string name;
  std::vector<std::size_t> parameter_sizes;
  /// The dynamic shared memory that it has been allowed so far.
  std::int64_t shared_bytes = 0;
};

/// One GPU's kernels, compiled at first use. Only the thread that holds its compute stream uses it.
class Functions {
 public:
  explicit Functions(int capability) : capability_(capability) {}

  /// The first kernel of the source that `key` stands for.
  Function& get(const std::string& key, FunctionRef<Source()> source);
  /// Starts compiling it on another thread, unless it is loaded. Returns whether it is.
  bool prepare(const std::string& key, FunctionRef<Source()> source);

 private:
  int capability_;
  std::unordered_map<std::string, Function> loaded_;
  std::unordered_map<std::string, std::future<Binary>> compiling_;
};

}  // namespace plait::cuda
