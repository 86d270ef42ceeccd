#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "backend/cpu/tile_loops.h"
#include "plait/extension/buffer.h"

namespace plait::cpu {

/// Rows at least this long get tiles of their own, so that operands need no copy.
inline constexpr std::int64_t kLongRow = 64;

/// One array's own walk through a loop nest with short rows. It merges the axes that this array
/// allows, and may then take the rows of a plane as one axis, whose elements are found in a table.
template <class T>
class ShortRows {
 public:
  ShortRows(const Ints& loop_sizes, const Ints& loop_strides) {
    for (std::size_t axis = 0; axis < loop_sizes.size(); ++axis) {
      if (axis == 0 || strides.back() != loop_sizes[axis] * loop_strides[axis]) {
        sizes.push_back(1);
        strides.push_back(0);
      }
      sizes.back() *= loop_sizes[axis];
      strides.back() = loop_strides[axis];
    }
  }

  /// Makes the table, if the rows are still short.
  void join_rows(std::int64_t tile) {
    if (sizes.size() == 1 || sizes.back() >= kLongRow) return;
    // A row that fills a vector or two is quicker to load whole, unless one copy serves for all.
    constexpr std::int64_t kWorthLoadingWhole = 24;
    const std::int64_t stride = strides.back();
    if (sizes.back() >= kWorthLoadingWhole && (stride == 0 || stride == 1) &&
        strides[strides.size() - 2] != 0)
      return;
    width_ = sizes.back();
    sizes.pop_back();
    strides.pop_back();
    row_stride_ = std::exchange(strides.back(), 0);
    sizes.back() *= width_;
    const std::int64_t count = std::min(sizes.back(), tile + width_);
    offsets_.resize(count);
    for (std::int64_t i = 0; i < count; ++i)
      offsets_[i] = i < width_ ? i * stride : offsets_[i - width_] + row_stride_;
  }

  [[nodiscard]] bool has_table() const { return width_ != 0; }

  /// Converts at most a tile of the plane, which has `left` elements from there on.
  void load(const std::byte* plane, DType dtype, std::int64_t left, T* to, std::int64_t count) {
    const auto gather = tile_loops<T>().gather[static_cast<std::size_t>(dtype)];
    const auto [row, column] = std::div(sizes.back() - left, width_);
    if (row_stride_ != 0 || sizes.back() == std::ssize(offsets_))
      return gather(plane + row * row_stride_ * itemsize(dtype), &offsets_[column], to, count);
    if (std::exchange(repeated_plane_, plane) != plane) {
      repeated_.resize(offsets_.size());
      gather(plane, offsets_.data(), repeated_.data(), std::ssize(offsets_));
    }
    std::copy_n(&repeated_[column], count, to);
  }

  Ints sizes;
  Ints strides;

 private:
  std::int64_t width_ = 0;
  std::int64_t row_stride_ = 0;
  std::vector<std::int64_t> offsets_;
  /// A row that is broadcast, several times over.
  std::vector<T> repeated_;
  const std::byte* repeated_plane_ = nullptr;
};

}  // namespace plait::cpu
