// Prefetching for the CPU's indexing kernels, whose reads the hardware cannot foresee.

#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/matrix.h"

namespace plait::cpu {

inline constexpr std::int64_t kCacheLineBytes = 64;

/// Prefetches the start of a row of `width` elements.
inline void prefetch_start(AnyPointer row, std::int64_t width) {
  const std::int64_t bytes = std::min(width * itemsize(row.dtype), 8 * kCacheLineBytes);
  for (std::int64_t i = 0; i < bytes; i += kCacheLineBytes) __builtin_prefetch(row.address + i);
}

/// Prefetches a line of `length` elements, if `reads` scattered reads will reach most of it.
/// `address_of(i)` points to its element `i`.
template <class AddressOf>
void prefetch_if_mostly_read(std::int64_t length, std::int64_t reads, const AddressOf& address_of) {
  constexpr std::int64_t kStep = kCacheLineBytes / sizeof(*address_of(0));
  if (length > reads * kStep) return;
  for (std::int64_t i = 0; i < std::min(length, 1024 * kStep); i += kStep)
    __builtin_prefetch(address_of(i), 0, 2);
}

}  // namespace plait::cpu
