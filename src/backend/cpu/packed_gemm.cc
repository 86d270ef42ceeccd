#include "backend/cpu/packed_gemm.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backend/cpu/gemm_tiles.h"
#include "backend/cpu/threads.h"
#include "plait/dtype.h"
#include "plait/extension/layout.h"

namespace plait::cpu {
namespace {

/// A tile's rows of `a` stay in the first-level cache, and a block of `b` in the second.
constexpr std::int64_t kBlockDepth = 256;
constexpr std::int64_t kBlockColumns = 256;
constexpr std::int64_t kBlockRows = 16 * kTileRows;
constexpr std::int64_t kRightFloats = gemm_tiles::right_floats(kBlockDepth, kBlockColumns);
constexpr std::int64_t kThreadFloats =
    kRightFloats + gemm_tiles::left_floats(kBlockRows, kBlockDepth);

/// What the first-level cache holds.
constexpr std::int64_t kCachedFloats = 8192;

/// True if one block and one thread will do, and `a` can be read where it lies.
bool is_small(const Matrix<const float>& a, const Matrix<const float>& b) {
  constexpr std::int64_t kProductsWorthThreads = 1 << 19;
  if (b.rows > kCachedFloats || b.columns > kCachedFloats) return false;
  const std::int64_t floats = gemm_tiles::right_floats(b.rows, b.columns);
  return floats <= kCachedFloats && a.rows * floats <= kProductsWorthThreads &&
         (a.column_stride == 1 || a.row_stride == 1);
}

void multiply_small(const PackedProduct& product) {
  const Matrix<const float>& b = product.b;
  alignas(64) std::array<float, kCachedFloats> packed;
  const bool can_stay = b.column_stride == 1 && b.columns % kPanelWidth == 0 &&
                        b.rows * std::abs(b.row_stride) <= kCachedFloats;
  gemm_tiles::multiply(product,
                       can_stay ? gemm_tiles::Panels{b.data, kPanelWidth, b.row_stride}
                                : gemm_tiles::pack_right(b, packed.data()),
                       nullptr);
}

/// The length of blocks that are about equal, in multiples of `unit`, and at most `longest`.
std::int64_t even_length(std::int64_t total, std::int64_t longest, std::int64_t unit) {
  return ceil_div(total, ceil_div(total, longest) * unit) * unit;
}

void multiply_part(const PackedProduct& whole, const Part& part, float* memory,
                   const FinishPart* finish) {
  const auto& [a, b, c, addend, alpha, beta] = whole;
  const std::int64_t width = even_length(part.columns, kBlockColumns, widest_tile());
  const std::int64_t step = even_length(a.columns, kBlockDepth, kPanelWidth);
  const std::int64_t height = even_length(part.rows, kBlockRows, kTileRows);
  float* packed_left = a.column_stride == 1 ? nullptr : memory + kRightFloats;
  for (std::int64_t left = 0; left < part.columns; left += width) {
    Part block = {.column = part.column + left, .columns = std::min(width, part.columns - left)};
    for (std::int64_t done = 0; done < a.columns; done += step) {
      const std::int64_t depth = std::min(step, a.columns - done);
      const Matrix<const float> right = b.part({done, depth, block.column, block.columns});
      const gemm_tiles::Panels panels = gemm_tiles::pack_right(right, memory);
      for (std::int64_t top = 0; top < part.rows; top += height) {
        block.row = part.row + top;
        block.rows = std::min(height, part.rows - top);
        gemm_tiles::multiply({.a = a.part({block.row, block.rows, done, depth}),
                              .b = right,
                              .c = c.part(block),
                              .addend = (done == 0 ? addend : Matrix<const float>(c)).part(block),
                              .alpha = alpha,
                              .beta = done == 0 ? beta : 1},
                             panels, packed_left);
        if (finish != nullptr && done + depth == a.columns) (*finish)(block);
      }
    }
  }
}

}  // namespace

bool prefers_packed_gemm(const Matrix<const float>& a, const Matrix<const float>& b) {
  constexpr std::int64_t kFewestRows = 12;
  constexpr std::int64_t kFewestColumns = 8;
  if (widest_tile() == 0) return false;
  if (is_small(a, b)) return a.rows >= 4 || b.column_stride == 1;
  if (a.rows < kFewestRows || b.columns < kFewestColumns) return false;
  const bool has_avx512 = widest_tile() > kPanelWidth;
  return !has_avx512 || (a.column_stride == 1 && b.row_stride == 1);
}

std::int64_t packed_gemm_workspace(const Matrix<const float>& a, const Matrix<const float>& b) {
  if (is_small(a, b)) return 0;
  return engine::MemoryPool::capacity_for(thread_count() * kThreadFloats * itemsize(float32));
}

void packed_gemm(const PackedProduct& product, const FinishPart* finish) {
  const Matrix<float>& c = product.c;
  if (is_small(product.a, product.b)) {
    multiply_small(product);
    if (finish != nullptr) (*finish)({.rows = c.rows, .columns = c.columns});
    return;
  }
  // Each thread packs for itself, so its part of `c` should be as near to a square as can be.
  // A row counts for more if `a` is packed too, which is done for each block of columns.
  const std::int64_t threads = thread_count();
  const std::int64_t row_cost = product.a.column_stride == 1 ? 1 : 4;
  const auto perimeter = [&](std::int64_t down) {
    return row_cost * c.rows / down + c.columns * down / threads;
  };
  std::int64_t down = 1;
  for (std::int64_t tried = 2; tried <= threads; ++tried) {
    if (threads % tried == 0 && perimeter(tried) <= perimeter(down)) down = tried;
  }
  const std::int64_t across = threads / down;
  const std::int64_t height = ceil_div(c.rows, down);
  const std::int64_t width = ceil_div(c.columns, across * kPanelWidth) * kPanelWidth;
  const std::int64_t grain = grain_for(height * width / kPanelWidth * product.a.columns);
  // One block for all threads, so that the pool's peak does not depend on their timing.
  const Scratch memory(threads * kThreadFloats * itemsize(float32));
  parallel_for(threads, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      Part part = {.row = index / across * height, .column = index % across * width};
      part.rows = std::min(height, c.rows - part.row);
      part.columns = std::min(width, c.columns - part.column);
      if (part.rows > 0 && part.columns > 0)
        multiply_part(product, part, memory.data<float>() + begin * kThreadFloats, finish);
    }
  });
}

}  // namespace plait::cpu
