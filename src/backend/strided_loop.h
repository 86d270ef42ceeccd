#pragma once

#include <span>

#include "plait/extension/buffer.h"

namespace plait {

/// The simplest loop nest over several arrays at once. It follows the first array's memory order,
/// and merges neighbouring axes wherever every array allows.
struct StridedLoop {
  /// Each array broadcasts to the first one's sizes.
  explicit StridedLoop(std::span<const Buffer* const> arrays);

  /// Outermost first. There is at least one.
  Ints sizes;
  /// For each array, its stride in each loop.
  SmallVector<Ints, 4> strides;
};

/// Counts through a loop nest in row-major order, and keeps one array's offset.
class Odometer {
 public:
  /// Starts at the `position`th element. No size may be zero, and both lists must outlive it.
  Odometer(const Ints& sizes, const Ints& strides, std::int64_t position = 0);

  [[nodiscard]] std::int64_t offset() const { return offset_; }
  /// The number of elements from here to the end of the innermost loop.
  [[nodiscard]] std::int64_t left_in_row() const { return sizes_->back() - counters_.back(); }

  void move_to(std::int64_t position) { *this = {*sizes_, *strides_, position}; }

  /// Moves on by `count` elements, at most `left_in_row()`.
  void advance(std::int64_t count = 1) {
    for (std::size_t axis = counters_.size(); axis-- > 0; count = 1) {
      counters_[axis] += count;
      offset_ += count * (*strides_)[axis];
      if (counters_[axis] < (*sizes_)[axis]) return;
      offset_ -= counters_[axis] * (*strides_)[axis];
      counters_[axis] = 0;
    }
  }

 private:
  const Ints* sizes_;
  const Ints* strides_;
  Ints counters_;
  std::int64_t offset_ = 0;
};

}  // namespace plait
