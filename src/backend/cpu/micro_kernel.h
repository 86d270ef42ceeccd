#pragma once

#include <array>
#include <cstdint>

#include "plait/dtype.h"

/// The innermost loop of Plait's own matmuls, convolutions, attention and recurrences, for every
/// vector width.
///
/// It multiplies a few rows, read through pointers wherever they lie, by *panels*: runs of
/// `kPanelWidth` columns of the other factor. The float32 sums stay in registers, which hold one
/// panel's with AVX2 and four panels' with AVX-512.
namespace plait::cpu {

inline constexpr std::int64_t kTileRows = 6;
inline constexpr std::int64_t kPanelWidth = 16;

/// 32 bits of a factor: one float32, or two bfloat16s that are neighbours along the summed axis.
using Word = float;

/// What the words of a product's factors hold.
enum class Packing : std::uint8_t {
  kFloats,
  /// Floats that bfloat16 can represent, for a processor that cannot multiply pairs.
  kRoundedFloats,
  kPairs,
};

/// The packing for factors that have, or are to be rounded to, this dtype.
Packing packing_for(DType precision);

constexpr std::int64_t elements_in_word(Packing packing) {
  return packing == Packing::kPairs ? 2 : 1;
}
constexpr std::int64_t words_for(std::int64_t elements, Packing packing) {
  return packing == Packing::kPairs ? (elements + 1) / 2 : elements;
}

/// The most columns that a tile may have: a multiple of `kPanelWidth`.
std::int64_t widest_tile();

/// `results[r][j] = alpha * (sum over k of rows[r][k] * right[k][j]) + beta * addends[r][j]`.
struct Tile {
  static constexpr std::int64_t kAtStart = 0;

  Packing packing = Packing::kFloats;
  std::int64_t height = kTileRows;
  std::int64_t width = kPanelWidth;
  /// Each row is `runs` runs of `depth` words, `row_step` apart, which start at `run_offsets`.
  std::array<const Word*, kTileRows> rows = {};
  const std::int64_t* run_offsets = &kAtStart;
  std::int64_t runs = 1;
  std::int64_t depth = 0;
  std::int64_t row_step = 1;
  /// If not 0, each column has rows of its own, as in a depthwise convolution. Those of a panel's
  /// columns lie side by side, and the next panel's this much further on.
  std::int64_t row_panel_stride = 0;
  /// Row `k` of panel `p` is at `panels + p * panel_stride + k * panel_step`. The last panel is
  /// read whole, whatever the width.
  const Word* panels = nullptr;
  std::int64_t panel_stride = 0;
  std::int64_t panel_step = kPanelWidth;
  float alpha = 1;
  /// With 0, the addends are not read. They may be the results.
  float beta = 0;
  std::array<const float*, kTileRows> addends = {};
  /// Of any floating dtype but float64.
  std::array<void*, kTileRows> results = {};
  DType result_dtype = float32;
};

using TileKernel = void (*)(const Tile& tile);

/// The kernel for tiles of this packing and size.
TileKernel kernel_for(const Tile& tile);

inline void multiply(const Tile& tile) { kernel_for(tile)(tile); }

/// The height of the next tile, if `rows` are left. A low tile would wait on its few sums, so the
/// last ones share out the shortfall.
constexpr std::int64_t next_tile_height(std::int64_t rows) {
  const std::int64_t tiles = (rows + kTileRows - 1) / kTileRows;
  return tiles > 3 ? kTileRows : (rows + tiles - 1) / tiles;
}

}  // namespace plait::cpu
