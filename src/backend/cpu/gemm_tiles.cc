#include "backend/cpu/gemm_tiles.h"

#include <algorithm>
#include <array>
#include <utility>

#include "plait/extension/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_tiles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::gemm_tiles::HWY_NAMESPACE {

bool is_avx2() { return HWY_TARGET == HWY_AVX2; }

#if HWY_TARGET == HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Full256<float>;
using Vector = hn::Vec<Floats>;
constexpr std::int64_t kLanes = 8;
/// The hardware does not prefetch across long strides, so packing asks this many steps ahead.
constexpr std::int64_t kLookAhead = 8;

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

/// Reads four elements from each of eight lines, and writes them as half of four rows of a strip.
HWY_INLINE void transpose_into_strip(const float* from, std::int64_t step, float* to) {
  const Floats d;
  const hn::Full128<float> half;
  const auto pair = [&](std::int64_t line) HWY_ATTR {
    return hn::Combine(d, hn::LoadU(half, from + (line + 4) * step),
                       hn::LoadU(half, from + line * step));
  };
  const auto write = [&](Vector first, Vector second, float* rows) HWY_ATTR {
    store(hn::InterleaveLower(d, first, second), rows);
    store(hn::InterleaveUpper(d, first, second), rows + kStripWidth);
  };
  const std::array lines = {pair(0), pair(1), pair(2), pair(3)};
  write(hn::InterleaveLower(d, lines[0], lines[2]), hn::InterleaveLower(d, lines[1], lines[3]), to);
  write(hn::InterleaveUpper(d, lines[0], lines[2]), hn::InterleaveUpper(d, lines[1], lines[3]),
        to + 2 * kStripWidth);
}

/// Each of these packs what it can do with vectors, and returns how many rows and columns that is.
std::pair<std::int64_t, std::int64_t> pack_from_columns(const Matrix<const float> b,
                                                        float* packed) {
  const std::int64_t rows = b.rows / 4 * 4;
  const std::int64_t columns = b.columns / kLanes * kLanes;
  for (std::int64_t column = 0; column < columns; column += kLanes) {
    float* to = packed + column / kStripWidth * kStripWidth * b.rows + column % kStripWidth;
    const float* from = &b(0, column);
    for (std::int64_t row = 0; row < rows; row += 4) {
      // Four turns take a cache line of each column, and ask for those of the next eight.
      const float* ahead = from + (kLanes + row % 16 / 2) * b.column_stride + row;
      __builtin_prefetch(ahead, 0, 2);
      __builtin_prefetch(ahead + b.column_stride, 0, 2);
      transpose_into_strip(from + row, b.column_stride, to + row * kStripWidth);
    }
  }
  return {rows, columns};
}

std::pair<std::int64_t, std::int64_t> pack_from_rows(const Matrix<const float> b, float* packed) {
  const std::int64_t columns = b.columns / kStripWidth * kStripWidth;
  // A few rows at a time: one row alone would write to a single cache set.
  for (std::int64_t first = 0; first < b.rows; first += kLookAhead) {
    const std::int64_t last = std::min(first + kLookAhead, b.rows);
    for (std::int64_t column = 0; column < columns; column += kStripWidth) {
      for (std::int64_t row = first; row < last; ++row) {
        const float* from = b.data + row * b.row_stride + column;
        __builtin_prefetch(from + kLookAhead * b.row_stride, 0, 2);
        float* to = packed + column * b.rows + row * kStripWidth;
        store(load(from), to);
        store(load(from + kLanes), to + kLanes);
      }
    }
  }
  return {b.rows, columns};
}

/// Writes `a` as tiles of `kTileHeight` rows, each column-major.
void pack_left(const Matrix<const float> a, float* HWY_RESTRICT packed) {
  const std::int64_t tile_step = left_floats(1, a.columns);
  for (std::int64_t column = 0; column < a.columns; ++column) {
    const float* from = &a(0, column);
    float* to = packed + column * kTileHeight;
    std::int64_t row = 0;
    // The next column overwrites a vector's last two lanes.
    for (; a.row_stride == 1 && row + kLanes <= a.rows; row += kTileHeight, to += tile_step) {
      __builtin_prefetch(from + row + kLookAhead * a.column_stride, 0, 2);
      store(load(from + row), to);
    }
    for (; row < a.rows; row += kTileHeight, to += tile_step) {
      for (std::int64_t i = 0; i < std::min(kTileHeight, a.rows - row); ++i)
        to[i] = from[(row + i) * a.row_stride];
    }
  }
}

