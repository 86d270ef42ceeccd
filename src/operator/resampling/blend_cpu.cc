#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/threads.h"
#include "core/element.h"
#include "operator/resampling/blend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/resampling/blend_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

template <class T>
HWY_FLATTEN void blend_rows(const KernelCall& call, const BlendExtents& extents, std::int64_t begin,
                            std::int64_t end) {
  const auto* starts = call.inputs[1].data<const std::int64_t>();
  const std::int64_t* places = starts + extents.result + 1;
  const std::int64_t source_size = extents.source * extents.inner;
  const T* source = call.inputs[0].data<const T>() + begin / extents.result * source_size;
  const T* shares = call.inputs[2].data<const T>();
  T* results = call.outputs[0].data<T>();
  const std::int64_t inner = extents.inner;
  std::int64_t place = begin % extents.result;
  for (std::int64_t row = begin; row < end; ++row) {
    const std::int64_t first = starts[place];
    const std::int64_t last = starts[place + 1];
    T* result = results + row * inner;
    // With their number known, the taps stay in registers along the row.
    const auto blend_few = [&]<std::size_t... kTaps>(std::index_sequence<kTaps...>) HWY_ATTR {
      const std::array lines = {source + places[first + kTaps] * inner...};
      const std::array weights = {splat(shares[first + kTaps])...};
      for_each_vector<T>(0, inner, [&](auto at) HWY_ATTR {
        auto total = splat<T>(0);
        ((total = hn::MulAdd(weights[kTaps], at.load(lines[kTaps]), total)), ...);
        at.store(total, result);
      });
    };
    if (last - first == 1) {
      blend_few(std::make_index_sequence<1>());
    } else if (last - first == 2) {
      blend_few(std::make_index_sequence<2>());
    } else {
      for_each_vector<T>(0, inner, [&](auto at) HWY_ATTR {
        auto total = splat<T>(0);
        for (std::int64_t tap = first; tap < last; ++tap)
          total = hn::MulAdd(splat(shares[tap]), at.load(source + places[tap] * inner), total);
        at.store(total, result);
      });
    }
    if (++place == extents.result) {
      place = 0;
      source += source_size;
    }
  }
}

}  // namespace

void run_blend(const KernelCall& call) {
  const BlendExtents extents = blend_extents(call);
  visit_float(call.inputs[0].dtype, [&]<class T>() {
    cpu::parallel_for(
        extents.outer * extents.result, cpu::grain_for(2 * extents.inner + 8),
        [&](std::int64_t begin, std::int64_t end) { blend_rows<T>(call, extents, begin, end); });
  });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_blend);

void cpu::blend_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_blend)(call); }

}  // namespace plait
#endif
