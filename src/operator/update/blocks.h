#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backend/cpu/threads.h"
#include "plait/extension/layout.h"

namespace plait::cpu {

/// Several flat arrays cut into blocks, so that threads share the work of all of them evenly
/// however their sizes differ.
class Blocks {
 public:
  static constexpr std::int64_t kLength = 2048;

  struct Block {
    std::int64_t number;  ///< Among all the blocks.
    std::size_t array;
    std::int64_t start;  ///< In its array.
    std::int64_t length;
  };

  void add_array(std::int64_t length) {
    lengths_.push_back(length);
    first_blocks_.push_back(count() + ceil_div(length, kLength));
  }
  [[nodiscard]] std::int64_t count() const { return first_blocks_.back(); }

  /// Calls `body(block)` for every block, on all threads. Each array is divided among them in
  /// order, as most weight gradients are, so that a thread tends to find its share in its own
  /// cache.
  void for_each(FunctionRef<void(const Block&)> body) const {
    const std::int64_t parts =
        std::clamp<std::int64_t>(count() / grain_for(kLength), 1, thread_count());
    parallel_for(parts, 1, [&](std::int64_t part, std::int64_t end_part) {
      for (std::size_t array = 0; array < lengths_.size(); ++array) {
        const std::int64_t first = first_blocks_[array];
        const std::int64_t blocks = first_blocks_[array + 1] - first;
        // The rounding moves on with each array, or small ones would all go to one thread.
        const auto cut = [&](std::int64_t at) { return (blocks * at + first % parts) / parts; };
        for (std::int64_t index = cut(part); index < cut(end_part); ++index) {
          const std::int64_t start = index * kLength;
          body({first + index, array, start, std::min(kLength, lengths_[array] - start)});
        }
      }
    });
  }

 private:
  std::vector<std::int64_t> lengths_;
  std::vector<std::int64_t> first_blocks_ = {0};
};

}  // namespace plait::cpu
