#include "operator/convolution/direct_cpu.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backend/cpu/threads.h"
#include "operator/convolution/tiles_cpu.h"
#include "operator/convolution/unfolded_cpu.h"
#include "plait/extension/layout.h"

namespace plait::cpu::direct {
namespace {

/// These pixels, and the panel in use, stay in the level-2 cache.
constexpr std::int64_t kTilesInBlock = 16;
/// The weight's gradient sums this many pixels in registers before it adds to its totals.
constexpr std::int64_t kPixelsInBlock = 192;

/// Along one axis, `count` evenly spaced targets that use the same taps. The `i`th reads the source
/// at `i * source_step + tap.offset`.
struct Sweep {
  struct Tap {
    std::int64_t index;
    std::int64_t offset;
  };

  std::int64_t count;
  std::int64_t first_target;
  std::int64_t target_step;
  std::int64_t target_length;
  std::int64_t source_step;
  std::int64_t source_length;
  std::vector<Tap> taps = {};
};

Sweep forward_sweep(const ConvolutionAxis& axis) {
  Sweep sweep = {.count = axis.output,
                 .first_target = 0,
                 .target_step = 1,
                 .target_length = axis.output,
                 .source_step = axis.stride,
                 .source_length = axis.input};
  for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
    sweep.taps.push_back({.index = tap, .offset = axis.source(0, tap)});
  }
  return sweep;
}

/// Inputs that are a stride apart meet the same taps, so each remainder makes one sweep.
std::vector<Sweep> backward_sweeps(const ConvolutionAxis& axis) {
  std::vector<Sweep> sweeps;
  for (std::int64_t first = 0; first < std::min(axis.stride, axis.input); ++first) {
    Sweep& sweep = sweeps.emplace_back(Sweep{.count = ceil_div(axis.input - first, axis.stride),
                                             .first_target = first,
                                             .target_step = axis.stride,
                                             .target_length = axis.input,
                                             .source_step = 1,
                                             .source_length = axis.output});
    for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
      const std::int64_t distance = first - axis.source(0, tap);
      if (distance % axis.stride != 0) continue;
      sweep.taps.push_back({.index = tap, .offset = distance / axis.stride});
    }
  }
  return sweeps;
}

/// Computes the pixels where two sweeps cross. A tile's rows are pixels, read where they lie.
class Correlation {
 public:
  Correlation(const ConvolutionGeometry& geometry, const Filters& filters, const Sweep& rows,
              const Sweep& columns)
      : filters_(filters),
        rows_(rows),
        columns_(columns),
        pixels_(geometry.batch * rows.count * columns.count),
        runs_(std::ssize(rows.taps) * std::ssize(columns.taps)),
        zeros_(filters.depth) {
    for (const Sweep::Tap& row : rows.taps) {
      for (const Sweep::Tap& column : columns.taps) {
        taps_.push_back(row.index * geometry.columns.kernel + column.index);
      }
    }
  }

  /// The most that it takes, for `depth` values to each result.
  static std::int64_t workspace(std::int64_t pixels, std::int64_t produced, std::int64_t depth) {
    return scratch_for_floats(depth * (has_few_pixels(pixels, produced)
                                           ? panel_parts(produced) * widest_tile()
                                           : produced));
  }

  /// An `epilogue` needs sweeps that leave out no pixel.
  void run(const float* source, const float* bias, float* target,
           const BoundFormula* epilogue) const {
    if (has_few_pixels(pixels_, filters_.produced)) {
      run_by_panels(source, bias, target);
      if (epilogue != nullptr) epilogue->run();
    } else {
      run_by_pixels(source, bias, target, epilogue);
    }
  }

 private:
  /// Where some tiles' rows are read, and the offsets at which they are written.
  struct Block {
    std::vector<const float*> starts;
    std::vector<std::int64_t> offsets;
  };

  /// The weight is then the larger operand, and is best read only once.
  static bool has_few_pixels(std::int64_t pixels, std::int64_t produced) {
    constexpr std::int64_t kMostCached = 256;
    return pixels <= std::min(produced, kMostCached);
  }
  static std::int64_t panel_parts(std::int64_t produced) {
    return std::min<std::int64_t>(thread_count(), produced / kPanelWidth);
  }

  [[nodiscard]] std::int64_t panel_floats() const { return kPanelWidth * runs_ * filters_.depth; }

  /// Each thread takes some channels, and uses a panel as soon as it has packed it.
  void run_by_panels(const float* source, const float* bias, float* target) const {
    Block block;
    locate_tiles({0, ceil_div(pixels_, kTileRows)}, source, block);
    const std::int64_t panels = filters_.produced / kPanelWidth;
    const std::int64_t parts = panel_parts(filters_.produced);
    const std::int64_t group = widest_tile() / kPanelWidth;
    const Scratch memory(parts * group * panel_floats() * itemsize(float32));
    const auto run_part = [&](std::int64_t begin, std::int64_t end) {
      float* packed = memory.data<float>() + begin * group * panel_floats();
      for (std::int64_t first = panels * begin / parts; first < panels * end / parts;
           first += group) {
        const std::int64_t last = std::min(first + group, panels * end / parts);
        for (std::int64_t i = first; i < last; ++i)
          filters_.pack(i * kPanelWidth, taps_, packed + (i - first) * panel_floats());
        multiply_block(block, packed, {first * kPanelWidth, last * kPanelWidth}, bias, target);
      }
    };
    parallel_for(parts, grain_for(pixels_ * panel_floats()), run_part);
  }

