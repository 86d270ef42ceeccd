#pragma once

#include <cstdint>

#include "engine/memory_pool.h"
#include "plait/extension/parallel.h"

/// The one thread budget that Plait's kernels, oneDNN and OpenBLAS share through OpenMP.
namespace plait::cpu {

struct ThreadShare {
  int threads = 1;
  /// The CPU devices that divide the budget.
  int devices = 1;
};
/// Counts `cpu:index` as in use, and returns its share. It depends on program order alone.
ThreadShare claim_threads(int index);

/// Gives the kernel that runs on this thread its threads and its scratch memory.
class KernelScope {
 public:
  KernelScope(int threads, engine::MemoryPool& pool);
  ~KernelScope();
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;

 private:
  int previous_threads_;
  int threads_;
};

/// Uninitialised memory from the device's pool, for a scope within a kernel. It is aligned to 64
/// bytes, and may also be made inside `parallel_for`.
class Scratch {
 public:
  explicit Scratch(std::int64_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(block_.data);
  }

 private:
  engine::MemoryPool& pool_;
  engine::Block block_;
};

}  // namespace plait::cpu
