#pragma once

/// Rounds float32 to a 16-bit format, up or down with the probabilities that keep its expected
/// value. Updates below half a unit in the last place then add up, where rounding to nearest would
/// drop every one.
///
/// The noise is a hash of a key and an element's index, so it has no state and leaves the random
/// number generator alone. The host and CUDA kernels both compile this, so it includes no standard
/// header. It has no branches, so that the host's loops vectorise.
namespace plait::stochastic {

inline unsigned bits_of(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return __builtin_bit_cast(unsigned, value);
#endif
}

inline float from_bits(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

inline unsigned mask_of(bool condition) { return 0U - static_cast<unsigned>(condition); }

/// A bijection in which every input bit affects the high output bits. The multipliers are those of
/// MurmurHash3's finaliser.
inline unsigned scrambled(unsigned word) {
  word = (word ^ word >> 16) * 0x85ebca6bU;
  word = (word ^ word >> 13) * 0xc2b2ae35U;
  return word ^ word >> 16;
}

/// The key for one rounding of an array. `step` must change between roundings of the same array.
/// Arrays that are computed from one another need different `stream`s, or their errors correlate.
inline unsigned key_of(unsigned long step, unsigned long stream = 0) {
  return scrambled(static_cast<unsigned>(step) +
                   scrambled(static_cast<unsigned>(stream) + 0x9e3779b9U));
}

inline unsigned noise_at(unsigned key, unsigned long index) {
  return scrambled(key + static_cast<unsigned>(index));
}

/// A float32 that converts to `Half` exactly, where `Half` is either device's `Float16` if
/// `kIsFloat16`, and else its `BFloat16`. NaN and values beyond the largest finite `Half` are
/// returned as they are, so noise alone never causes an overflow.
template <bool kIsFloat16>
inline float rounded(float value, unsigned noise) {
  constexpr int kDroppedBits = kIsFloat16 ? 13 : 16;
  constexpr unsigned kLargest = kIsFloat16 ? 0x477fe000U : 0x7f7f0000U;
  constexpr unsigned kLeastNormalFloat16 = 0x38800000U;
  const unsigned word = bits_of(value);
  const unsigned magnitude = word & 0x7fffffffU;
  const auto truncated = [noise](unsigned bits) {
    return (bits + (noise >> (32 - kDroppedBits))) >> kDroppedBits << kDroppedBits;
  };
  unsigned result = truncated(magnitude);
  if constexpr (kIsFloat16) {
    // Subnormal numbers are spaced as the lowest normal ones, so they are rounded among those.
    const float lift = from_bits(kLeastNormalFloat16 & mask_of(magnitude < kLeastNormalFloat16));
    result = bits_of(from_bits(truncated(bits_of(from_bits(magnitude) + lift))) - lift);
  }
  const unsigned in_range = mask_of(magnitude < kLargest);
  return from_bits((word & 0x80000000U) | (result & in_range) | (magnitude & ~in_range));
}

}  // namespace plait::stochastic
