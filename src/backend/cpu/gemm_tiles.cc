#include "backend/cpu/gemm_tiles.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "plait/extension/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_tiles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::gemm_tiles::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Full256<float>;
using Vector = hn::Vec<Floats>;
constexpr std::int64_t kLanes = 8;
/// The hardware does not prefetch across long strides, so packing asks this many steps ahead.
constexpr std::int64_t kLookAhead = 8;

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

/// Reads four elements from each of eight lines, and writes them as half of four rows of a panel.
HWY_INLINE void transpose_into_panel(const float* from, std::int64_t step, float* to) {
  const Floats d;
  const hn::Full128<float> half;
  const auto pair = [&](std::int64_t line) HWY_ATTR {
    return hn::Combine(d, hn::LoadU(half, from + (line + 4) * step),
                       hn::LoadU(half, from + line * step));
  };
  const auto write = [&](Vector first, Vector second, float* rows) HWY_ATTR {
    store(hn::InterleaveLower(d, first, second), rows);
    store(hn::InterleaveUpper(d, first, second), rows + kPanelWidth);
  };
  const std::array lines = {pair(0), pair(1), pair(2), pair(3)};
  write(hn::InterleaveLower(d, lines[0], lines[2]), hn::InterleaveLower(d, lines[1], lines[3]), to);
  write(hn::InterleaveUpper(d, lines[0], lines[2]), hn::InterleaveUpper(d, lines[1], lines[3]),
        to + 2 * kPanelWidth);
}

/// Each of these packs what it can do with vectors, and returns how many rows and columns that is.
std::pair<std::int64_t, std::int64_t> pack_from_columns(const Matrix<const float> b,
                                                        float* packed) {
  const std::int64_t rows = b.rows / 4 * 4;
  const std::int64_t columns = b.columns / kLanes * kLanes;
  for (std::int64_t column = 0; column < columns; column += kLanes) {
    float* to = packed + column / kPanelWidth * kPanelWidth * b.rows + column % kPanelWidth;
    const float* from = &b(0, column);
    for (std::int64_t row = 0; row < rows; row += 4) {
      // Four turns take a cache line of each column, and ask for those of the next eight.
      const float* ahead = from + (kLanes + row % 16 / 2) * b.column_stride + row;
      __builtin_prefetch(ahead, 0, 2);
      __builtin_prefetch(ahead + b.column_stride, 0, 2);
      transpose_into_panel(from + row, b.column_stride, to + row * kPanelWidth);
    }
  }
  return {rows, columns};
}

std::pair<std::int64_t, std::int64_t> pack_from_rows(const Matrix<const float> b, float* packed) {
  const std::int64_t columns = b.columns / kPanelWidth * kPanelWidth;
  // A few rows at a time: one row alone would write to a single cache set.
  for (std::int64_t first = 0; first < b.rows; first += kLookAhead) {
    const std::int64_t last = std::min(first + kLookAhead, b.rows);
    for (std::int64_t column = 0; column < columns; column += kPanelWidth) {
      for (std::int64_t row = first; row < last; ++row) {
        const float* from = b.data + row * b.row_stride + column;
        __builtin_prefetch(from + kLookAhead * b.row_stride, 0, 2);
        float* to = packed + column * b.rows + row * kPanelWidth;
        std::memcpy(to, from, kPanelWidth * sizeof(float));
      }
    }
  }
  return {b.rows, columns};
}

}  // namespace

/// Writes `a` as tiles of `kTileRows` rows, each column-major.
void pack_left(const Matrix<const float> a, float* HWY_RESTRICT packed) {
  const std::int64_t tile_step = left_floats(1, a.columns);
  for (std::int64_t column = 0; column < a.columns; ++column) {
    const float* from = &a(0, column);
    float* to = packed + column * kTileRows;
    std::int64_t row = 0;
    // The next column overwrites a vector's last two lanes.
    for (; a.row_stride == 1 && row + kLanes <= a.rows; row += kTileRows, to += tile_step) {
      __builtin_prefetch(from + row + kLookAhead * a.column_stride, 0, 2);
      store(load(from + row), to);
    }
    for (; row < a.rows; row += kTileRows, to += tile_step) {
      for (std::int64_t i = 0; i < std::min(kTileRows, a.rows - row); ++i)
        to[i] = from[(row + i) * a.row_stride];
    }
  }
}

