#pragma once

#include <cstdint>
#include <optional>

#include "plait/shape.h"

/// Arithmetic on sizes and strides, all in elements.
namespace plait {

/// A dense memory layout: the axes from outermost to innermost. Empty means row-major.
using AxisOrder = Ints;

/// Where a tensor's elements lie in its storage.
struct Geometry {
  Shape shape;
  Ints strides;
  std::int64_t offset = 0;  ///< In elements.
};

inline AxisOrder row_major() { return {}; }
/// The layout of a batch of images, or of volumes, with each pixel's channels side by side.
AxisOrder channels_last(int ndim = 4);

/// The non-negative number of `axis`. Throws if it is out of range.
int resolve_axis(std::int64_t axis, int ndim);
Ints inverse_permutation(const Ints& permutation);

Ints dense_strides(const Ints& sizes, const AxisOrder& order = {});
/// True if the elements lie in `order` with no gaps. Axes of length 1 may have any stride.
bool is_dense(const Ints& sizes, const Ints& strides, const AxisOrder& order = {});
/// The order that the strides are closest to, with every axis listed. Axes of length 1 and
/// broadcast axes stay in their row-major places.
AxisOrder memory_order(const Ints& sizes, const Ints& strides);

/// The strides that show the same elements with `new_sizes`, if there are any.
std::optional<Ints> reshaped_strides(const Ints& sizes, const Ints& strides, const Ints& new_sizes);
/// The strides with which an array reads as one of `target_ndim` axes that it broadcasts to.
Ints broadcast_strides(const Ints& sizes, const Ints& strides, std::size_t target_ndim);

/// The lowest and one past the highest offset of an array's elements from its first.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};
Extent extent_of(const Ints& sizes, const Ints& strides);
/// False if it is certain that no two elements share an address.
bool may_overlap_itself(const Ints& sizes, const Ints& strides);

inline std::int64_t product(const Ints& sizes) {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) count *= size;
  return count;
}

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace plait
