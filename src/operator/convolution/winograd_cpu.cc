// Summed over channels, each of the 16 terms is a matrix product of its own. Squares are taken a
// block at a time, so that their terms stay in cache between the transforms and the products.

#include "operator/convolution/winograd_cpu.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "backend/cpu/threads.h"
#include "operator/convolution/tiles_cpu.h"
#include "operator/convolution/winograd_transforms_cpu.h"
#include "plait/extension/layout.h"

namespace plait::cpu::winograd {
namespace {

constexpr std::int64_t kSquaresInBlock = 8 * kTileRows;
/// The weight's gradient sums this many squares in registers before it adds to its totals.
constexpr std::int64_t kSquaresInSum = 128;

constexpr std::array<std::int64_t, 9> kTaps = {0, 1, 2, 3, 4, 5, 6, 7, 8};
constexpr std::array<std::int64_t, 9> kFlippedTaps = {8, 7, 6, 5, 4, 3, 2, 1, 0};

std::int64_t square_count(const ConvolutionGeometry& geometry) {
  return geometry.batch * ceil_div(geometry.rows.output, 2) * ceil_div(geometry.columns.output, 2);
}

bool suits(const ConvolutionGeometry& geometry) {
  // With fewer, the transforms cost more than they save.
  constexpr std::int64_t kFewestChannels = 32;
  constexpr std::int64_t kFewestSquares = 32;
  const auto suits_axis = [](const ConvolutionAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output > 1;
  };
  const auto suits_channels = [](std::int64_t channels) {
    return channels >= kFewestChannels && channels % kPanelWidth == 0;
  };
  return geometry.groups == 1 && suits_axis(geometry.rows) && suits_axis(geometry.columns) &&
         suits_channels(geometry.in_channels) && suits_channels(geometry.out_channels) &&
         square_count(geometry) >= kFewestSquares && widest_tile() > 0;
}

/// True if some channel's filters are all 0 at one tap, but not at every tap. An ordinary weight
/// costs one comparison for each channel and tap.
bool has_masked_tap(const Filters& filters) {
  for (std::int64_t channel = 0; channel < filters.produced; ++channel) {
    const auto is_zero = [&](std::int64_t tap) {
      const float* first =
          filters.weight + channel * filters.produced_step + tap * filters.tap_step;
      for (std::int64_t i = 0; i < filters.depth; ++i) {
        if (first[i * filters.depth_step] != 0) return false;
      }
      return true;
    };
    const std::int64_t zero_taps = std::ranges::count_if(kTaps, is_zero);
    if (zero_taps > 0 && zero_taps < std::ssize(kTaps)) return true;
  }
  return false;
}

bool is_masked(const ConvolutionGeometry& geometry, const float* weight) {
  return has_masked_tap(Filters::forward(geometry, weight)) ||
         has_masked_tap(Filters::backward(geometry, weight));
}

/// Finds the pixels of each square, in the input and in the output.
class Squares {
 public:
  explicit Squares(const ConvolutionGeometry& geometry) : geometry_(geometry) {}

  /// Pixels past the edge get `outside`.
  [[nodiscard]] Patch patch(std::int64_t index, const float* input, const float* outside) const {
    const auto& [batch, groups, channels, out_channels, rows, columns] = geometry_;
    const Place corner = corner_of(index);
    Patch pixels;
    for (int i = 0; i < 16; ++i) {
      const std::int64_t row = rows.source(corner.row, i / 4);
      const std::int64_t column = columns.source(corner.column, i % 4);
      const std::int64_t line = corner.image * rows.input + row;
      const bool is_inside = rows.contains(row) && columns.contains(column);
      pixels[i] = is_inside ? input + (line * columns.input + column) * channels : outside;
    }
    return pixels;
  }