/// A tile's rows of `a`, one strip, and where their product goes.
struct Tile {
  const float* left;
  /// Along whichever axis of `a` is not contiguous.
  std::int64_t left_step;
  const float* strip;
  std::int64_t strip_step;
  std::int64_t depth;
  const float* addend;
  std::int64_t addend_step;
  float* result;
  std::int64_t result_step;
  float alpha;
  float beta;
};

template <bool kRowMajor, std::int64_t kHeight, std::int64_t kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  const Floats d;
  std::array<std::array<Vector, kVectors>, kHeight> sums;
  const auto for_each_sum = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 6
    for (std::int64_t row = 0; row < kHeight; ++row) {
#pragma GCC unroll 2
      for (std::int64_t i = 0; i < kVectors; ++i) visit(row, i, sums[row][i]);
    }
  };
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
    sum = hn::Zero(d);
    if (i == 0) __builtin_prefetch(tile.result + row * tile.result_step + kVectors * kLanes - 1, 1);
  });
  const float* left = tile.left;
  const float* strip = tile.strip;
  const std::int64_t left_step = tile.left_step;
  const std::int64_t strip_step = tile.strip_step;
#pragma GCC unroll 4
  for (std::int64_t k = tile.depth; k > 0; --k) {
    const std::array right = {load(strip), load(strip + (kVectors - 1) * kLanes)};
    for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
      sum = hn::MulAdd(hn::Set(d, left[kRowMajor ? row * left_step : row]), right[i], sum);
    });
    left += kRowMajor ? 1 : left_step;
    strip += strip_step;
  }
  const Vector alpha = hn::Set(d, tile.alpha);
  for_each_sum([&](std::int64_t, std::int64_t, Vector& sum)
                   HWY_ATTR { sum = hn::Mul(sum, alpha); });
  if (tile.beta != 0) {
    const Vector beta = hn::Set(d, tile.beta);
    for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum) HWY_ATTR {
      sum = hn::MulAdd(load(tile.addend + row * tile.addend_step + i * kLanes), beta, sum);
    });
  }
  float* result = tile.result;
  const std::int64_t result_step = tile.result_step;
  for_each_sum([&](std::int64_t row, std::int64_t i, Vector& sum)
                   HWY_ATTR { store(sum, result + row * result_step + i * kLanes); });
}

using TileFunction = void (*)(const Tile&);

template <bool kRowMajor, std::int64_t kVectors>
constexpr std::array<TileFunction, kTileHeight> kByHeight = {
    multiply_tile<kRowMajor, 1, kVectors>, multiply_tile<kRowMajor, 2, kVectors>,
    multiply_tile<kRowMajor, 3, kVectors>, multiply_tile<kRowMajor, 4, kVectors>,
    multiply_tile<kRowMajor, 5, kVectors>, multiply_tile<kRowMajor, 6, kVectors>};

/// A tile that does not fill its vectors goes through one that does.
void multiply_edge(TileFunction function, const Tile& tile, std::int64_t height,
                   std::int64_t width) {
  std::array<float, kTileHeight * kStripWidth> values;
  Tile whole = tile;
  whole.beta = 0;
  whole.result = values.data();
  whole.result_step = kStripWidth;
  function(whole);
  for (std::int64_t row = 0; row < height; ++row) {
    for (std::int64_t i = 0; i < width; ++i) {
      const float added = tile.beta == 0 ? 0 : tile.beta * tile.addend[row * tile.addend_step + i];
      tile.result[row * tile.result_step + i] = values[row * kStripWidth + i] + added;
    }
  }
}

