#pragma once

#include "backend/cpu/matrix.h"
#include "plait/extension/buffer.h"

namespace plait::cpu {

/// Copies `source` to `target`, broadcasting and converting. They must not overlap.
void copy(const Buffer& source, const Buffer& target);

/// `memcpy`, on one thread, at a speed that does not depend on the two addresses.
void copy_bytes(const std::byte* from, std::byte* to, std::int64_t count);

/// `to(i, j) = from(j, i)`, on one thread. They have one dtype, and contiguous rows.
void transpose(const AnyMatrix& from, const AnyMatrix& to);

}  // namespace plait::cpu