  template <class Float>
  [[nodiscard]] Square<Float> square(std::int64_t index, Float* output, Float* outside) const {
    const auto& [batch, groups, in_channels, channels, rows, columns] = geometry_;
    const Place corner = corner_of(index);
    Square<Float> pixels;
    for (int i = 0; i < 4; ++i) {
      const std::int64_t row = corner.row + i / 2;
      const std::int64_t column = corner.column + i % 2;
      const std::int64_t line = corner.image * rows.output + row;
      const bool is_inside = row < rows.output && column < columns.output;
      pixels[i] = is_inside ? output + (line * columns.output + column) * channels : outside;
    }
    return pixels;
  }

  /// Applies `epilogue` to the output pixels of some squares.
  void finish(IndexRange squares, const BoundFormula& epilogue) const {
    const auto& [batch, groups, in_channels, channels, rows, columns] = geometry_;
    while (squares.begin < squares.end) {
      const Place corner = corner_of(squares.begin);
      const std::int64_t width =
          std::min(2 * (squares.end - squares.begin), columns.output - corner.column);
      const std::int64_t line = corner.image * rows.output + corner.row;
      epilogue.run_rows((line * columns.output + corner.column) * channels, width * channels,
                        std::min<std::int64_t>(2, rows.output - corner.row),
                        columns.output * channels);
      squares.begin += ceil_div(width, 2);
    }
  }

 private:
  [[nodiscard]] Place corner_of(std::int64_t index) const {
    const auto [image, row, column] =
        Place::of(index, ceil_div(geometry_.rows.output, 2), ceil_div(geometry_.columns.output, 2));
    return {.image = image, .row = 2 * row, .column = 2 * column};
  }

  const ConvolutionGeometry& geometry_;
};

/// Scratch memory for the terms of `items` items of `width` channels.
class TermBuffer {
 public:
  // The extra cache line puts an item's terms into different sets of the cache.
  TermBuffer(std::int64_t items, std::int64_t width)
      : term_step_(items * width + kPanelWidth), memory_(kTerms * term_step_ * itemsize(float32)) {}

  /// What one takes from the pool.
  static std::int64_t footprint(std::int64_t items, std::int64_t width) {
    return scratch_for_floats(kTerms * (items * width + kPanelWidth));
  }

  [[nodiscard]] float* term(std::int64_t index) const {
    return memory_.data<float>() + index * term_step_;
  }
  /// Each term as a row-major matrix with a row for each item.
  [[nodiscard]] Terms as_rows(std::int64_t width) const {
    return {
        .data = term(0), .term_step = term_step_, .item_step = width, .panel_step = kPanelWidth};
  }
  /// Each term as panels of `items` rows, from the panel of `channel` on.
  [[nodiscard]] Terms as_panels(std::int64_t items, std::int64_t channel = 0) const {
    return {.data = term(0) + channel * items,
            .term_step = term_step_,
            .item_step = kPanelWidth,
            .panel_step = items * kPanelWidth};
  }

 private:
  std::int64_t term_step_;
  Scratch memory_;
};

/// A forward pass, which with flipped filters also gives the input's gradient.
class Correlation {
 public:
  Correlation(const ConvolutionGeometry& geometry, const Filters& filters,
              std::span<const std::int64_t> taps)
      : geometry_(geometry), filter_terms_(filters.produced, filters.depth) {
    const auto transform_panels = [&](std::int64_t begin, std::int64_t end) {
      const Scratch panel(std::ssize(taps) * filters.depth * kPanelWidth * itemsize(float32));
      for (std::int64_t first = begin * kPanelWidth; first < end * kPanelWidth;
           first += kPanelWidth) {
        filters.pack(first, taps, panel.data<float>());
        transform_filters(panel.data<float>(), filters.depth,
                          filter_terms_.as_panels(filters.depth, first));
      }
    };
    parallel_for(filters.produced / kPanelWidth, grain_for(kTerms * kPanelWidth * filters.depth),
                 transform_panels);
  }

