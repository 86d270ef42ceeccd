#include "backend/cpu/tile_loops.h"

#include <algorithm>
#include <cmath>

#include "core/element.h"
#include "core/fail.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tile_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using expr::Primitive;

template <class T>
T floor_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Taken from the exact remainder, since `floor(a / b)` is one too high when the quotient rounds
/// up.
template <class T>
T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T quotient = std::round((a - rest) / b);
  if (rest != 0 && (rest < 0) != (b < 0)) return quotient - 1;
  return quotient == 0 ? std::copysign(T{0}, a / b) : quotient;
}

/// A fused multiply-add gives the same remainder, while whole quotients are exact.
template <bool kWantsRemainder, class D, class V = hn::Vec<D>>
HWY_INLINE V floor_division(D d, V a, V b) {
  using T = hn::TFromD<D>;
  const V zero = hn::Zero(d);
  const V ratio = hn::Div(a, b);
  const auto is_exact =
      hn::Lt(hn::Abs(ratio), hn::Set(d, T{0.125} / std::numeric_limits<T>::epsilon()));
  if (!HWY_NATIVE_FMA || !hn::AllTrue(d, hn::And(is_exact, hn::IsFinite(b))))
    return map_lanes(d, kWantsRemainder ? floor_remainder<T> : floor_quotient<T>, a, b);
  const V guess = hn::Floor(ratio);
  const V rest = hn::NegMulAdd(guess, b, a);
  const auto is_too_high = hn::Lt(hn::Xor(rest, hn::And(b, hn::SignBit(d))), zero);
  const V quotient = hn::IfThenElse(is_too_high, hn::Sub(guess, hn::Set(d, 1)), guess);
  return kWantsRemainder ? hn::CopySign(hn::NegMulAdd(quotient, b, a), b) : quotient;
}

std::int64_t wrap(std::uint64_t value) { return static_cast<std::int64_t>(value); }

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) {
    fail(ErrorKind::kValue, "the integer {} cannot be raised to the negative power {}", base,
         exponent);
  }
  std::uint64_t result = 1;
  for (auto factor = static_cast<std::uint64_t>(base); exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result *= factor;
    factor *= factor;
  }
  return wrap(result);
}

template <Primitive kPrimitive>
HWY_INLINE std::int64_t evaluate_integer(std::int64_t a, std::int64_t b, std::int64_t c) {
  using enum Primitive;
  // Unsigned arithmetic wraps, where signed overflow is undefined.
  const auto ua = static_cast<std::uint64_t>(a);
  const auto ub = static_cast<std::uint64_t>(b);
  switch (kPrimitive) {
    case kAdd:
      return wrap(ua + ub);
    case kSubtract:
      return wrap(ua - ub);
    case kMultiply:
      return wrap(ua * ub);
    case kFloorDivide:
    case kRemainder: {
      if (b == 0) fail(ErrorKind::kZeroDivision, "the integer {} is divided by zero", a);
      if (b == -1) return kPrimitive == kRemainder ? 0 : wrap(-ua);
      const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
      return kPrimitive == kRemainder ? a % b + (rounds_down ? b : 0)
                                      : a / b - (rounds_down ? 1 : 0);
    }
    case kPow:
      return integer_power(a, b);
    case kMaximum:
      return std::max(a, b);
    case kMinimum:
      return std::min(a, b);
    case kNegative:
      return wrap(-ua);
    case kAbs:
      return a < 0 ? wrap(-ua) : a;
    case kEqual:
      return a == b ? 1 : 0;
    case kNotEqual:
      return a != b ? 1 : 0;
    case kLess:
      return a < b ? 1 : 0;
    case kLessEqual:
      return a <= b ? 1 : 0;
    case kSelect:
      return a != 0 ? b : c;
    case kBitAnd:
      return a & b;
    case kBitOr:
      return a | b;
    case kBitXor:
      return a ^ b;
    case kShiftLeft:
      return b > 63 ? 0 : wrap(ua << (ub & 63));
    case kShiftRight:
      return a >> std::min<std::int64_t>(b, 63);
    default:
      return a;  // The roundings.
  }
}