  void run_by_pixels(const float* source, const float* bias, float* target,
                     const BoundFormula* epilogue) const {
    const std::int64_t panels = filters_.produced / kPanelWidth;
    const Scratch memory(panels * panel_floats() * itemsize(float32));
    const auto panel = [&](std::int64_t i) { return memory.data<float>() + i * panel_floats(); };
    parallel_for(panels, grain_for(panel_floats()), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) filters_.pack(i * kPanelWidth, taps_, panel(i));
    });
    const std::int64_t widest = widest_tile();
    const auto run_tiles = [&](std::int64_t begin, std::int64_t end) {
      Block block;
      for (std::int64_t first = begin; first < end; first += kTilesInBlock) {
        const std::int64_t last = std::min(first + kTilesInBlock, end);
        locate_tiles({first, last}, source, block);
        for (std::int64_t channel = 0; channel < filters_.produced; channel += widest) {
          multiply_block(block, panel(channel / kPanelWidth),
                         {channel, std::min(channel + widest, filters_.produced)}, bias, target);
        }
        if (epilogue == nullptr) continue;
        const std::int64_t pixel = first * kTileRows;
        epilogue->run(pixel * filters_.produced,
                      (std::min(last * kTileRows, pixels_) - pixel) * filters_.produced);
      }
    };
    const std::int64_t tile_cost = filters_.produced * (runs_ * filters_.depth + kTileRows);
    parallel_for(ceil_div(pixels_, kTileRows), grain_for(tile_cost), run_tiles);
  }

  /// Fills in one row of a tile's starts, and returns the offset of that pixel in the target.
  std::int64_t locate(std::int64_t pixel, const float* source, const float** starts) const {
    const auto [image, i, j] = Place::of(pixel, rows_.count, columns_.count);
    for (const Sweep::Tap& row_tap : rows_.taps) {
      const std::int64_t row = i * rows_.source_step + row_tap.offset;
      for (const Sweep::Tap& column_tap : columns_.taps) {
        const std::int64_t column = j * columns_.source_step + column_tap.offset;
        *starts = zeros_.data();
        if (row >= 0 && row < rows_.source_length && column >= 0 &&
            column < columns_.source_length) {
          const std::int64_t line = image * rows_.source_length + row;
          *starts = source + (line * columns_.source_length + column) * filters_.depth;
        }
        starts += kTileRows;
      }
    }
    const std::int64_t line =
        image * rows_.target_length + rows_.first_target + i * rows_.target_step;
    const std::int64_t column = columns_.first_target + j * columns_.target_step;
    return (line * columns_.target_length + column) * filters_.produced;
  }

  void locate_tiles(IndexRange tiles, const float* source, Block& block) const {
    const std::int64_t rows = (tiles.end - tiles.begin) * kTileRows;
    block.starts.resize(rows * runs_);
    block.offsets.resize(rows);
    for (std::int64_t i = 0; i < rows; ++i) {
      block.offsets[i] =
          locate(std::min(tiles.begin * kTileRows + i, pixels_ - 1), source,
                 block.starts.data() + i / kTileRows * runs_ * kTileRows + i % kTileRows);
    }
  }

  void multiply_block(const Block& block, const float* panels, IndexRange channels,
                      const float* bias, float* target) const {
    Tile tile = {.width = channels.end - channels.begin,
                 .runs = runs_,
                 .depth = filters_.depth,
                 .panels = panels,
                 .panel_stride = panel_floats(),
                 .beta = bias != nullptr ? 1.0F : 0.0F};
    if (bias != nullptr) tile.addends.fill(bias + channels.begin);
    const TileKernel kernel = kernel_for_tile(tile.height, tile.width);
    for (std::int64_t first = 0; first < std::ssize(block.offsets); first += kTileRows) {
      tile.rows = block.starts.data() + first * runs_;
      for (std::int64_t row = 0; row < kTileRows; ++row)
        tile.results[row] = target + block.offsets[first + row] + channels.begin;
      kernel(tile);
    }
  }

  const Filters& filters_;
  const Sweep& rows_;
  const Sweep& columns_;
  std::int64_t pixels_;
  std::int64_t runs_;
  std::vector<float> zeros_;
  std::vector<std::int64_t> taps_;
};

bool suits(const ConvolutionGeometry& geometry, std::int64_t produced, std::int64_t depth) {
  // With AVX-512, oneDNN is ahead on 1x1 filters.
  if (widest_tile() > kPanelWidth && geometry.rows.kernel * geometry.columns.kernel == 1 &&
      geometry.rows.stride * geometry.columns.stride == 1) {
    return false;
  }
  return geometry.groups == 1 && produced % kPanelWidth == 0 && depth >= kPanelWidth &&
         widest_tile() > 0;
}

