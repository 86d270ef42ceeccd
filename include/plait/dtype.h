#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace plait {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

inline constexpr DType bool_ = DType::kBool;
inline constexpr DType uint8 = DType::kUInt8;
inline constexpr DType int8 = DType::kInt8;
inline constexpr DType int16 = DType::kInt16;
inline constexpr DType int32 = DType::kInt32;
inline constexpr DType int64 = DType::kInt64;
inline constexpr DType float16 = DType::kFloat16;
inline constexpr DType bfloat16 = DType::kBFloat16;
inline constexpr DType float32 = DType::kFloat32;
inline constexpr DType float64 = DType::kFloat64;

inline constexpr std::array kAllDTypes = {bool_, uint8,   int8,     int16,   int32,
                                          int64, float16, bfloat16, float32, float64};

/// Bytes in one element.
constexpr std::int64_t itemsize(DType dtype) {
  constexpr std::array<std::int64_t, kAllDTypes.size()> kBytes = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kBytes[static_cast<std::size_t>(dtype)];
}
constexpr bool is_floating(DType dtype) { return dtype >= float16; }
constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
/// True for the integer types; bool is not one.
constexpr bool is_integer(DType dtype) { return dtype != bool_ && !is_floating(dtype); }

/// The dtype of an operation on both. Within a kind it is the smallest that holds both; between
/// kinds it is that of the higher kind (bool, integer, floating).
DType promote_types(DType a, DType b);

std::string to_string(DType dtype);
/// The dtype that `to_string` gives this name. Throws if there is none.
DType parse_dtype(std::string_view name);

struct BFloat16;

/// The dtype that holds the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return bool_;
  else if constexpr (std::is_same_v<T, std::uint8_t>)
    return uint8;
  else if constexpr (std::is_same_v<T, std::int8_t>)
    return int8;
  else if constexpr (std::is_same_v<T, std::int16_t>)
    return int16;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return int32;
  else if constexpr (std::is_same_v<T, std::int64_t>)
    return int64;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return bfloat16;
  else if constexpr (std::is_same_v<T, float>)
    return float32;
  else {
    static_assert(std::is_same_v<T, double>, "no dtype holds this C++ type");
    return float64;
  }
}

}  // namespace plait
