#include "backend/cpu/micro_kernel.h"

#include <utility>

#include "backend/cpu/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/micro_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::kPanelWidth;
using cpu::kTileRows;
using cpu::Tile;
using cpu::Word;

using Floats = hn::CappedTag<float, kPanelWidth>;
using Vector = hn::Vec<Floats>;

constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(Floats()));
/// The sums fill three quarters of the registers, of which AVX2 has 16, and AVX-512 and NEON 32.
constexpr std::int64_t kWidest = kLanes == kPanelWidth ? 4 * kPanelWidth : kPanelWidth;
/// Without vectors, every tile works out a whole panel.
constexpr std::int64_t kWidthStep = kLanes > 1 ? kLanes : kPanelWidth;

/// `sums` has rows of `kWidest`.
HWY_NOINLINE void store_sums(const float* sums, const Tile& tile) {
  const Floats d;
  const std::int64_t width = tile.width;
  for (std::int64_t row = 0; row < tile.height; ++row, sums += kWidest) {
#if HWY_TARGET <= HWY_AVX3
    if (tile.packing == cpu::Packing::kPairs && tile.result_dtype == bfloat16) {
      auto* to = static_cast<std::uint16_t*>(tile.results[row]);
      for (std::int64_t i = 0; i < width; i += 2 * kLanes) {
        store_first(narrow_natively(hn::Load(d, sums + i), hn::Load(d, sums + i + kLanes)),
                    hn::Full512<std::uint16_t>(), to + i, width - i);
      }
      continue;
    }
#endif
    visit_narrow({tile.results[row], tile.result_dtype}, [&](auto* to) HWY_ATTR {
      for (std::int64_t i = 0; i < width; i += kLanes)
        store_narrowed(hn::Load(d, sums + i), d, to + i, width - i);
    });
  }
}

enum class Mode : std::uint8_t { kFloats, kPairs, kLanewise };

template <Mode kMode>
HWY_INLINE Vector add_products(Vector left, Vector right, Vector sum) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (kMode == Mode::kPairs) return add_pair_products(left, right, sum);
#endif
  return hn::MulAdd(left, right, sum);
}

/// GCC unrolls a loop too late to keep its sums in registers throughout.
template <std::size_t kVectors, std::size_t kHeight, class Visit, std::int64_t... kPlaces>
HWY_INLINE void visit_sums(std::array<std::array<Vector, kVectors>, kHeight>& sums,
                           const Visit& visit,
                           std::integer_sequence<std::int64_t, kPlaces...> /*places*/) {
  (visit(kPlaces / kVectors, kPlaces % kVectors, sums[kPlaces / kVectors][kPlaces % kVectors]),
   ...);
}