/// With an odd number of cache lines to a patch, a panel spreads over all of the cache's sets.
std::int64_t spread(std::int64_t pitch) { return (pitch / kPanelWidth | 1) * kPanelWidth; }

/// A tile's rows are output channels, and its panel is some columns of the unfolded patches.
void add_weight_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                         const float* input, const GradientShare& share) {
  const std::int64_t channels = share.channels.end - share.channels.begin;
  const std::int64_t widest = widest_tile();
  const std::int64_t patch_pitch = spread(share.pitch);
  const Scratch patch_memory(kPixelsInBlock * patch_pitch * itemsize(float32));
  const Scratch grad_memory(kPixelsInBlock * channels * itemsize(float32));
  auto* patches = patch_memory.data<float>();
  auto* grads = grad_memory.data<float>();
  for (std::int64_t pixel = 0; pixel < kPixelsInBlock; ++pixel) {
    std::fill(patches + pixel * patch_pitch + geometry.patch_size(),
              patches + pixel * patch_pitch + share.pitch, 0);
  }

  for (std::int64_t first = share.items.begin; first < share.items.end; first += kPixelsInBlock) {
    const std::int64_t pixels = std::min(kPixelsInBlock, share.items.end - first);
    unfolded::unfold<float>(geometry, input, 0, first,
                            {patches, pixels, geometry.patch_size(), patch_pitch});
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
      const float* from =
          output_grad + (first + pixel) * geometry.out_channels + share.channels.begin;
      for (std::int64_t channel = 0; channel < channels; channel += kPanelWidth) {
        std::memcpy(grads + channel * pixels + pixel * kPanelWidth, from + channel,
                    kPanelWidth * sizeof(float));
      }
    }
    for (std::int64_t column = 0; column < share.pitch; column += widest) {
      const Tile tile = {.width = std::min(widest, share.pitch - column),
                         .panels = patches + column,
                         .panel_stride = kPanelWidth,
                         .panel_step = patch_pitch,
                         .beta = 1};
      multiply_transposed({.panels = grads, .columns = channels, .depth = pixels}, tile,
                          share.totals + share.channels.begin * share.pitch + column, share.pitch);
    }
  }
}

}  // namespace

bool convolve(const ConvolutionGeometry& geometry, const float* input, const float* weight,
              const float* bias, float* output, const BoundFormula* epilogue) {
  const Filters filters = Filters::forward(geometry, weight);
  if (!suits(geometry, filters.produced, filters.depth)) return false;
  Correlation(geometry, filters, forward_sweep(geometry.rows), forward_sweep(geometry.columns))
      .run(input, bias, output, epilogue);
  return true;
}

bool input_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                    const float* weight, float* input_grad, const BoundFormula* epilogue) {
  const Filters filters = Filters::backward(geometry, weight);
  if (!suits(geometry, filters.produced, filters.depth)) return false;
  const bool is_one_sweep = geometry.rows.stride == 1 && geometry.columns.stride == 1;
  const std::vector<Sweep> column_sweeps = backward_sweeps(geometry.columns);
  for (const Sweep& rows : backward_sweeps(geometry.rows)) {
    for (const Sweep& columns : column_sweeps) {
      Correlation(geometry, filters, rows, columns)
          .run(output_grad, nullptr, input_grad, is_one_sweep ? epilogue : nullptr);
    }
  }
  if (epilogue != nullptr && !is_one_sweep) epilogue->run();
  return true;
}

bool weight_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                     const float* input, float* weight_grad) {
  if (!suits(geometry, geometry.out_channels, geometry.patch_size())) return false;
  sum_weight_gradient(geometry, geometry.output_pixels(), weight_grad,
                      [&](const GradientShare& share) {
                        add_weight_gradient(geometry, output_grad, input, share);
                      });
  return true;
}

std::optional<std::int64_t> workspace(ConvolutionPass pass, const ConvolutionGeometry& geometry) {
  const auto& [batch, groups, in_channels, out_channels, rows, columns] = geometry;
  if (pass == ConvolutionPass::kForward) {
    if (!suits(geometry, out_channels, in_channels)) return std::nullopt;
    return Correlation::workspace(geometry.output_pixels(), out_channels, geometry.patch_size());
  }
  if (pass == ConvolutionPass::kInputGradient) {
    if (!suits(geometry, in_channels, out_channels)) return std::nullopt;
    std::int64_t most = 0;
    for (const Sweep& down : backward_sweeps(rows)) {
      for (const Sweep& across : backward_sweeps(columns)) {
        const std::int64_t depth = std::ssize(down.taps) * std::ssize(across.taps) * out_channels;
        most = std::max(
            most, Correlation::workspace(batch * down.count * across.count, in_channels, depth));
      }
    }
    return most;
  }
  if (!suits(geometry, out_channels, geometry.patch_size())) return std::nullopt;
  const GradientDivision division(geometry, geometry.output_pixels());
  return division.workspace(scratch_for_floats(kPixelsInBlock * spread(division.pitch)) +
                            scratch_for_floats(kPixelsInBlock * division.most_channels_in_share));
}

}  // namespace plait::cpu::direct
