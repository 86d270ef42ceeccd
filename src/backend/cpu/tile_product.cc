#include "backend/cpu/tile_product.h"

#include <algorithm>

#include "plait/extension/layout.h"

namespace plait::cpu {
namespace {

/// An odd number of cache lines, so that a tile's rows use different sets of the cache.
std::int64_t pitch_for(std::int64_t words) {
  return (ceil_div(words, kPanelWidth) | 1) * kPanelWidth;
}

}  // namespace

bool is_ready_as_left(const AnyMatrix& a, Packing packing) {
  if (packing == Packing::kPairs) {
    return a.data.dtype == bfloat16 && a.column_stride == 1 && a.columns % 2 == 0 &&
           a.row_stride % 2 == 0;
  }
  // Columns that are far apart would fall into a few sets of the cache.
  constexpr std::int64_t kCachedFloats = 8192;
  return packing == Packing::kFloats && a.data.dtype == float32 &&
         (a.column_stride == 1 || a.columns * std::abs(a.column_stride) <= kCachedFloats);
}

std::int64_t left_words(std::int64_t rows, std::int64_t depth_in_words) {
  return std::max(panel_words(depth_in_words, rows), rows * pitch_for(depth_in_words));
}

LeftFactor prepare_left(const AnyMatrix& a, Packing packing, Word* memory) {
  if (is_ready_as_left(a, packing) &&
      reinterpret_cast<std::uintptr_t>(a.data.address) % sizeof(Word) == 0) {
    return {a.data.as<Word>(), a.row_stride / elements_in_word(packing), a.column_stride};
  }
  if (a.row_stride == 1 && a.column_stride != 1) {
    const Panels panels = pack_panels(a.transposed(), packing, memory);
    return {panels.data, 1, panels.row_step, panels.panel_stride};
  }
  const std::int64_t pitch = pitch_for(words_for(a.columns, packing));
  pack_rows(a, packing, memory, pitch);
  return {memory, pitch};
}

void multiply_tiles(const LeftFactor& left, const Panels& right, std::int64_t depth,
                    Packing packing, const Outcome& outcome) {
  const auto& [c, alpha, beta, addend] = outcome;
  const std::int64_t widest = widest_tile();
  const std::int64_t bytes = itemsize(c.data.dtype);
  Tile tile = {.packing = packing,
               .depth = depth,
               .row_step = left.step,
               .panel_stride = right.panel_stride,
               .panel_step = right.row_step,
               .alpha = alpha,
               .beta = beta,
               .result_dtype = c.data.dtype};
  // While a row of tiles is worked on, the next one's rows come into the cache, a part each tile.
  const std::int64_t fetched = left.step == 1 ? ceil_div(depth, ceil_div(c.columns, widest)) : 0;
  for (std::int64_t row = 0; row < c.rows; row += tile.height) {
    tile.height = next_tile_height(c.rows - row);
    for (std::int64_t i = 0; i < kTileRows; ++i) {
      tile.rows[i] = left.row(row + i);
      tile.addends[i] = addend.data + (row + i) * addend.row_stride;
      tile.results[i] = c.data.address + (row + i) * c.row_stride * bytes;
    }
    tile.width = widest;
    const TileKernel whole = kernel_for(tile);
    tile.panels = right.data;
    for (std::int64_t column = 0, k = 0; column < c.columns; column += widest) {
      for (const std::int64_t end = std::min(k + fetched, depth); k < end; k += kPanelWidth) {
        for (const Word* each : tile.rows)
          __builtin_prefetch(each + kTileRows * left.row_stride + k, 0, 2);
      }
      tile.width = std::min(widest, c.columns - column);
      tile.width == widest ? whole(tile) : multiply(tile);
      tile.panels += widest / kPanelWidth * right.panel_stride;
      for (const float*& each : tile.addends) each += widest;
      for (void*& each : tile.results) each = static_cast<std::byte*>(each) + widest * bytes;
    }
  }
}

}  // namespace plait::cpu
