#include "backend/cpu/micro_kernel.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/micro_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(Floats()));
/// The sums fill three quarters of the registers, of which AVX2 has 16 and AVX-512 has 32.
constexpr std::int64_t kMostVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

template <std::int64_t kHeight, std::int64_t kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  const Floats d;
  std::array<std::array<Vector, kVectors>, kHeight> sums;
  const auto for_each_sum = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 6
    for (std::int64_t row = 0; row < kHeight; ++row) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < kVectors; ++i) visit(row, i, sums[row][i]);
    }
  };
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
    sum = hn::Zero(d);
    if ((i + 1) * kLanes % kPanelWidth == 0 || i + 1 == kVectors)
      __builtin_prefetch(tile.results[row] + (i + 1) * kLanes - 1, 1);
  });

  const float* panel = tile.panels;
  const std::int64_t panel_stride = tile.panel_stride;
  const std::int64_t panel_step = tile.panel_step;
  const std::int64_t row_step = tile.row_step;
  for (std::int64_t run = 0; run < tile.runs; ++run) {
    std::array<const float*, kHeight> rows;
    for (std::int64_t row = 0; row < kHeight; ++row) rows[row] = tile.rows[run * kTileRows + row];
    const std::int64_t depth = tile.depth;
#pragma GCC unroll 2
    for (std::int64_t k = 0, steps = depth; steps > 0;
         --steps, k += row_step, panel += panel_step) {
      std::array<Vector, kVectors> right;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < kVectors; ++i) {
        right[i] = hn::LoadU(
            d, panel + i * kLanes / kPanelWidth * panel_stride + i * kLanes % kPanelWidth);
      }
      for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum)
                       HWY_ATTR { sum = hn::MulAdd(hn::Set(d, rows[row][k]), right[i], sum); });
    }
  }

  if (tile.alpha != 1) {
    const Vector alpha = hn::Set(d, tile.alpha);
    for_each_sum([&](std::int64_t, std::int64_t, Vector& sum)
                     HWY_ATTR { sum = hn::Mul(sum, alpha); });
  }
  const bool is_ragged = tile.width < kVectors * kLanes;
  const auto last = hn::FirstN(d, tile.width - (kVectors - 1) * kLanes);
  if (tile.beta != 0) {
    const Vector beta = hn::Set(d, tile.beta);
    for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
      const float* from = tile.addends[row] + i * kLanes;
      sum = hn::MulAdd(
          i + 1 == kVectors && is_ragged ? hn::MaskedLoad(last, d, from) : hn::LoadU(d, from), beta,
          sum);
    });
  }
  const std::array<float*, kTileRows> results = tile.results;
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
    float* to = results[row] + i * kLanes;
    i + 1 == kVectors&& is_ragged ? hn::BlendedStore(sum, last, d, to) : hn::StoreU(sum, d, to);
  });
}

template <std::int64_t... kSizes>
constexpr auto all_kernels(std::integer_sequence<std::int64_t, kSizes...> /*sizes*/) {
  return std::array<TileKernel, sizeof...(kSizes)>{
      multiply_tile<kSizes / kMostVectors + 1, kSizes % kMostVectors + 1>...};
}

std::int64_t tile_width() { return kMostVectors * kLanes; }

TileKernel find_kernel(std::int64_t height, std::int64_t width) {
  static constexpr auto kKernels =
      all_kernels(std::make_integer_sequence<std::int64_t, kTileRows * kMostVectors>());
  return kKernels[(height - 1) * kMostVectors + (width - 1) / kLanes];
}

#else

std::int64_t tile_width() { return 0; }
TileKernel find_kernel(std::int64_t /*height*/, std::int64_t /*width*/) { return nullptr; }

#endif

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(tile_width);
HWY_EXPORT(find_kernel);

std::int64_t widest_tile() { return HWY_DYNAMIC_DISPATCH(tile_width)(); }

TileKernel kernel_for_tile(std::int64_t height, std::int64_t width) {
  return HWY_DYNAMIC_DISPATCH(find_kernel)(height, width);
}

}  // namespace plait::cpu
#endif