  static std::int64_t workspace(const ConvolutionGeometry& geometry) {
    const std::int64_t depth = geometry.in_channels;
    const std::int64_t threads =
        std::min<std::int64_t>(thread_count(), square_count(geometry) / kTileRows);
    return TermBuffer::footprint(geometry.out_channels, depth) +
           threads * (TermBuffer::footprint(kSquaresInBlock, depth) +
                      TermBuffer::footprint(kSquaresInBlock, widest_tile()));
  }

  [[nodiscard]] bool run(const float* input, const float* bias, float* output,
                         const BoundFormula* epilogue) const {
    std::atomic<bool> is_finite = true;
    parallel_for(square_count(geometry_), kTileRows, [&](std::int64_t begin, std::int64_t end) {
      if (!run_squares({begin, end}, input, bias, output, epilogue)) is_finite = false;
    });
    return is_finite;
  }

 private:
  bool run_squares(IndexRange range, const float* input, const float* bias, float* output,
                   const BoundFormula* epilogue) const {
    const std::int64_t depth = geometry_.in_channels;
    const Squares finder(geometry_);
    const std::vector<float> zeros(depth);
    std::vector<float> discarded(geometry_.out_channels);
    const TermBuffer patch_terms(kSquaresInBlock, depth);
    const std::int64_t widest = widest_tile();
    const TermBuffer products(kSquaresInBlock, widest);
    std::vector<Patch> patches(kSquaresInBlock);
    std::vector<Square<float>> squares(kSquaresInBlock);

    for (std::int64_t first = range.begin; first < range.end; first += kSquaresInBlock) {
      const std::int64_t count = std::min(kSquaresInBlock, range.end - first);
      for (std::int64_t i = 0; i < count; ++i) {
        patches[i] = finder.patch(first + i, input, zeros.data());
        squares[i] = finder.square(first + i, output, discarded.data());
      }
      transform_patches(patches.data(), count, {0, depth}, patch_terms.as_rows(depth));
      for (std::int64_t channel = 0; channel < geometry_.out_channels; channel += widest) {
        const std::int64_t width = std::min(widest, geometry_.out_channels - channel);
        for (std::int64_t term = 0; term < kTerms; ++term) {
          multiply_rows(patch_terms.term(term), count, filter_terms_.term(term) + channel * depth,
                        width, products.term(term));
        }
        if (!restore_squares(products.as_rows(width), count, {channel, channel + width}, bias,
                             squares.data()))
          return false;
      }
      if (epilogue != nullptr) finder.finish({first, first + count}, *epilogue);
    }
    return true;
  }

  void multiply_rows(const float* matrix, std::int64_t count, const float* panels,
                     std::int64_t width, float* results) const {
    const std::int64_t depth = geometry_.in_channels;
    std::array<const float*, kTileRows> rows = {};
    Tile tile = {.width = width,
                 .rows = rows.data(),
                 .depth = depth,
                 .panels = panels,
                 .panel_stride = depth * kPanelWidth};
    for (std::int64_t first = 0; first < count; first += kTileRows) {
      tile.height = std::min(kTileRows, count - first);
      for (std::int64_t i = 0; i < tile.height; ++i) {
        rows[i] = matrix + (first + i) * depth;
        tile.results[i] = results + (first + i) * width;
      }
      multiply(tile);
    }
  }

