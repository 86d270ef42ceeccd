#include "backend/cpu/fold_loops.h"

#include <limits>

#include "core/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/fold_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::Fold;

template <class T>
constexpr T neutral_for(Fold fold) {
  using Limits = std::numeric_limits<T>;
  if (fold == Fold::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (fold == Fold::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return fold == Fold::kProduct ? 1 : 0;
}

/// The fold that joins two totals.
constexpr Fold fold_for_totals(Fold fold) {
  return fold == Fold::kSumOfSquares ? Fold::kSum : fold;
}

template <Fold kFold, class V>
HWY_INLINE V fold_step(V total, V x) {
  if constexpr (std::is_integral_v<V>) {
    // Unsigned arithmetic wraps, where signed overflow is undefined.
    const auto a = static_cast<std::uint64_t>(static_cast<std::make_unsigned_t<V>>(total));
    if constexpr (kFold == Fold::kSum) return static_cast<V>(a + x);
    if constexpr (kFold == Fold::kProduct) return static_cast<V>(a * x);
    return kFold == Fold::kMax ? std::max(total, x) : std::min(total, x);
  } else {
    if constexpr (kFold == Fold::kSum) return hn::Add(total, x);
    if constexpr (kFold == Fold::kSumOfSquares) return hn::MulAdd(x, x, total);
    if constexpr (kFold == Fold::kProduct) return hn::Mul(total, x);
    return kFold == Fold::kMax ? vector_max(total, x) : vector_min(total, x);
  }
}

/// Joins the lanes, by halves, into the first.
template <Fold kFold, class D>
HWY_INLINE hn::TFromD<D> join_lanes(D /*d*/, hn::Vec<D> totals) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(totals);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return join_lanes<kFold>(
        half, fold_step<kFold>(hn::LowerHalf(half, totals), hn::UpperHalf(half, totals)));
#endif
  }
}

/// Narrow integers are folded in a narrow type, of which a vector holds more.
template <Fold kFold, class Stored>
HWY_INLINE std::int64_t fold_integers(const Stored* x, std::int64_t count, std::int64_t total) {
  using Element = std::conditional_t<std::is_same_v<Stored, Bool>, std::uint8_t, Stored>;
  if constexpr (kFold >= Fold::kMax) {
    auto best = neutral_for<Element>(kFold);
    for (std::int64_t i = 0; i < count; ++i) best = fold_step<kFold>(best, convert<Element>(x[i]));
    return count == 0 ? total : fold_step<kFold, std::int64_t>(total, best);
  } else if constexpr (kFold == Fold::kSum && sizeof(Stored) == 1) {
    constexpr std::int64_t kMostWithoutOverflow = 1 << 20;
    for (std::int64_t i = 0; i < count;) {
      std::int32_t sum = 0;
      for (const std::int64_t end = std::min(count, i + kMostWithoutOverflow); i < end; ++i)
        sum += convert<Element>(x[i]);
      total = fold_step<kFold, std::int64_t>(total, sum);
    }
    return total;
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      total = fold_step<kFold>(total, convert<std::int64_t>(x[i]));
    return total;
  }
}

/// Folds whole groups of four vectors into `totals`, and returns the number of elements taken. That
/// is 0 if they may hold a NaN, which their sum shows at less cost than a test of each.
template <Fold kFold, class D, class Stored>
HWY_INLINE std::int64_t fold_extremes_of_numbers(D d, const Stored* x, std::int64_t count,
                                                 hn::Vec<D>& totals) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto pick = [](auto a, auto b)
                        HWY_ATTR { return kFold == Fold::kMax ? hn::Max(a, b) : hn::Min(a, b); };
  auto best = totals;
  auto sum = hn::Zero(d);
  std::int64_t done = 0;
  for (; done + 4 * lanes <= count; done += 4 * lanes) {
    const auto a = load_widened(d, x + done, lanes);
    const auto b = load_widened(d, x + done + lanes, lanes);
    const auto c = load_widened(d, x + done + 2 * lanes, lanes);
    const auto e = load_widened(d, x + done + 3 * lanes, lanes);
    best = pick(best, pick(pick(a, b), pick(c, e)));
    sum = hn::Add(sum, hn::Add(hn::Add(a, b), hn::Add(c, e)));
  }
  if (!hn::AllFalse(d, hn::IsNaN(sum))) return 0;
  totals = best;
  return done;
}