template <Primitive kPrimitive, class D, class V = hn::Vec<D>>
HWY_INLINE V evaluate_vector(D d, V a, V b, V c) {
  using enum Primitive;
  const V one = hn::Set(d, 1);
  switch (kPrimitive) {
    case kAdd:
      return hn::Add(a, b);
    case kSubtract:
      return hn::Sub(a, b);
    case kMultiply:
      return hn::Mul(a, b);
    case kDivide:
      return hn::Div(a, b);
    case kMaximum:
      return vector_max(a, b);
    case kMinimum:
      return vector_min(a, b);
    case kNegative:
      return hn::Neg(a);
    case kAbs:
      return hn::Abs(a);
    case kEqual:
      return hn::IfThenElseZero(hn::Eq(a, b), one);
    case kNotEqual:
      return hn::IfThenZeroElse(hn::Eq(a, b), one);
    case kLess:
      return hn::IfThenElseZero(hn::Lt(a, b), one);
    case kLessEqual:
      return hn::IfThenElseZero(hn::Le(a, b), one);
    case kSelect:
      return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), c, b);
    case kFloor:
      return hn::Floor(a);
    case kCeil:
      return hn::Ceil(a);
    case kTrunc:
      return hn::Trunc(a);
    case kRound:
      return hn::CopySign(hn::Round(a), a);
    case kSqrt:
      return hn::Sqrt(a);
    case kExp:
      return vector_exp(d, a);
    case kExpm1:
      return vector_expm1(d, a);
    case kLog:
      return vector_log(d, a);
    case kLog1p:
      return vector_log1p(d, a);
    case kLog2:
      return library::log2(d, a);
    case kLog10:
      return library::log10(d, a);
    case kSin:
      return library::sin(d, a);
    case kCos:
      return library::cos(d, a);
    case kAtan2:
      return library::atan2(d, a, b);
    case kPow:
      return library::pow(d, a, b);
    case kFloorDivide:
      return floor_division</*kWantsRemainder=*/false>(d, a, b);
    case kRemainder:
      return floor_division</*kWantsRemainder=*/true>(d, a, b);
    case kTanh:
      return vector_tanh(d, a);
    case kSigmoid:
      return vector_sigmoid(d, a);
    case kErf:
      return vector_erf(d, a);
    default:
      return vector_erfc(d, a);
  }
}

/// Whether float64 gives every quotient's floor exactly, and no divisor is 0.
bool are_small_quotients(const std::int64_t* a, const std::int64_t* b, std::int64_t count) {
  constexpr std::uint64_t kHalfRange = 1U << 30;
  std::uint64_t outside = 0;
  for (std::int64_t i = 0; i < count; ++i)
    outside |= ((a[i] + kHalfRange) | (b[i] + kHalfRange)) >> 31 | (b[i] == 0 ? 1 : 0);
  return outside == 0;
}

template <Primitive kPrimitive>
void apply_to_integers(const std::int64_t* a, const std::int64_t* b, const std::int64_t* c,
                       std::int64_t* out, std::int64_t count) {
  if constexpr (kPrimitive == Primitive::kShiftLeft || kPrimitive == Primitive::kShiftRight) {
    std::int64_t bits = 0;
    for (std::int64_t i = 0; i < count; ++i) bits |= b[i];
    if (bits < 0) {
      fail(ErrorKind::kValue, "the count of a shift, {}, is negative",
           *std::min_element(b, b + count));
    }
    // The compiler does not vectorise shifts by 64-bit counts.
    const hn::ScalableTag<std::int64_t> d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    for (; bits < 64 && count >= lanes; count -= lanes, a += lanes, b += lanes, out += lanes) {
      const auto x = hn::LoadU(d, a);
      const auto places = hn::LoadU(d, b);
      hn::StoreU(kPrimitive == Primitive::kShiftLeft ? hn::Shl(x, places) : hn::Shr(x, places), d,
                 out);
    }
  }
  if constexpr (kPrimitive == Primitive::kFloorDivide || kPrimitive == Primitive::kRemainder) {
    if (are_small_quotients(a, b, count)) {
      for (std::int64_t i = 0; i < count; ++i) {
        const auto dividend = static_cast<std::int32_t>(a[i]);
        const auto divisor = static_cast<std::int32_t>(b[i]);
        const auto truncated = static_cast<std::int32_t>(static_cast<double>(dividend) / divisor);
        const int is_inexact = truncated * divisor != dividend ? 1 : 0;
        const std::int32_t quotient = truncated - (is_inexact & ((dividend ^ divisor) >> 31));
        out[i] = kPrimitive == Primitive::kRemainder ? a[i] - quotient * b[i] : quotient;
      }
      return;
    }
  }
  for (std::int64_t i = 0; i < count; ++i) out[i] = evaluate_integer<kPrimitive>(a[i], b[i], c[i]);
}

template <class T, Primitive kPrimitive>
HWY_FLATTEN void apply(const T* a, const T* b, const T* c, T* out, std::int64_t count) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    apply_to_integers<kPrimitive>(a, b, c, out, count);
  } else if constexpr (std::is_integral_v<T>) {
    for (std::int64_t i = 0; i < count; ++i)
      out[i] = static_cast<T>(evaluate_integer<kPrimitive>(a[i], b[i], c[i]));
  } else {
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    const auto at = [&](std::int64_t i, std::int64_t width) HWY_ATTR {
      return evaluate_vector<kPrimitive>(d, load_first(d, a + i, width, 1),
                                         load_first(d, b + i, width, 1),
                                         load_first(d, c + i, width, 1));
    };
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) hn::StoreU(at(i, lanes), d, out + i);
    if (i < count) store_first(at(i, count - i), d, out + i, count - i);
  }
}

