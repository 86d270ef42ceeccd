#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::cpu {

/// Hands out pieces of a block of memory, each aligned to 64 bytes. Without a block it only counts,
/// so the same code can say how much memory it will need.
class Carver {
 public:
  explicit Carver(std::byte* block = nullptr) : block_(block) {}

  template <class T = std::byte>
  T* take(std::int64_t count) {
    std::byte* piece = block_ != nullptr ? block_ + used_ : nullptr;
    used_ += (count * static_cast<std::int64_t>(sizeof(T)) + 63) / 64 * 64;
    return reinterpret_cast<T*>(piece);
  }
  [[nodiscard]] std::int64_t used() const { return used_; }

 private:
  std::byte* block_;
  std::int64_t used_ = 0;
};

}  // namespace plait::cpu
