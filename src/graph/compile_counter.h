#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "plait/function_ref.h"

namespace plait::graph {

/// Counts a function's calls and compilations. Any thread may use it.
class CompileCounter {
 public:
  void count_call() { calls_.fetch_add(1, std::memory_order_relaxed); }

  /// Returns a warning the first time that many compilations have come with few calls between them,
  /// and otherwise nothing.
  std::string count_compilation(FunctionRef<std::string()> cause) {
    constexpr std::int64_t kCompilationsBeforeWarning = 16;
    constexpr std::int64_t kCallsWorthACompilation = 10;
    const std::int64_t count = ++compilations_;
    if (count < kCompilationsBeforeWarning || calls_ >= kCallsWorthACompilation * count ||
        has_warned_.exchange(true)) {
      return {};
    }
    return "has been compiled " + std::to_string(count) + " times in " + std::to_string(calls_) +
           " calls; the last time, " + cause();
  }

  [[nodiscard]] std::int64_t compilations() const { return compilations_; }

 private:
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> compilations_ = 0;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace plait::graph
