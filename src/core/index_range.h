#pragma once

#include <cstdint>

namespace plait {

/// The indices from `begin` up to, but without, `end`.
struct IndexRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

}  // namespace plait