void pack_panels(const Matrix<const float>& b, float* packed) {
  const auto place_of = [&](std::int64_t column) {
    return packed + column / kPanelWidth * kPanelWidth * b.rows + column % kPanelWidth;
  };
  // Stale lanes could be subnormal, which is slow.
  if (b.columns % kPanelWidth != 0)
    std::fill_n(place_of(b.columns / kPanelWidth * kPanelWidth), b.rows * kPanelWidth, 0.0F);
  const auto [rows, columns] = b.column_stride == 1 ? pack_from_rows(b, packed)
                               : b.row_stride == 1  ? pack_from_columns(b, packed)
                                                    : std::pair<std::int64_t, std::int64_t>();
  for (std::int64_t column = rows < b.rows ? 0 : columns; column < b.columns; ++column) {
    float* to = place_of(column);
    for (std::int64_t row = column < columns ? rows : 0; row < b.rows; ++row)
      to[row * kPanelWidth] = b(row, column);
  }
}

#else
void pack_panels(const Matrix<const float>& /*b*/, float* /*packed*/) { HWY_ABORT("needs AVX2"); }
void pack_left(const Matrix<const float> /*a*/, float* /*packed*/) { HWY_ABORT("needs AVX2"); }

#endif

}  // namespace plait::cpu::gemm_tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::gemm_tiles {

HWY_EXPORT(pack_panels);
HWY_EXPORT(pack_left);

Panels pack_right(const Matrix<const float>& b, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, packed);
  return {.data = packed, .panel_stride = b.rows * kPanelWidth, .row_step = kPanelWidth};
}

void multiply(const PackedProduct& product, const Panels& panels, float* packed_left) {
  const auto& [a, b, c, addend, alpha, beta] = product;
  if (packed_left != nullptr) HWY_DYNAMIC_DISPATCH(pack_left)(a, packed_left);
  const bool reads_rows = packed_left == nullptr && a.column_stride == 1;
  const std::int64_t widest = widest_tile();
  std::array<const float*, kTileRows> rows = {};
  Tile tile = {.rows = rows.data(),
               .depth = a.columns,
               .row_step = packed_left != nullptr ? kTileRows : a.column_stride,
               .panel_stride = panels.panel_stride,
               .panel_step = panels.row_step,
               .alpha = alpha,
               .beta = beta};
  const std::int64_t tiles = ceil_div(a.rows, kTileRows);
  for (std::int64_t index = 0, row = 0; index < tiles; ++index, row += tile.height) {
    // A low tile would wait on its few sums, so the last ones share out the shortfall.
    const std::int64_t left = a.rows - row;
    tile.height = std::min(kTileRows, packed_left != nullptr || tiles - index > 3
                                          ? left
                                          : ceil_div(left, tiles - index));
    for (std::int64_t i = 0; i < tile.height; ++i) {
      rows[i] =
          packed_left != nullptr ? packed_left + left_floats(row, a.columns) + i : &a(row + i, 0);
      tile.addends[i] = &addend(row + i, 0);
      tile.results[i] = &c(row + i, 0);
    }
    const TileKernel whole = kernel_for_tile(tile.height, widest);
    tile.panels = panels.data;
    for (std::int64_t column = 0; column < c.columns; column += widest) {
      // Meanwhile the next tile's rows come into the cache.
      for (std::int64_t k = column; reads_rows && k < std::min(column + widest, a.columns);
           k += kPanelWidth) {
        for (std::int64_t i = 0; i < kTileRows; ++i)
          __builtin_prefetch(&a(row + tile.height + i, k), 0, 2);
      }
      tile.width = std::min(widest, c.columns - column);
      tile.width == widest ? whole(tile) : cpu::multiply(tile);
      tile.panels += widest / kPanelWidth * panels.panel_stride;
      for (const float*& each : tile.addends) each += widest;
      for (float*& each : tile.results) each += widest;
    }
  }
}

}  // namespace plait::cpu::gemm_tiles
#endif