template <Mode kMode, std::int64_t kHeight, std::int64_t kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Tile& tile) {
  const Floats d;
  std::array<std::array<Vector, kVectors>, kHeight> sums;
  const auto for_each_sum = [&](const auto& visit) HWY_ATTR {
    visit_sums(sums, visit, std::make_integer_sequence<std::int64_t, kHeight * kVectors>());
  };
  const std::int64_t result_bytes = tile.result_dtype == float32 ? 4 : 2;
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
    sum = hn::Zero(d);
    if ((i + 1) * kLanes % kPanelWidth == 0 || i + 1 == kVectors)
      __builtin_prefetch(static_cast<char*>(tile.results[row]) + i * kLanes * result_bytes, 1);
  });

  const Word* panel = tile.panels;
  const std::int64_t panel_stride = tile.panel_stride;
  const std::int64_t panel_step = tile.panel_step;
  const std::int64_t row_step = tile.row_step;
  const std::int64_t row_panel_stride = tile.row_panel_stride;
  const auto load = [&](const Word* first, std::int64_t i, std::int64_t stride) HWY_ATTR {
    return hn::LoadU(d, first + i * kLanes / kPanelWidth * stride + i * kLanes % kPanelWidth);
  };
  std::array<const Word*, kHeight> rows;
  for (std::int64_t row = 0; row < kHeight; ++row) rows[row] = tile.rows[row];
  for (std::int64_t run = 0; run < tile.runs; ++run) {
#pragma GCC unroll 2
    for (std::int64_t k = tile.run_offsets[run], steps = tile.depth; steps > 0;
         --steps, k += row_step, panel += panel_step) {
      std::array<Vector, kVectors> right;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < kVectors; ++i) right[i] = load(panel, i, panel_stride);
      for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
        const Vector left = kMode == Mode::kLanewise ? load(rows[row] + k, i, row_panel_stride)
                                                     : hn::Set(d, rows[row][k]);
        sum = add_products<kMode>(left, right[i], sum);
      });
    }
  }

  if (tile.alpha != 1) {
    const Vector alpha = hn::Set(d, tile.alpha);
    for_each_sum([&](std::int64_t, std::int64_t, Vector& sum)
                     HWY_ATTR { sum = hn::Mul(sum, alpha); });
  }
  const std::int64_t width = tile.width;
  const bool is_ragged = width < kVectors * kLanes;
  if (tile.beta != 0) {
    const Vector beta = hn::Set(d, tile.beta);
    for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
      const float* from = tile.addends[row] + i * kLanes;
      if (kLanes == 1 && i >= width) return;
      sum = hn::MulAdd(i + 1 == kVectors && is_ragged ? load_first(d, from, width - i * kLanes)
                                                      : hn::LoadU(d, from),
                       beta, sum);
    });
  }
  if (is_ragged || tile.result_dtype != float32) {
    alignas(64) std::array<float, kHeight * kWidest> spilled;
    for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum)
                     HWY_ATTR { hn::Store(sum, d, &spilled[row * kWidest + i * kLanes]); });
    return store_sums(spilled.data(), tile);
  }
  const std::array<void*, kTileRows> results = tile.results;
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
    hn::StoreU(sum, d, static_cast<float*>(results[row]) + i * kLanes);
  });
}

constexpr std::int64_t kWidths = kWidest / kWidthStep;

template <Mode kMode, std::int64_t... kSizes>
constexpr auto all_kernels(std::integer_sequence<std::int64_t, kSizes...> /*sizes*/) {
  return std::array<cpu::TileKernel, sizeof...(kSizes)>{
      multiply_tile<kMode, kSizes / kWidths + 1, (kSizes % kWidths + 1) * kWidthStep / kLanes>...};
}

std::int64_t tile_width() { return kWidest; }

cpu::TileKernel find_kernel(const Tile& tile) {
  constexpr auto kSizes = std::make_integer_sequence<std::int64_t, kTileRows * kWidths>();
  constexpr Mode kForPairs = HWY_TARGET <= HWY_AVX3 ? Mode::kPairs : Mode::kFloats;
  static constexpr std::array kKernels = {all_kernels<Mode::kFloats>(kSizes),
                                          all_kernels<kForPairs>(kSizes),
                                          all_kernels<Mode::kLanewise>(kSizes)};
  const Mode mode = tile.row_panel_stride != 0             ? Mode::kLanewise
                    : tile.packing == cpu::Packing::kPairs ? Mode::kPairs
                                                           : Mode::kFloats;
  return kKernels[static_cast<std::size_t>(mode)]
                 [(tile.height - 1) * kWidths + (tile.width - 1) / kWidthStep];
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(tile_width);
HWY_EXPORT(find_kernel);

cpu::Packing cpu::packing_for(DType precision) {
  if (precision != bfloat16) return Packing::kFloats;
  return bfloat16_unit() == Bfloat16Unit::kDotProduct ? Packing::kPairs : Packing::kRoundedFloats;
}

std::int64_t cpu::widest_tile() { return HWY_DYNAMIC_DISPATCH(tile_width)(); }

cpu::TileKernel cpu::kernel_for(const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(find_kernel)(tile);
}

}  // namespace plait
#endif