/// All strips for one tile's rows. Meanwhile it asks for as many rows from `upcoming`, if any.
template <bool kRowMajor>
HWY_INLINE void multiply_rows(Tile tile, std::int64_t height, std::int64_t columns,
                              std::int64_t strip_step, const float* upcoming) {
  for (std::int64_t column = 0; column < columns; column += kStripWidth) {
    if (upcoming != nullptr && column < tile.depth) {
      for (std::int64_t row = 0; row < kTileHeight; ++row)
        __builtin_prefetch(upcoming + row * tile.left_step + column, 0, 2);
    }
    const std::int64_t width = std::min(kStripWidth, columns - column);
    const TileFunction function =
        (width > kLanes ? kByHeight<kRowMajor, 2> : kByHeight<kRowMajor, 1>)[height - 1];
    width % kLanes == 0 ? function(tile) : multiply_edge(function, tile, height, width);
    tile.strip += strip_step;
    tile.addend += kStripWidth;
    tile.result += kStripWidth;
  }
}

}  // namespace

void pack_strips(const Matrix<const float>& b, float* packed) {
  const auto [rows, columns] = b.column_stride == 1 ? pack_from_rows(b, packed)
                               : b.row_stride == 1  ? pack_from_columns(b, packed)
                                                    : std::pair<std::int64_t, std::int64_t>();
  const auto place_of = [&](std::int64_t column) {
    return packed + column / kStripWidth * kStripWidth * b.rows + column % kStripWidth;
  };
  if (b.columns % kLanes != 0) {
    // Stale lanes could be subnormal, which is slow.
    float* last = place_of(b.columns / kLanes * kLanes);
    for (std::int64_t row = 0; row < b.rows; ++row)
      store(hn::Zero(Floats()), last + row * kStripWidth);
  }
  for (std::int64_t column = rows < b.rows ? 0 : columns; column < b.columns; ++column) {
    float* to = place_of(column);
    for (std::int64_t row = column < columns ? rows : 0; row < b.rows; ++row)
      to[row * kStripWidth] = b(row, column);
  }
}

void multiply_tiles(const PackedProduct& product, const Strips& strips, float* packed_left) {
  const auto& [a, b, c, addend, alpha, beta] = product;
  if (packed_left != nullptr) pack_left(a, packed_left);
  const std::int64_t tiles = ceil_div(a.rows, kTileHeight);
  for (std::int64_t index = 0, row = 0; index < tiles; ++index) {
    // A low tile would wait on its few sums, so the last ones share out the shortfall.
    const std::int64_t left = a.rows - row;
    const std::int64_t height = std::min(kTileHeight, packed_left != nullptr || tiles - index > 3
                                                          ? left
                                                          : ceil_div(left, tiles - index));
    Tile tile = {.left = &a(row, 0),
                 .left_step = a.column_stride,
                 .strip = strips.data,
                 .strip_step = strips.row_step,
                 .depth = a.columns,
                 .addend = &addend(row, 0),
                 .addend_step = addend.row_stride,
                 .result = &c(row, 0),
                 .result_step = c.row_stride,
                 .alpha = alpha,
                 .beta = beta};
    if (packed_left == nullptr && a.column_stride == 1) {
      tile.left_step = a.row_stride;
      multiply_rows<true>(tile, height, c.columns, strips.strip_step,
                          tile.left + height * a.row_stride);
    } else {
      if (packed_left != nullptr) {
        tile.left = packed_left + left_floats(row, a.columns);
        tile.left_step = kTileHeight;
      }
      multiply_rows<false>(tile, height, c.columns, strips.strip_step, nullptr);
    }
    row += height;
  }
}

#else
void pack_strips(const Matrix<const float>& /*b*/, float* /*packed*/) { HWY_ABORT("needs AVX2"); }
void multiply_tiles(const PackedProduct& /*product*/, const Strips& /*strips*/, float* /*packed*/) {
  HWY_ABORT("needs AVX2");
}
#endif

}  // namespace plait::cpu::gemm_tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::gemm_tiles {

HWY_EXPORT(is_avx2);
HWY_EXPORT(pack_strips);
HWY_EXPORT(multiply_tiles);

bool suit_processor() { return HWY_DYNAMIC_DISPATCH(is_avx2)(); }

Strips pack_right(const Matrix<const float>& b, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack_strips)(b, packed);
  return {.data = packed, .strip_step = b.rows * kStripWidth, .row_step = kStripWidth};
}

void multiply(const PackedProduct& product, const Strips& strips, float* packed_left) {
  HWY_DYNAMIC_DISPATCH(multiply_tiles)(product, strips, packed_left);
}

}  // namespace plait::cpu::gemm_tiles
#endif
