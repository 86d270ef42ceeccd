// Vector helpers for Highway kernels. Include it after <hwy/highway.h>; like that, it is compiled
// once for each target.

#if defined(PLAIT_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_MATH_INL_H
#undef PLAIT_SIMD_MATH_INL_H
#else
#define PLAIT_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <limits>
#include <numbers>
#include <type_traits>

#include "backend/cpu/simd_library-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

template <class D>
inline constexpr bool kIsFloat32 = std::is_same_v<hn::TFromD<D>, float>;

/// Loads `count` elements, at most a vector's, and sets the other lanes to `fill`. It reads
/// nothing past them.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> load_first(D d, const T* from, std::int64_t count, hn::TFromD<D> fill = 0) {
  if (count >= static_cast<std::int64_t>(hn::Lanes(d))) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN T lanes[hn::MaxLanes(D())];
  hn::Store(hn::Set(d, fill), d, lanes);
  for (std::int64_t i = 0; i < std::ssize(lanes); ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return hn::Load(d, lanes);
#else
  const auto wanted = hn::FirstN(d, count);
  return hn::IfThenElse(wanted, hn::MaskedLoad(wanted, d, from), hn::Set(d, fill));
#endif
}

/// Stores the first `count` lanes, or all of them if there are fewer.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE void store_first(hn::Vec<D> value, D d, T* to, std::int64_t count) {
  if (count >= static_cast<std::int64_t>(hn::Lanes(d))) return hn::StoreU(value, d, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN T lanes[hn::MaxLanes(D())];
  hn::Store(value, d, lanes);
  std::memcpy(to, lanes, count * sizeof(T));
#else
  hn::BlendedStore(value, hn::FirstN(d, count), d, to);
#endif
}

/// Horner's rule, with the coefficients from the constant term up.
template <class D, class... Rest>
HWY_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, double lowest, Rest... rest) {
  const auto constant = hn::Set(d, static_cast<hn::TFromD<D>>(lowest));
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return hn::MulAdd(polynomial(d, x, rest...), x, constant);
  }
}

/// Unlike `hn::Max` and `hn::Min`, these return NaN if either operand is NaN.
template <class V>
HWY_INLINE V vector_max(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V vector_min(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

/// The logarithm of the smallest normal float.
inline constexpr float kLowestExponent = -87.33654F;

/// `exp(x - n ln 2)`, for the nearest whole `n`. ln 2 is split so that the first product is exact.
template <class D>
HWY_INLINE hn::Vec<D> exp_of_remainder(D d, hn::Vec<D> x, hn::Vec<D> n) {
  auto r = hn::NegMulAdd(n, hn::Set(d, 0x1.62e4p-1F), x);
  r = hn::NegMulAdd(n, hn::Set(d, 0x1.7f7d1cp-20F), r);
  return polynomial(d, r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040);
}

// The functions below are right for every input, NaN and infinities included, which Highway's own
// are not. In float32 they are within a few units in the last place; float64 uses SLEEF.

/// Results below the smallest normal float are 0: subnormals would slow every later multiply.
template <class D>
HWY_INLINE hn::Vec<D> vector_exp(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    const hn::RebindToSigned<D> di;
    const auto lowest = hn::Set(d, kLowestExponent);
    const auto bounded = hn::Min(hn::Max(x, lowest), hn::Set(d, 89.0F));
    const auto exponent =
        hn::NearestInt(hn::Mul(bounded, hn::Set(d, std::numbers::log2e_v<float>)));
    const auto series = exp_of_remainder(d, bounded, hn::ConvertTo(d, exponent));
    // 2^128 is not a float, so the scale goes on in two halves.
    const auto half = hn::ShiftRight<1>(exponent);
    const auto bias = hn::Set(di, 127);
    const auto first = hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(half, bias)));
    const auto second = hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(hn::Sub(exponent, half), bias)));
    const auto y = hn::IfThenZeroElse(hn::Lt(x, lowest), hn::Mul(hn::Mul(series, first), second));
    return hn::IfThenElse(hn::IsNaN(x), x, y);
  } else {
    return library::exp(d, x);
  }
}

/// The same in half the instructions, for NaN and for numbers up to 88.
template <class D>
HWY_INLINE hn::Vec<D> vector_exp_bounded(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    // The sum rounds to a whole number, and leaves the exponent of 2^n in its lowest bits.
    const auto rounder = hn::Set(d, 0x1.8p23F + 127);
    const auto biased = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), rounder);
    const auto n = hn::Sub(biased, rounder);
    const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), biased));
    return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, kLowestExponent)),
                              hn::Mul(exp_of_remainder(d, x, n), hn::BitCast(d, power)));
  } else {
    return vector_exp(d, x);
  }
}

/// `exp(x) - 1` in float32, given `power`, which is `exp(x)`.
template <class D>
HWY_INLINE hn::Vec<D> less_one(D d, hn::Vec<D> x, hn::Vec<D> power) {
  const auto near_zero = hn::Mul(x, polynomial(d, x, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120,
                                               1.0 / 720, 1.0 / 5040, 1.0 / 40320));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 0.5F)), near_zero,
                        hn::Sub(power, hn::Set(d, 1.0F)));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_expm1(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    return less_one(d, x, vector_exp(d, x));
  } else {
    return library::expm1(d, x);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> vector_log(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    auto y = hn::IfThenElse(hn::IsFinite(x), hn::Log(d, x), x);
    y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), y);
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), y);
  } else {
    return library::log(d, x);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> vector_log1p(D d, hn::Vec<D> x) {
  // The ratio of x to the rounded (1 + x) - 1 undoes the rounding of 1 + x.
  const auto one = hn::Set(d, 1);
  const auto sum = hn::Add(x, one);
  const auto y = hn::Mul(vector_log(d, sum), hn::Div(x, hn::Sub(sum, one)));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, one), hn::Eq(x, hn::Inf(d))), x, y);
}

template <class D>
HWY_INLINE hn::Vec<D> vector_sigmoid(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1);
  const auto decay = vector_exp_bounded(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), decay, one), hn::Add(one, decay));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_tanh(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    const auto exponent = hn::Mul(hn::Abs(x), hn::Set(d, -2.0F));
    const auto t = less_one(d, exponent, vector_exp_bounded(d, exponent));
    return hn::CopySign(hn::Div(t, hn::Add(t, hn::Set(d, 2.0F))), x);
  } else {
    return library::tanh(d, x);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> vector_erf(D d, hn::Vec<D> x) {
  if constexpr (kIsFloat32<D>) {
    // Chebyshev fits: erf(x)/x in x^2 below 1, and log(erfc(x)) in x - 2.5 from 1 to 4.
    const auto one = hn::Set(d, 1.0F);
    const auto magnitude = hn::Abs(x);
    const auto small =
        hn::Mul(x, polynomial(d, hn::Mul(x, x), 1.128379166, -0.3761262667, 0.1128359472,
                              -0.02685421201, 0.005189087424, -0.0008016864292, 7.875875079e-05));
    const auto centred = hn::Sub(hn::Min(magnitude, hn::Set(d, 4.0F)), hn::Set(d, 2.5F));
    const auto large = hn::Sub(
        one, vector_exp_bounded(d, polynomial(d, centred, -7.806815273, -5.352680674, -0.9438937036,
                                              -0.01085854164, 0.002165303549, -0.0004201225236,
                                              7.7291376e-05, -1.331501438e-05, 1.637151451e-06)));
    return hn::IfThenElse(hn::Ge(magnitude, one), hn::CopySign(large, x), small);
  } else {
    return library::erf(d, x);
  }
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
