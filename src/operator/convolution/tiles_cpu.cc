#include "operator/convolution/tiles_cpu.h"

#include <algorithm>

#include "backend/cpu/gemm_tiles.h"
#include "backend/cpu/threads.h"
#include "plait/extension/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/convolution/tiles_cpu.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void multiply_tile(const cpu::Tile& tile) {
  const hn::CappedTag<float, cpu::kPanelWidth / 2> d;
  using Vector = hn::Vec<decltype(d)>;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (const float* result : tile.results) hwy::Prefetch(result);

  for (std::int64_t column = 0; column < cpu::kPanelWidth; column += 2 * lanes) {
    // Vectors of some targets have no size, and so cannot be put in an array.
    // NOLINTBEGIN(readability-isolate-declaration)
    Vector a0 = hn::Zero(d), a1 = a0, a2 = a0, a3 = a0, a4 = a0, a5 = a0;
    Vector b0 = a0, b1 = a0, b2 = a0, b3 = a0, b4 = a0, b5 = a0;
    // NOLINTEND(readability-isolate-declaration)
    const auto for_each_row = [&](const auto& visit) HWY_ATTR {
      visit(0, a0, b0);
      visit(1, a1, b1);
      visit(2, a2, b2);
      visit(3, a3, b3);
      visit(4, a4, b4);
      visit(5, a5, b5);
    };

    const float* panel = tile.panel + column;
    for (std::int64_t run = 0; run < tile.runs; ++run) {
      const float* const* rows = tile.rows + run * cpu::kTileRows;
#pragma GCC unroll 4
      for (std::int64_t k = 0, steps = tile.depth; steps > 0;
           --steps, k += tile.row_step, panel += tile.panel_step) {
        const Vector left = hn::LoadU(d, panel);
        const Vector right = hn::LoadU(d, panel + lanes);
        for_each_row([&](int row, Vector& a, Vector& b) HWY_ATTR {
          const Vector factor = hn::Set(d, rows[row][k]);
          a = hn::MulAdd(factor, left, a);
          b = hn::MulAdd(factor, right, b);
        });
      }
    }

    if (tile.addends[0] != nullptr) {
      for_each_row([&](int row, Vector& a, Vector& b) HWY_ATTR {
        a = hn::Add(a, hn::LoadU(d, tile.addends[row] + column));
        b = hn::Add(b, hn::LoadU(d, tile.addends[row] + column + lanes));
      });
    }
    for_each_row([&](int row, Vector& a, Vector& b) HWY_ATTR {
      float* result = tile.results[row] + column;
      hn::StoreU(a, d, result);
      hn::StoreU(b, d, result + lanes);
    });
  }
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(multiply_tile);

