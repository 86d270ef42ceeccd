#include "operator/convolution/patches_cpu.h"

#include <utility>
#include "backend/cpu/task_grid.h"
#include "plait/extension/layout.h"

namespace plait::cpu {

Sweep Sweep::forward(const ConvolutionAxis& axis) {
  Sweep sweep = {.count = axis.output,
                 .first_target = 0,
                 .target_step = 1,
                 .target_length = axis.output,
                 .source_step = axis.stride,
                 .source_length = axis.input};
  for (std::int64_t tap = 0; tap < axis.kernel; ++tap)
    sweep.taps.push_back({.index = tap, .offset = axis.source(0, tap)});
  return sweep;
}

std::vector<Sweep> Sweep::backward(const ConvolutionAxis& axis) {
  std::vector<Sweep> sweeps;
  for (std::int64_t first = 0; first < std::min(axis.stride, axis.input); ++first) {
    Sweep& sweep = sweeps.emplace_back(Sweep{.count = ceil_div(axis.input - first, axis.stride),
                                             .first_target = first,
                                             .target_step = axis.stride,
                                             .target_length = axis.input,
                                             .source_step = 1,
                                             .source_length = axis.output});
    for (std::int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
      const std::int64_t distance = first - axis.source(0, tap);
      if (distance % axis.stride == 0)
        sweep.taps.push_back({.index = tap, .offset = distance / axis.stride});
    }
  }
  return sweeps;
}

PatchAxis::PatchAxis(const Sweep& swept, std::int64_t most_targets)
    : sweep(swept), targets(most_targets) {
  if (sweep.taps.empty()) return;
  const std::int64_t lowest = sweep.taps.front().offset;
  band_length = (targets - 1) * sweep.source_step + sweep.taps.back().offset - lowest + 1;
  if (band_length <= targets * std::ssize(sweep.taps)) {
    band_offsets = {lowest};
    slot_step = sweep.source_step;
    for (const Sweep::Tap& tap : sweep.taps) tap_slots.push_back(tap.offset - lowest);
    return;
  }
  band_length = targets;
  band_step = sweep.source_step;
  for (const Sweep::Tap& tap : sweep.taps) {
    tap_slots.push_back(slots());
    band_offsets.push_back(tap.offset);
  }
}

PixelBlocks::PixelBlocks(std::int64_t image_count, const Sweep& row_sweep,
                         const Sweep& column_sweep, std::int64_t pixels)
    : batch(image_count),
      columns(column_sweep, even_length(column_sweep.count, pixels, 1)),
      rows(row_sweep, even_length(row_sweep.count, pixels / column_sweep.count, 1)),
      images(even_length(batch, pixels / (row_sweep.count * column_sweep.count), 1)) {}

std::int64_t PixelBlocks::count() const {
  return ceil_div(batch, images) * ceil_div(rows.sweep.count, rows.targets) *
         ceil_div(columns.sweep.count, columns.targets);
}

PixelBlock PixelBlocks::operator[](std::int64_t index) const {
  const auto take = [&](std::int64_t total, std::int64_t length) {
    const std::int64_t parts = ceil_div(total, length);
    const std::int64_t first = std::exchange(index, index / parts) % parts * length;
    return IndexRange{first, std::min(first + length, total)};
  };
  const IndexRange across = take(columns.sweep.count, columns.targets);
  const IndexRange down = take(rows.sweep.count, rows.targets);
  return {take(batch, images), down, across};
}

}  // namespace plait::cpu
