#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/convolution_geometry.h"
#include "backend/cpu/gemm_tiles.h"
#include "operator/convolution/image.h"
#include "plait/function_ref.h"

/// The parts that Plait's own float32 convolutions share. All their arithmetic is products of a few
/// rows, read through pointers wherever they lie, with a narrow panel of the other factor.
namespace plait::cpu {

/// A `(depth, columns)` matrix that lies as one `(depth, kPanelWidth)` panel after another.
struct PanelledMatrix {
  const float* panels;
  std::int64_t columns;
  std::int64_t depth;
};
/// Multiplies the transpose of `matrix` by the panels that `tile` names. The product goes to
/// `results`, or with a `beta` of 1 is added there.
void multiply_transposed(const PanelledMatrix& matrix, Tile tile, float* results,
                         std::int64_t result_step);

/// A weight as one pass sees it: it makes `produced` channels from `depth` channels at each tap.
struct Filters {
  static Filters forward(const ConvolutionGeometry& geometry, const float* weight);
  static Filters backward(const ConvolutionGeometry& geometry, const float* weight);

  /// Writes the panel of the channels from `first` on, as `(taps, depth, kPanelWidth)`. Taps are
  /// numbered in row-major order.
  void pack(std::int64_t first, std::span<const std::int64_t> taps, float* panel) const;

  const float* weight;
  std::int64_t produced;
  std::int64_t depth;
  std::int64_t produced_step;
  std::int64_t depth_step;
  std::int64_t tap_step;
};

/// One thread's share of a weight's gradient: the sum over some items, for some output channels.
struct GradientShare {
  IndexRange items;
  /// Whole panels.
  IndexRange channels;
  /// Where to add it: a row for every output channel, of whole panels.
  float* totals;
  std::int64_t pitch;
};

/// How the sum over `items` is divided among the threads.
struct GradientDivision {
  GradientDivision(const ConvolutionGeometry& geometry, std::int64_t items);

  /// The most that all threads hold, if each takes `share_bytes` for itself.
  [[nodiscard]] std::int64_t workspace(std::int64_t share_bytes) const;

  std::int64_t pitch;
  std::int64_t item_parts;
  std::int64_t channel_parts;
  std::int64_t most_channels_in_share;
  /// 1 if the first part of the items adds to the result itself, and otherwise 0.
  std::int64_t in_place;
  /// For the other parts' totals.
  std::int64_t spare_bytes;
};

/// What scratch memory for `count` floats takes from the pool.
std::int64_t scratch_for_floats(std::int64_t count);

/// Divides the sum over `items`, which stand for equal parts of the output, among the threads, and
/// writes the total to `weight_grad`.
void sum_weight_gradient(const ConvolutionGeometry& geometry, std::int64_t items,
                         float* weight_grad, FunctionRef<void(const GradientShare&)> add_share);

}  // namespace plait::cpu
