#include "io/stored_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/fail.h"

namespace plait::io {
namespace {

/// From the end, so that no element is overwritten before it has been read.
template <class Stored>
void convert_in_place(std::byte* elements, std::int64_t count, const auto& convert) {
  for (std::int64_t i = count - 1; i >= 0; --i) {
    Stored stored;
    std::memcpy(&stored, elements + i * sizeof stored, sizeof stored);
    const auto value = convert(stored);
    std::memcpy(elements + i * sizeof value, &value, sizeof value);
  }
}

template <class Unsigned>
void widen_unsigned(std::byte* elements, std::int64_t count) {
  convert_in_place<Unsigned>(elements, count, [](Unsigned value) {
    if (!std::in_range<std::int64_t>(value))
      fail(ErrorKind::kValue, "it holds {}, which int64 cannot", value);
    return static_cast<std::int64_t>(value);
  });
}

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// The value of a sign, an exponent and a fraction, if those bits are no special code.
float finite_value(int bits, int fraction_bits, int bias) {
  const int exponent = (bits & 0x7f) >> fraction_bits;
  const int digits = (bits & ((1 << fraction_bits) - 1)) | (exponent > 0 ? 1 << fraction_bits : 0);
  const float size =
      std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - fraction_bits);
  return bits < 0x80 ? size : -size;
}

float e4m3(int bits) { return (bits & 0x7f) == 0x7f ? kNan : finite_value(bits, 3, 7); }
float e5m2(int bits) {
  if ((bits & 0x7f) > 0x7c) return kNan;
  const float value = finite_value(bits, 2, 15);
  return (bits & 0x7f) == 0x7c ? value * std::numeric_limits<float>::infinity() : value;
}
float e4m3_fnuz(int bits) { return bits == 0x80 ? kNan : finite_value(bits, 3, 8); }
float e5m2_fnuz(int bits) { return bits == 0x80 ? kNan : finite_value(bits, 2, 16); }
float e8m0(int bits) { return bits == 0xff ? kNan : std::ldexp(1.0F, bits - 127); }

template <float (*kDecode)(int)>
void widen_float8(std::byte* elements, std::int64_t count) {
  std::array<float, 256> values = {};
  for (int bits = 0; bits < std::ssize(values); ++bits) values[bits] = kDecode(bits);
  convert_in_place<std::uint8_t>(elements, count, [&](std::uint8_t bits) { return values[bits]; });
}

/// Plait's own come first, in the order of `kAllDTypes`.
constexpr auto kStoredTypes = std::to_array<StoredType>({
    {"BOOL", 1, bool_},
    {"U8", 1, uint8},
    {"I8", 1, int8},
    {"I16", 2, int16},
    {"I32", 4, int32},
    {"I64", 8, int64},
    {"F16", 2, float16},
    {"BF16", 2, bfloat16},
    {"F32", 4, float32},
    {"F64", 8, float64},
    {"U16", 2, int64, widen_unsigned<std::uint16_t>},
    {"U32", 4, int64, widen_unsigned<std::uint32_t>},
    {"U64", 8, int64, widen_unsigned<std::uint64_t>},
    {"F8_E4M3", 1, float32, widen_float8<e4m3>},
    {"F8_E5M2", 1, float32, widen_float8<e5m2>},
    {"F8_E4M3FNUZ", 1, float32, widen_float8<e4m3_fnuz>},
    {"F8_E5M2FNUZ", 1, float32, widen_float8<e5m2_fnuz>},
    {"F8_E8M0", 1, float32, widen_float8<e8m0>},
});

}  // namespace

const StoredType* stored_type_named(std::string_view code) {
  const auto* found = std::ranges::find(kStoredTypes, code, &StoredType::code);
  return found != kStoredTypes.end() ? found : nullptr;
}

const StoredType& stored_type_of(DType dtype) {
  return kStoredTypes.at(static_cast<std::size_t>(dtype));
}

}  // namespace plait::io