// The compiler vectorises the contiguous branches for each target, but badly for these two types.
template <class T, class Stored>
constexpr bool kIsHandVectorized =
    std::is_same_v<T, float> && (std::is_same_v<Stored, Bool> || std::is_same_v<Stored, BFloat16>);

template <class T, class Stored>
void load(const void* from, std::int64_t stride, T* HWY_RESTRICT to, std::int64_t count) {
  const auto* source = static_cast<const Stored*>(from);
  if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (kIsHandVectorized<T, Stored>) {
      const hn::ScalableTag<float> d;
      const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
      for (; i + lanes <= count; i += lanes)
        hn::StoreU(load_widened(d, source + i, lanes), d, to + i);
    }
    for (; i < count; ++i) to[i] = convert<T>(source[i]);
  } else if (stride == 0) {
    const T value = convert<T>(*source);
    for (std::int64_t i = 0; i < count; ++i) to[i] = value;
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<T>(source[i * stride]);
  }
}

template <class T, class Stored>
void gather(const void* from, const std::int64_t* offsets, T* HWY_RESTRICT to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    to[i] = convert<T>(static_cast<const Stored*>(from)[offsets[i]]);
}

template <class T, class Stored>
void store(const T* from, void* to, std::int64_t stride, std::int64_t count) {
  auto* target = static_cast<Stored*>(to);
  if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (kIsHandVectorized<T, Stored>) {
      const hn::ScalableTag<float> d;
      const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
      for (; i + lanes <= count; i += lanes)
        store_narrowed(hn::LoadU(d, from + i), d, target + i, lanes);
    }
    for (; i < count; ++i) target[i] = convert<Stored>(from[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i * stride] = convert<Stored>(from[i]);
  }
}

template <class T>
constexpr bool kIsNarrow = std::is_integral_v<T> && sizeof(T) < sizeof(std::int64_t);

template <class T, Primitive kPrimitive>
constexpr typename cpu::TileLoops<T>::Apply loop_for() {
  constexpr bool kIntegerOnly = kPrimitive >= Primitive::kBitAnd;
  constexpr bool kFloatOnly = kPrimitive >= Primitive::kDivide && !kIntegerOnly;
  constexpr bool kCanFail =
      (kPrimitive >= Primitive::kFloorDivide && kPrimitive <= Primitive::kPow) ||
      kPrimitive >= Primitive::kShiftLeft;
  if constexpr (kPrimitive <= Primitive::kConstant || (kIsNarrow<T> && kCanFail) ||
                (std::is_integral_v<T> ? kFloatOnly : kIntegerOnly)) {
    return nullptr;
  } else {
    return apply<T, kPrimitive>;
  }
}

template <class T, std::size_t... kPrimitives>
void fill(cpu::TileLoops<T>& loops, std::index_sequence<kPrimitives...> /*unused*/) {
  loops.apply = {loop_for<T, static_cast<Primitive>(kPrimitives)>()...};
  for (const DType dtype : kAllDTypes) {
    visit_dtype(dtype, [&]<class Stored>() {
      constexpr bool kIsInteger = std::is_integral_v<Stored> || std::is_same_v<Stored, Bool>;
      if constexpr (!kIsNarrow<T> || (kIsInteger && sizeof(Stored) <= sizeof(T))) {
        loops.load[static_cast<std::size_t>(dtype)] = load<T, Stored>;
        loops.gather[static_cast<std::size_t>(dtype)] = gather<T, Stored>;
        loops.store[static_cast<std::size_t>(dtype)] = store<T, Stored>;
      }
    });
  }
}

}  // namespace

void fill_tile_loops(DType compute, void* loops) {
  cpu::visit_tile_dtype(compute, [&]<class T>() {
    fill(*static_cast<cpu::TileLoops<T>*>(loops),
         std::make_index_sequence<expr::kPrimitiveCount>());
  });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(fill_tile_loops);

template <class T>
const cpu::TileLoops<T>& cpu::tile_loops() {
  static const auto kLoops = [] {
    TileLoops<T> loops;
    HWY_DYNAMIC_DISPATCH(fill_tile_loops)(dtype_of<T>(), &loops);
    return loops;
  }();
  return kLoops;
}

template const cpu::TileLoops<float>& cpu::tile_loops();
template const cpu::TileLoops<double>& cpu::tile_loops();
template const cpu::TileLoops<std::int64_t>& cpu::tile_loops();
template const cpu::TileLoops<std::int32_t>& cpu::tile_loops();
template const cpu::TileLoops<std::uint8_t>& cpu::tile_loops();

}  // namespace plait
#endif