  const ConvolutionGeometry& geometry_;
  TermBuffer filter_terms_;
};

bool add_weight_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                         const float* input, const GradientShare& share) {
  const std::int64_t channels = share.channels.end - share.channels.begin;
  const Squares finder(geometry);
  const std::vector<float> zeros(std::max(geometry.in_channels, geometry.out_channels));
  const TermBuffer grad_terms(kSquaresInSum, channels);
  const std::int64_t widest = widest_tile();
  const TermBuffer patch_terms(kSquaresInSum, widest);
  const TermBuffer products(channels, widest);
  std::vector<Patch> patches(kSquaresInSum);
  std::vector<Square<const float>> squares(kSquaresInSum);
  float* totals = share.totals + share.channels.begin * share.pitch;

  for (std::int64_t first = share.items.begin; first < share.items.end; first += kSquaresInSum) {
    const std::int64_t count = std::min(kSquaresInSum, share.items.end - first);
    for (std::int64_t i = 0; i < count; ++i) {
      patches[i] = finder.patch(first + i, input, zeros.data());
      squares[i] = finder.square(first + i, output_grad, zeros.data());
    }
    transform_squares(squares.data(), count, share.channels, grad_terms.as_panels(count));
    for (std::int64_t channel = 0; channel < geometry.in_channels; channel += widest) {
      const std::int64_t width = std::min(widest, geometry.in_channels - channel);
      transform_patches(patches.data(), count, {channel, channel + width},
                        patch_terms.as_panels(count));
      for (std::int64_t term = 0; term < kTerms; ++term) {
        multiply_transposed(
            {.panels = grad_terms.term(term), .columns = channels, .depth = count},
            {.width = width, .panels = patch_terms.term(term), .panel_stride = count * kPanelWidth},
            products.term(term), width);
      }
      if (!add_to_filters(products.as_rows(width), channels, width, totals + channel, share.pitch,
                          geometry.in_channels)) {
        return false;
      }
    }
  }
  return true;
}

/// The axis as the output's gradient is convolved along it. Its padding may be negative.
ConvolutionAxis reversed(ConvolutionAxis axis) {
  std::swap(axis.input, axis.output);
  axis.padding = axis.reach(1) - 1 - axis.padding;
  return axis;
}

ConvolutionGeometry reversed(const ConvolutionGeometry& geometry) {
  return {.batch = geometry.batch,
          .groups = geometry.groups,
          .in_channels = geometry.out_channels,
          .out_channels = geometry.in_channels,
          .rows = reversed(geometry.rows),
          .columns = reversed(geometry.columns)};
}

}  // namespace

bool convolve(const ConvolutionGeometry& geometry, const float* input, const float* weight,
              const float* bias, float* output, const BoundFormula* epilogue) {
  return suits(geometry) && !is_masked(geometry, weight) &&
         Correlation(geometry, Filters::forward(geometry, weight), kTaps)
             .run(input, bias, output, epilogue);
}

bool input_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                    const float* weight, float* input_grad, const BoundFormula* epilogue) {
  const ConvolutionGeometry backward = reversed(geometry);
  return suits(backward) && !is_masked(geometry, weight) &&
         Correlation(backward, Filters::backward(geometry, weight), kFlippedTaps)
             .run(output_grad, nullptr, input_grad, epilogue);
}

bool weight_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                     const float* input, float* weight_grad) {
  if (!suits(geometry)) return false;
  std::atomic<bool> is_finite = true;
  sum_weight_gradient(geometry, square_count(geometry), weight_grad,
                      [&](const GradientShare& share) {
                        if (!add_weight_gradient(geometry, output_grad, input, share))
                          is_finite = false;
                      });
  return is_finite;
}

std::optional<std::int64_t> workspace(ConvolutionPass pass, const ConvolutionGeometry& geometry) {
  const ConvolutionGeometry seen =
      pass == ConvolutionPass::kInputGradient ? reversed(geometry) : geometry;
  if (!suits(seen)) return std::nullopt;
  if (pass != ConvolutionPass::kWeightGradient) return Correlation::workspace(seen);
  const GradientDivision division(geometry, square_count(geometry));
  const std::int64_t channels = division.most_channels_in_share;
  return division.workspace(TermBuffer::footprint(kSquaresInSum, channels) +
                            TermBuffer::footprint(kSquaresInSum, widest_tile()) +
                            TermBuffer::footprint(channels, widest_tile()));
}

}  // namespace plait::cpu::winograd
