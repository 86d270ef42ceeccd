#pragma once

#include <cstdint>

#include "plait/extension/buffer.h"

namespace plait {

/// A dense array as a row-major one of three axes, whose lines run along the middle one.
struct LineExtents {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// For the lines along `axis`. The array is dense in any order, and is not empty.
inline LineExtents extents_along(const Buffer& array, int axis) {
  const std::int64_t length = array.size(axis);
  const std::int64_t inner = length > 1 ? array.stride(axis) : array.numel();
  return {.outer = array.numel() / length / inner, .length = length, .inner = inner};
}

}  // namespace plait
