// The moments of contiguous elements. Like <hwy/highway.h>, it is compiled once for each target.

#if defined(PLAIT_ROW_MOMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_ROW_MOMENTS_INL_H
#undef PLAIT_ROW_MOMENTS_INL_H
#else
#define PLAIT_ROW_MOMENTS_INL_H
#endif

#include "backend/cpu/simd_rows-inl.h"
#include "operator/normalization/moments.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

/// Normalises a row as `(x - mean) * scale + shift`.
template <class T>
struct RowMap {
  RowMap(const Moments<T>& moments, double eps)
      : mean(moments.mean),
        scale(static_cast<T>(moments.inverse_deviation(eps))),
        shift(-moments.remainder * scale) {}

  /// Lanes past the end are finite wherever the others are.
  template <class At>
  HWY_INLINE Vector<T> load(At at, Values<T> x) const {
    return hn::MulAdd(hn::Sub(at.load(x, mean), splat(mean)), splat(scale), splat(shift));
  }

  T mean;
  T scale;
  T shift;
};

template <class T>
HWY_INLINE Moments<T> measure_row(Values<T> x, std::int64_t width) {
  const double sum = sum_terms<T>(width, [&](auto at) HWY_ATTR { return at.load(x); });
  const auto origin = static_cast<T>(sum / static_cast<double>(width));
  const SumPair sums = sum_pair<T>(width, [&](auto at, auto& first, auto& second) HWY_ATTR {
    const auto shifted = hn::Sub(at.load(x, origin), splat(origin));
    first = hn::Add(first, shifted);
    second = hn::MulAdd(shifted, shifted, second);
  });
  return Moments<T>::from_sums(origin, sums.first, sums.second, width);
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
