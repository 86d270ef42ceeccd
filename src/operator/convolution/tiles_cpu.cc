#include "operator/convolution/tiles_cpu.h"

#include <algorithm>

#include "backend/cpu/gemm_tiles.h"
#include "backend/cpu/threads.h"
#include "plait/extension/layout.h"

namespace plait::cpu {

void multiply_transposed(const PanelledMatrix& matrix, Tile tile, float* results,
                         std::int64_t result_step) {
  std::array<const float*, kTileRows> rows = {};
  tile.rows = rows.data();
  tile.depth = matrix.depth;
  tile.row_step = kPanelWidth;
  for (std::int64_t first = 0; first < matrix.columns; first += kTileRows) {
    tile.height = std::min(kTileRows, matrix.columns - first);
    for (std::int64_t row = 0; row < tile.height; ++row) {
      const std::int64_t lane = (first + row) % kPanelWidth;
      rows[row] = matrix.panels + (first + row - lane) * matrix.depth + lane;
      tile.addends[row] = tile.results[row] = results + (first + row) * result_step;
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

}  // namespace plait::cpu