namespace cpu {

void multiply(const Tile& tile) { HWY_DYNAMIC_DISPATCH(multiply_tile)(tile); }

void multiply_transposed(const PanelledMatrix& matrix, const float* panel, std::int64_t panel_step,
                         float* results, std::int64_t result_step, bool accumulate) {
  std::array<const float*, kTileRows> rows = {};
  Tile tile = {.rows = rows.data(),
               .depth = matrix.depth,
               .row_step = kPanelWidth,
               .panel = panel,
               .panel_step = panel_step};
  for (std::int64_t first = 0; first < matrix.columns; first += kTileRows) {
    for (std::int64_t row = 0; row < kTileRows; ++row) {
      const std::int64_t column = std::min(first + row, matrix.columns - 1);
      const std::int64_t lane = column % kPanelWidth;
      rows[row] = matrix.panels + (column - lane) * matrix.depth + lane;
      tile.results[row] = results + column * result_step;
      if (accumulate) tile.addends[row] = tile.results[row];
    }
    multiply(tile);
  }
}

Filters Filters::forward(const ConvolutionGeometry& geometry, const float* weight) {
  return {.weight = weight,
          .produced = geometry.out_channels,
          .depth = geometry.in_channels,
          .produced_step = geometry.patch_size(),
          .depth_step = 1,
          .tap_step = geometry.in_channels};
}

Filters Filters::backward(const ConvolutionGeometry& geometry, const float* weight) {
  Filters filters = forward(geometry, weight);
  std::swap(filters.produced, filters.depth);
  std::swap(filters.produced_step, filters.depth_step);
  return filters;
}

void Filters::pack(std::int64_t first, std::span<const std::int64_t> taps, float* panel) const {
  for (const std::int64_t tap : taps) {
    const float* from = weight + first * produced_step + tap * tap_step;
    gemm_tiles::pack_right({from, depth, kPanelWidth, depth_step, produced_step}, panel);
    panel += depth * kPanelWidth;
  }
}

GradientDivision::GradientDivision(const ConvolutionGeometry& geometry, std::int64_t items)
    : pitch(ceil_div(geometry.patch_size(), kPanelWidth) * kPanelWidth),
      in_place(pitch == geometry.patch_size() ? 1 : 0) {
  // Each part of the items costs totals of its own, and each part of the channels another reading
  // of the patches. The cheaper kind is divided first.
  const std::int64_t threads = thread_count();
  const std::int64_t panels = geometry.out_channels / kPanelWidth;
  const std::int64_t cheap_item_parts = geometry.output_pixels() / (4 * geometry.out_channels);
  item_parts = std::clamp<std::int64_t>(cheap_item_parts, 1, std::min(threads, items));
  while (threads % item_parts != 0) --item_parts;
  channel_parts = std::min(threads / item_parts, panels);
  most_channels_in_share = ceil_div(panels, channel_parts) * kPanelWidth;
  spare_bytes = (item_parts - in_place) * geometry.out_channels * pitch * itemsize(float32);
}

std::int64_t GradientDivision::workspace(std::int64_t share_bytes) const {
  return engine::MemoryPool::capacity_for(spare_bytes) + item_parts * channel_parts * share_bytes;
}

std::int64_t scratch_for_floats(std::int64_t count) {
  return engine::MemoryPool::capacity_for(count * itemsize(float32));
}

void sum_weight_gradient(const ConvolutionGeometry& geometry, std::int64_t items,
                         float* weight_grad, FunctionRef<void(const GradientShare&)> add_share) {
  const GradientDivision division(geometry, items);
  const std::int64_t pitch = division.pitch;
  const std::int64_t item_parts = division.item_parts;
  const std::int64_t channel_parts = division.channel_parts;
  const std::int64_t in_place = division.in_place;
  const std::int64_t patch = geometry.patch_size();
  const std::int64_t size = geometry.out_channels * pitch;
  const std::int64_t panels = geometry.out_channels / kPanelWidth;

  const Scratch spare(division.spare_bytes);
  const auto totals_of = [&](std::int64_t part) {
    return part < in_place ? weight_grad : spare.data<float>() + (part - in_place) * size;
  };
  parallel_for(item_parts * channel_parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t i = task / channel_parts;
      const std::int64_t j = task % channel_parts;
      const GradientShare share = {.items = {items * i / item_parts, items * (i + 1) / item_parts},
                                   .channels = {panels * j / channel_parts * kPanelWidth,
                                                panels * (j + 1) / channel_parts * kPanelWidth},
                                   .totals = totals_of(i),
                                   .pitch = pitch};
      std::fill(share.totals + share.channels.begin * pitch,
                share.totals + share.channels.end * pitch, 0);
      add_share(share);
    }
  });
  if (item_parts == in_place) return;

  const auto add_parts = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t channel = begin; channel < end; ++channel) {
      float* total = weight_grad + channel * patch;
      if (in_place == 0) std::copy_n(totals_of(0) + channel * pitch, patch, total);
      for (std::int64_t part = 1; part < item_parts; ++part) {
        const float* addend = totals_of(part) + channel * pitch;
        for (std::int64_t i = 0; i < patch; ++i) total[i] += addend[i];
      }
    }
  };
  parallel_for(geometry.out_channels, grain_for(item_parts * patch), add_parts);
}

}  // namespace cpu
}  // namespace plait
#endif
