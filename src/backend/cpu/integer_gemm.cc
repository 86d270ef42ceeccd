#include "backend/cpu/integer_gemm.h"

#include <algorithm>
#include <array>

#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

/// Adds `row * block` to `sums`. Unsigned arithmetic wraps, where signed overflow is undefined.
void add_row_product(const std::int64_t* HWY_RESTRICT row,
                     const cpu::Matrix<const std::int64_t>& block,
                     std::int64_t* HWY_RESTRICT sums) {
  const auto term = [&](std::int64_t k, std::int64_t column) HWY_ATTR {
    return static_cast<std::uint64_t>(row[k]) * block.data[k * block.row_stride + column];
  };
  const std::int64_t width = block.columns;
  std::int64_t k = 0;
  for (; k + 4 <= block.rows; k += 4) {
    for (std::int64_t j = 0; j < width; ++j)
      sums[j] = static_cast<std::int64_t>(sums[j] + term(k, j) + term(k + 1, j) + term(k + 2, j) +
                                          term(k + 3, j));
  }
  for (; k < block.rows; ++k) {
    for (std::int64_t j = 0; j < width; ++j)
      sums[j] = static_cast<std::int64_t>(sums[j] + term(k, j));
  }
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(add_row_product);

namespace cpu {
namespace {

/// A block of `b`, widened to int64, stays in the first-level cache while the rows of `a` pass by.
constexpr std::int64_t kBlockWidth = 64;
constexpr std::int64_t kBlockDepth = 48;

/// `c` holds the sums between blocks. Its own width is enough for them, since they wrap.
void multiply_rows(const AnyMatrix& a, const AnyMatrix& b, const AnyMatrix& c) {
  const auto dtype = static_cast<std::size_t>(c.data.dtype);
  const auto load = tile_loops<std::int64_t>().load[dtype];
  const auto store = tile_loops<std::int64_t>().store[dtype];
  alignas(64) std::array<std::int64_t, kBlockDepth * kBlockWidth> block;
  alignas(64) std::array<std::int64_t, kBlockWidth> sums;
  std::array<std::int64_t, kBlockDepth> factors;
  for (std::int64_t left = 0; left < c.columns; left += kBlockWidth) {
    const std::int64_t width = std::min(kBlockWidth, c.columns - left);
    for (std::int64_t top = 0; top == 0 || top < b.rows; top += kBlockDepth) {
      const std::int64_t depth = std::min(kBlockDepth, b.rows - top);
      for (std::int64_t k = 0; k < depth; ++k)
        load(b.at(top + k, left).address, b.column_stride, &block[k * kBlockWidth], width);
      for (std::int64_t row = 0; row < c.rows; ++row) {
        if (top == 0) {
          sums.fill(0);
        } else {
          load(c.at(row, left).address, c.column_stride, sums.data(), width);
        }
        if (depth > 0) load(a.at(row, top).address, a.column_stride, factors.data(), depth);
        HWY_DYNAMIC_DISPATCH(add_row_product)
        (factors.data(), {block.data(), depth, width, kBlockWidth}, sums.data());
        store(sums.data(), c.at(row, left).address, c.column_stride, width);
      }
    }
  }
}

}  // namespace

void integer_gemm(const AnyMatrix& a, const AnyMatrix& b, const AnyMatrix& c) {
  // Vectors run along the rows of `c`.
  if (c.columns < kBlockWidth / 4 && c.rows > c.columns)
    return integer_gemm(b.transposed(), a.transposed(), c.transposed());
  parallel_for(c.rows, grain_for(b.rows * b.columns), [&](std::int64_t begin, std::int64_t end) {
    multiply_rows(a.row_range(begin, end - begin), b, c.row_range(begin, end - begin));
  });
}

}  // namespace cpu
}  // namespace plait
#endif
