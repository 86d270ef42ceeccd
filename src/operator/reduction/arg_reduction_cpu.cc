// The positions of maxima and minima. The first of equals wins, and so does the first NaN.

#include <algorithm>
#include <array>

#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "core/element.h"
#include "operator/reduction/reduction.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/reduction/arg_reduction_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kTile = 1024;
/// Shorter lines are searched side by side, as the columns of a tile.
constexpr std::int64_t kLongLine = 32;

template <class T, bool kIsMax>
class Search {
 public:
  explicit Search(const Buffer& input) : input_(input) {}

  /// In `length` contiguous elements.
  std::int64_t along(std::int64_t start, std::int64_t length) {
    T best = 0;
    std::int64_t position = 0;
    for (std::int64_t done = 0; done < length; done += kTile) {
      const std::int64_t count = std::min(kTile, length - done);
      const T* values = read(start + done, 1, count);
      const T extreme = extreme_of(values, count);
      if (done > 0 && !displaces(extreme, best)) continue;
      best = extreme;
      position = done + find(values, count, best);
    }
    return position;
  }

  /// In `count` lines at once, which start `gap` apart and whose elements are `pitch` apart.
  void across(std::int64_t start, std::int64_t count, std::int64_t gap, std::int64_t length,
              std::int64_t pitch, std::int64_t* HWY_RESTRICT positions) {
    std::copy_n(read(start, gap, count), count, best_.data());
    std::fill_n(positions, count, 0);
    for (std::int64_t at = 1; at < length; ++at) {
      const T* HWY_RESTRICT values = read(start + at * pitch, gap, count);
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) {
        const T value = values[i];
        const T best = best_[i];
        const std::int64_t position = positions[i];
        const bool wins = displaces(value, best);
        best_[i] = wins ? value : best;
        positions[i] = wins ? at : position;
      }
    }
  }

 private:
  using D = hn::ScalableTag<T>;

  static HWY_INLINE bool displaces(T later, T best) {
    const bool holds = kIsMax ? later <= best : later >= best;
    return static_cast<int>(holds) < static_cast<int>(best == best);
  }

  static HWY_INLINE hn::Mask<D> nan_lanes(hn::Vec<D> x) { return hn::Not(hn::Eq(x, x)); }

  const T* read(std::int64_t first, std::int64_t stride, std::int64_t count) {
    const std::byte* from = input_.address + first * itemsize(input_.dtype);
    if (stride == 1 && input_.dtype == dtype_of<T>()) return reinterpret_cast<const T*>(from);
    cpu::tile_loops<T>().load[static_cast<std::size_t>(input_.dtype)](from, stride, loaded_.data(),
                                                                      count);
    return loaded_.data();
  }

  static T extreme_of(const T* values, std::int64_t count) {
    const D d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    auto extremes = hn::Set(d, values[0]);
    auto nans = nan_lanes(extremes);
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      const auto x = hn::LoadU(d, values + i);
      extremes = kIsMax ? hn::Max(extremes, x) : hn::Min(extremes, x);
      nans = hn::Or(nans, nan_lanes(x));
    }
    if (!hn::AllFalse(d, nans)) return std::numeric_limits<T>::quiet_NaN();
    T best = hn::GetLane(kIsMax ? hn::MaxOfLanes(d, extremes) : hn::MinOfLanes(d, extremes));
    for (; i < count; ++i) best = displaces(values[i], best) ? values[i] : best;
    return best;
  }

  /// The first place of `wanted`, or of a NaN. There is one.
  static std::int64_t find(const T* values, std::int64_t count, T wanted) {
    const D d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    std::int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      const auto x = hn::LoadU(d, values + i);
      const auto found = hn::Or(hn::Eq(x, hn::Set(d, wanted)), nan_lanes(x));
      if (!hn::AllFalse(d, found)) return i + hn::FindFirstTrue(d, found);
    }
    while (i + 1 < count && values[i] != wanted && values[i] == values[i]) ++i;
    return i;
  }

  const Buffer& input_;
  alignas(64) std::array<T, kTile> loaded_;
  alignas(64) std::array<T, kTile> best_;
};

template <class T, bool kIsMax>
void find_extremes(const Buffer& input, LineExtents extents, std::int64_t* positions) {
  const std::int64_t length = extents.length;
  if (extents.inner == 1 && length >= kLongLine) {
    cpu::parallel_for(extents.outer, cpu::grain_for(length),
                      [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                        Search<T, kIsMax> search(input);
                        for (std::int64_t line = begin; line < end; ++line)
                          positions[line] = search.along(line * length, length);
                      });
    return;
  }
  const bool has_rows = extents.inner == 1;
  const std::int64_t width = has_rows ? extents.outer : extents.inner;
  const std::int64_t gap = has_rows ? length : 1;
  const std::int64_t most = has_rows ? kTile / 4 : kTile;
  cpu::parallel_for(extents.outer * extents.inner, cpu::grain_for(length),
                    [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                      Search<T, kIsMax> search(input);
                      while (begin < end) {
                        const std::int64_t column = begin % width;
                        const std::int64_t count = std::min({most, width - column, end - begin});
                        search.across((begin - column) * length + column * gap, count, gap, length,
                                      extents.inner, positions + begin);
                        begin += count;
                      }
                    });
}

template <class T>
void find_extremes(const KernelCall& call) {
  const bool is_max = call.attrs<ReductionAttrs>().reducer == Reducer::kArgMax;
  (is_max ? find_extremes<T, true> : find_extremes<T, false>)(call.inputs[0],
                                                              reduction_extents(call),
                                                              call.outputs[0].data<std::int64_t>());
}

}  // namespace

void run_arg_reduction(const KernelCall& call) {
  visit_compute_dtype(compute_dtype(call.inputs[0].dtype),
                      [&]<class T>() HWY_ATTR { find_extremes<T>(call); });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_arg_reduction);

void cpu::arg_reduce_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_arg_reduction)(call);
}

}  // namespace plait
#endif
