#pragma once

#include <deque>

#include "backend/cpu/threads.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {

/// A call on dense 16-bit operands, as one on float32 copies of them. It has one result, and writes
/// no input.
class WidenedCall {
 public:
  /// Only the first `input_count` inputs are copied and kept.
  WidenedCall(const KernelCall& narrow, std::size_t input_count);

  [[nodiscard]] const KernelCall& call() const { return wide_; }
  /// Rounds the result into the original's.
  void finish() const;

  /// The call that the constructor would make, with addresses that must not be used.
  static KernelCall describe(const KernelCall& narrow);
  /// What the copies take from the pool.
  static std::int64_t bytes_for(const KernelCall& narrow);

 private:
  const KernelCall& narrow_;
  KernelCall wide_;
  std::deque<Scratch> memory_;
};

}  // namespace plait::cpu
