#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "plait/dtype.h"
#include "plait/scalar.h"

/// The C++ type behind each dtype, and conversions between them that are defined for every value.
namespace plait {

/// IEEE binary16. Conversion to it rounds to nearest, ties to even.
struct Float16 {
  std::uint16_t bits;

  static Float16 from(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 leaves a subnormal half in the low bits, rounded by the hardware.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1)) >> 13;
    std::uint32_t half = blend(magnitude < 0x38800000U, subnormal, normal);
    half = blend(magnitude < 0x47800000U, half, blend(magnitude > 0x7f800000U, 0x7e00U, 0x7c00U));
    return {static_cast<std::uint16_t>(half | ((word >> 16) & 0x8000U))};
  }
  [[nodiscard]] float widen() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t normal =
        (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(bits & 0x3ff) * 0x1p-24F);
    return std::bit_cast<float>(blend(magnitude < 0x400U, subnormal, normal) |
                                ((bits & 0x8000U) << 16));
  }

 private:
  /// With `?:`, GCC moves the float arithmetic under a branch and cannot vectorise the loop.
  static std::uint32_t blend(bool first, std::uint32_t a, std::uint32_t b) {
    const std::uint32_t mask = -static_cast<std::uint32_t>(first);
    return (a & mask) | (b & ~mask);
  }
};

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    return {
        static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16) & 1)) >> 16)};
  }
  [[nodiscard]] float widen() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// A bool in memory. Foreign buffers may hold any non-zero byte for true, which `bool` may not.
struct Bool {
  std::uint8_t byte;

  [[nodiscard]] bool widen() const { return byte != 0; }
};

/// Integers wrap. Floats truncate and saturate at int64's range before wrapping; NaN becomes 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(value.widen());
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (value >= From{0x1p63}) return static_cast<To>(Limits::max());
    if (value < From{-0x1p63}) return static_cast<To>(Limits::min());
    return value == value ? static_cast<To>(static_cast<std::int64_t>(value)) : To{0};
  } else {
    return static_cast<To>(value);
  }
}

template <class To>
To convert(Scalar value) {
  return is_floating(value.default_dtype()) ? convert<To>(value.as<double>())
                                            : convert<To>(value.as<std::int64_t>());
}

/// Calls `body.template operator()<T>()` with the type that stores `dtype`.
template <class Body>
decltype(auto) visit_dtype(DType dtype, Body&& body) {
  switch (dtype) {
    case bool_:
      return body.template operator()<Bool>();
    case uint8:
      return body.template operator()<std::uint8_t>();
    case int8:
      return body.template operator()<std::int8_t>();
    case int16:
      return body.template operator()<std::int16_t>();
    case int32:
      return body.template operator()<std::int32_t>();
    case int64:
      return body.template operator()<std::int64_t>();
    case float16:
      return body.template operator()<Float16>();
    case bfloat16:
      return body.template operator()<BFloat16>();
    case float32:
      return body.template operator()<float>();
    case float64:
      break;
  }
  return body.template operator()<double>();
}

[[noreturn]] void throw_no_kernel(DType dtype);

/// As `visit_dtype`, for kernels written for float and double alone.
template <class Body>
decltype(auto) visit_float(DType dtype, Body&& body) {
  if (dtype == float32) return body.template operator()<float>();
  if (dtype != float64) throw_no_kernel(dtype);
  return body.template operator()<double>();
}

}  // namespace plait
