#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <string>

#include "plait/dtype.h"

namespace plait {

/// A bool, an integer or a floating-point number on the host. Beside a tensor of its own kind it
/// takes the tensor's dtype.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::integral T>
  constexpr Scalar(T value)
      : dtype_(std::same_as<T, bool> ? bool_ : int64), integer_(static_cast<std::int64_t>(value)) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : dtype_(float32), real_(static_cast<double>(value)) {}

  /// The dtype of a tensor made from it alone: bool, int64 or float32.
  [[nodiscard]] constexpr DType default_dtype() const { return dtype_; }

  /// The value, converted by `static_cast`.
  template <class T>
  [[nodiscard]] constexpr T as() const {
    return is_floating(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

  /// True if both are of one kind and have the same bits, so NaN equals itself and 0.0 is not -0.0.
  friend constexpr bool operator==(Scalar a, Scalar b) {
    return a.dtype_ == b.dtype_ && a.integer_ == b.integer_ &&
           std::bit_cast<std::uint64_t>(a.real_) == std::bit_cast<std::uint64_t>(b.real_);
  }

 private:
  DType dtype_ = int64;
  std::int64_t integer_ = 0;
  double real_ = 0;
};

std::string to_string(Scalar scalar);

}  // namespace plait