template <class T, Fold kFold, class Stored>
T fold_run(const void* from, std::int64_t count, T total) {
  const auto* x = static_cast<const Stored*>(from);
  if constexpr (std::is_integral_v<T>) {
    return fold_integers<kFold>(x, count, total);
  } else {
    constexpr Fold kJoin = fold_for_totals(kFold);
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    const auto neutral = hn::Set(d, neutral_for<T>(kFold));
    auto a = hn::IfThenElse(hn::FirstN(d, 1), hn::Set(d, total), neutral);
    auto b = neutral;
    auto c = neutral;
    auto e = neutral;
    if constexpr (kFold >= Fold::kMax) {
      const std::int64_t done = fold_extremes_of_numbers<kFold>(d, x, count, b);
      x += done;
      count -= done;
    }
    for (; count >= 4 * lanes; count -= 4 * lanes, x += 4 * lanes) {
      a = fold_step<kFold>(a, load_widened(d, x, lanes));
      b = fold_step<kFold>(b, load_widened(d, x + lanes, lanes));
      c = fold_step<kFold>(c, load_widened(d, x + 2 * lanes, lanes));
      e = fold_step<kFold>(e, load_widened(d, x + 3 * lanes, lanes));
    }
    for (; count > 0; count -= lanes, x += lanes) {
      const auto is_inside = hn::FirstN(d, std::min(count, lanes));
      a = fold_step<kFold>(a, hn::IfThenElse(is_inside, load_widened(d, x, count), neutral));
    }
    return join_lanes<kJoin>(d, fold_step<kJoin>(fold_step<kJoin>(a, b), fold_step<kJoin>(c, e)));
  }
}

template <class T, Fold kFold, int kRows, class Stored>
HWY_INLINE void fold_band(const Stored* x, std::int64_t stride, T* totals, std::int64_t count) {
  if constexpr (std::is_integral_v<T>) {
    for (std::int64_t i = 0; i < count; ++i)
      totals[i] = fold_step<kFold>(totals[i], convert<T>(x[i]));
  } else {
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    const auto step = [&](std::int64_t i, std::int64_t width) HWY_ATTR {
      auto total = load_first(d, totals + i, width);
      for (int row = 0; row < kRows; ++row)
        total = fold_step<kFold>(total, load_widened(d, x + row * stride + i, width));
      store_first(total, d, totals + i, width);
    };
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) step(i, lanes);
    if (i < count) step(i, count - i);
  }
}

template <class T, Fold kFold, class Stored>
HWY_FLATTEN void fold_rows(const void* from, std::int64_t stride, std::int64_t rows, T* totals,
                           std::int64_t count) {
  const auto* x = static_cast<const Stored*>(from);
  if constexpr (std::is_floating_point_v<T> && !std::is_integral_v<Stored>) {
    for (; rows >= 4; rows -= 4, x += 4 * stride) fold_band<T, kFold, 4>(x, stride, totals, count);
  }
  for (; rows > 0; --rows, x += stride) fold_band<T, kFold, 1>(x, stride, totals, count);
}

template <class T, class Stored>
constexpr bool is_offered(Fold fold) {
  constexpr bool kIsInteger = std::is_integral_v<Stored> || std::is_same_v<Stored, Bool>;
  if (std::is_integral_v<T>) return kIsInteger && fold != Fold::kSumOfSquares;
  if (kIsInteger) return std::is_same_v<T, double> && fold == Fold::kSum;
  if (fold < Fold::kMax) return std::is_same_v<T, double>;
  return std::is_same_v<T, double> == std::is_same_v<Stored, double>;
}

template <class T, Fold kFold = Fold::kSum>
void find_loops(Fold fold, DType stored, cpu::FoldLoops<T>& loops) {
  if constexpr (kFold != Fold::kMin) {
    constexpr auto kNext = static_cast<Fold>(static_cast<int>(kFold) + 1);
    if (fold != kFold) return find_loops<T, kNext>(fold, stored, loops);
  }
  visit_dtype(stored, [&]<class Stored>() {
    if constexpr (is_offered<T, Stored>(kFold)) {
      loops = {neutral_for<T>(kFold), fold_run<T, kFold, Stored>, fold_rows<T, kFold, Stored>};
    } else {
      throw_no_kernel(stored);
    }
  });
}

}  // namespace

void find_fold_loops(Fold fold, DType stored, DType total, void* loops) {
  visit_compute_dtype(total, [&]<class T>() {
    find_loops<T>(fold, stored, *static_cast<cpu::FoldLoops<T>*>(loops));
  });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(find_fold_loops);

template <class T>
cpu::FoldLoops<T> cpu::fold_loops(Fold fold, DType stored) {
  FoldLoops<T> loops = {};
  HWY_DYNAMIC_DISPATCH(find_fold_loops)(fold, stored, dtype_of<T>(), &loops);
  return loops;
}

template cpu::FoldLoops<float> cpu::fold_loops(Fold, DType);
template cpu::FoldLoops<double> cpu::fold_loops(Fold, DType);
template cpu::FoldLoops<std::int64_t> cpu::fold_loops(Fold, DType);

}  // namespace plait
#endif
