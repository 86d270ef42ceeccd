#include "backend/cpu/few_rows_gemm.h"

#include <algorithm>
#include <array>

#include "backend/cpu/packing.h"
#include "backend/cpu/threads.h"
#include "plait/extension/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/few_rows_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::Matrix;
using Floats = hn::CappedTag<float, cpu::kPanelWidth>;
using Vector = hn::Vec<Floats>;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(Floats()));
constexpr std::int64_t kMostRows = kLanes == cpu::kPanelWidth ? 4 : 2;
/// The columns or rows of `b` that are read side by side.
constexpr std::int64_t kStreams = 4;

template <bool kRounds, class Stored>
HWY_INLINE Vector load_right(const Stored* from, std::int64_t count) {
  const Vector value = load_widened(Floats(), from, count);
  return kRounds ? rounded_to_bfloat16(Floats(), value) : value;
}

#if HWY_TARGET != HWY_SCALAR
/// Adds up the groups of four lanes.
template <class D>
HWY_INLINE auto join_quads(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return join_quads(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}
#endif

/// Adds the sum of each vector's lanes to one of `totals`. The vectors share their shuffles, which
/// are much of the work of a short dot product.
HWY_INLINE void add_lane_sums(const std::array<Vector, kStreams>& x, float* totals) {
#if HWY_TARGET == HWY_SCALAR
  for (std::int64_t j = 0; j < kStreams; ++j) totals[j] += hn::GetLane(x[j]);
#else
  const Floats d;
  const auto join = [d](Vector a, Vector b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  };
  const hn::FixedTag<float, kStreams> quad;
  const auto sums = join_quads(d, join(join(x[0], x[2]), join(x[1], x[3])));
  hn::StoreU(hn::Add(hn::LoadU(quad, totals), sums), quad, totals);
#endif
}

/// Each sum is a dot product with a contiguous column.
template <std::int64_t kRows, bool kRounds, class Stored>
HWY_NOINLINE HWY_FLATTEN void add_dot_products(const Matrix<const float> a,
                                               const Matrix<const Stored> b,
                                               const Matrix<float> c) {
  const Floats d;
  // With short or narrow columns, the next group is too near to hide the memory's latency.
  constexpr std::int64_t kLeastAhead = 8192 / sizeof(Stored);
  const std::int64_t group = kStreams * b.column_stride;
  const std::int64_t ahead = group > 0 ? ceil_div(kLeastAhead, group) * group : group;
  // The hardware follows a longer column by itself, and does so better alone.
  const bool prefetches = b.rows * sizeof(Stored) <= 4096;
  for (std::int64_t column = 0; column < b.columns; column += kStreams) {
    std::array<const Stored*, kStreams> lines;
    for (std::int64_t j = 0; j < kStreams; ++j)
      lines[j] = b.at(0, std::min(column + j, b.columns - 1));
    std::array<std::array<Vector, kStreams>, kRows> sums;
    for (auto& row : sums) row.fill(hn::Zero(d));
    const auto add = [&](std::int64_t k, std::int64_t count) HWY_ATTR {
      for (std::int64_t j = 0; j < kStreams; ++j) {
        if (prefetches) __builtin_prefetch(lines[j] + k + ahead, 0, 3);
        const Vector right = load_right<kRounds>(lines[j] + k, count);
        for (std::int64_t i = 0; i < kRows; ++i)
          sums[i][j] =
              hn::MulAdd(load_first(d, a.data + i * a.row_stride + k, count), right, sums[i][j]);
      }
    };
    std::int64_t k = 0;
    for (; k + kLanes <= b.rows; k += kLanes) add(k, kLanes);
    if (k < b.rows) add(k, b.rows - k);
    for (std::int64_t i = 0; i < kRows; ++i) add_lane_sums(sums[i], c.at(i, column));
  }
}

/// Each contiguous row of `b` is scaled and added.
template <std::int64_t kRows, bool kRounds, class Stored>
HWY_NOINLINE HWY_FLATTEN void add_scaled_rows(const Matrix<const float> a,
                                              const Matrix<const Stored> b, const Matrix<float> c) {
  const Floats d;
  const auto add_rows = [&]<std::int64_t kCount>(std::int64_t k) HWY_ATTR {
    std::array<std::array<Vector, kCount>, kRows> factors;
    for (std::int64_t i = 0; i < kRows; ++i) {
      for (std::int64_t j = 0; j < kCount; ++j) factors[i][j] = hn::Set(d, a(i, k + j));
    }
    const auto add = [&](std::int64_t column, std::int64_t count) HWY_ATTR {
      std::array<Vector, kCount> right;
      for (std::int64_t j = 0; j < kCount; ++j) {
        const Stored* from = b.data + (k + j) * b.row_stride + column;
        __builtin_prefetch(from + 2 * kStreams * b.row_stride, 0, 3);
        right[j] = load_right<kRounds>(from, count);
      }
      for (std::int64_t i = 0; i < kRows; ++i) {
        float* total = c.data + i * c.row_stride + column;
        Vector sum = hn::LoadU(d, total);
        for (std::int64_t j = 0; j < kCount; ++j) sum = hn::MulAdd(factors[i][j], right[j], sum);
        hn::StoreU(sum, d, total);
      }
    };
    std::int64_t column = 0;
    for (; column + kLanes <= b.columns; column += kLanes) add(column, kLanes);
    if (column < b.columns) add(column, b.columns - column);
  };
  std::int64_t k = 0;
  for (; k + kStreams <= b.rows; k += kStreams) add_rows.template operator()<kStreams>(k);
  for (; k < b.rows; ++k) add_rows.template operator()<1>(k);
}

template <std::int64_t kRows, bool kRounds, class Stored>
void add_rows_product(Matrix<const float> a, const Matrix<const Stored>& b, Matrix<float> c) {
  for (; a.rows >= kRows; a = a.row_range(kRows, a.rows - kRows), c.data += kRows * c.row_stride) {
    b.row_stride == 1 && (b.column_stride != 1 || b.columns == 1)
        ? add_dot_products<kRows, kRounds>(a, b, c)
        : add_scaled_rows<kRows, kRounds>(a, b, c);
  }
  if constexpr (kRows > 1) add_rows_product<kRows - 1, kRounds>(a, b, c);
}

}  // namespace

/// `c += a * b`. The rows of `c` are padded to whole panels, and the padding gets junk.
void add_product(const Matrix<const float>& a, const cpu::AnyMatrix& b, bool rounds,
                 const Matrix<float>& c) {
  if (b.data.dtype == bfloat16)
    return add_rows_product<kMostRows, false>(a, typed<const BFloat16>(b), c);
  if (b.data.dtype == int8)
    return add_rows_product<kMostRows, false>(a, typed<const std::int8_t>(b), c);
  if (b.data.dtype == float16) {
    return rounds ? add_rows_product<1, true>(a, typed<const Float16>(b), c)
                  : add_rows_product<1, false>(a, typed<const Float16>(b), c);
  }
  rounds ? add_rows_product<kMostRows, true>(a, typed<const float>(b), c)
         : add_rows_product<kMostRows, false>(a, typed<const float>(b), c);
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(add_product);

namespace cpu {
namespace {

constexpr std::int64_t kMostRowsInAll = 8;
constexpr std::int64_t kBlockColumns = 1024;
/// Each block's sums start at zero, so that the error grows slowly with the depth.
constexpr std::int64_t kBlockDepth = 4096;

std::int64_t pitch_of(const Part& part) {
  return ceil_div(part.columns, kPanelWidth) * kPanelWidth;
}

/// Writes the sums for some columns and one block of the depth. `left` has the float32 values of
/// `a`.
void sum_block(const Product& product, const Matrix<const float>& left, const Part& part,
               std::int64_t block, float* sums) {
  const std::int64_t first = block * kBlockDepth;
  const std::int64_t depth = std::min(kBlockDepth, left.columns - first);
  std::fill_n(sums, part.rows * pitch_of(part), 0.0F);
  HWY_DYNAMIC_DISPATCH(add_product)
  (left.column_range(first, depth), product.b.part({first, depth, part.column, part.columns}),
   product.precision() == bfloat16, {sums, part.rows, part.columns, pitch_of(part)});
}

/// Works out some columns. `write_block(block, sums)` does what `sum_block` does.
void multiply_columns(const Product& product, const Part& part,
                      FunctionRef<void(std::int64_t, float*)> write_block) {
  const auto& [a, b, c, alpha, beta, bias, finish] = product;
  alignas(64) std::array<float, kMostRowsInAll * kBlockColumns> totals;
  alignas(64) std::array<float, kMostRowsInAll * kBlockColumns> later;
  const std::int64_t pitch = pitch_of(part);
  write_block(0, totals.data());
  for (std::int64_t block = 1; block * kBlockDepth < b.rows; ++block) {
    write_block(block, later.data());
    for (std::int64_t i = 0; i < c.rows * pitch; ++i) totals[i] += later[i];
  }
  const auto scale = static_cast<float>(alpha);
  const float weight = bias.present() ? 1 : static_cast<float>(beta);
  for (std::int64_t row = 0; row < c.rows && (scale != 1 || weight != 0); ++row) {
    float* total = &totals[row * pitch];
    for (std::int64_t i = 0; i < part.columns; ++i) total[i] *= scale;
    if (weight == 0) continue;
    pack_rows({bias.present() ? bias + part.column : c.at(row, part.column), 1, part.columns},
              Packing::kFloats, later.data(), 0);
    for (std::int64_t i = 0; i < part.columns; ++i) total[i] += weight * later[i];
  }
  store_rows({totals.data(), c.rows, part.columns, pitch}, c.part(part));
  if (finish != nullptr) (*finish)(part);
}

/// With one panel of columns, threads share the depth. This is the memory for each block's sums
/// then, and otherwise 0.
std::int64_t bytes_of_shared_blocks(const Product& product) {
  const std::int64_t blocks = ceil_div(product.b.rows, kBlockDepth);
  if (product.c.columns > kPanelWidth || blocks < 4) return 0;
  return blocks * product.c.rows * kPanelWidth * itemsize(float32);
}

void multiply_sharing_depth(const Product& product, const Matrix<const float>& left) {
  const Part whole = {0, left.rows, 0, product.c.columns};
  const std::int64_t size = left.rows * kPanelWidth;
  const Scratch memory(bytes_of_shared_blocks(product));
  parallel_for(ceil_div(left.columns, kBlockDepth), grain_for(kBlockDepth * whole.columns),
               [&](std::int64_t block, std::int64_t end) {
                 for (; block < end; ++block)
                   sum_block(product, left, whole, block, memory.data<float>() + block * size);
               });
  multiply_columns(product, whole, [&](std::int64_t block, float* sums) {
    std::copy_n(memory.data<float>() + block * size, size, sums);
  });
}

bool needs_copy_of_left(const Product& product) {
  return product.a.data.dtype != float32 || product.precision() == bfloat16 ||
         product.a.column_stride != 1;
}

}  // namespace

bool suits_few_rows_gemm(const Product& product) {
  const AnyMatrix& b = product.b;
  // Shorter dot products spend their time in adding up their lanes.
  constexpr std::int64_t kShortest = 32;
  if (b.row_stride == 1 && b.column_stride != 1)
    return product.a.rows <= (b.rows >= 8 * kShortest ? kMostRowsInAll
                              : b.rows >= kShortest   ? 3
                                                      : 0);
  return b.column_stride == 1 && product.a.rows <= kMostRowsInAll / 2;
}

void few_rows_gemm(const Product& product) {
  const auto& [a, b, c, alpha, beta, bias, finish] = product;
  Matrix<const float> left = typed<const float>(a);
  std::optional<Scratch> memory;
  if (needs_copy_of_left(product)) {
    auto* floats = memory.emplace(a.rows * a.columns * itemsize(float32)).data<float>();
    pack_rows(a, product.precision() == bfloat16 ? Packing::kRoundedFloats : Packing::kFloats,
              floats, a.columns);
    left = {floats, a.rows, a.columns};
  }
  if (bytes_of_shared_blocks(product) > 0) return multiply_sharing_depth(product, left);
  // Several passes over a block of columns find it in the cache.
  const std::int64_t step = a.rows > 2 && b.column_stride != 1 ? 4 * kPanelWidth : kBlockColumns;
  parallel_for(ceil_div(c.columns, kPanelWidth), grain_for(kPanelWidth * b.rows),
               [&](std::int64_t begin, std::int64_t end) {
                 const std::int64_t last = std::min(end * kPanelWidth, product.c.columns);
                 for (std::int64_t first = begin * kPanelWidth; first < last; first += step) {
                   const Part part = {0, left.rows, first, std::min(step, last - first)};
                   multiply_columns(product, part, [&](std::int64_t block, float* sums) {
                     sum_block(product, left, part, block, sums);
                   });
                 }
               });
}

std::int64_t few_rows_gemm_workspace(const Product& product) {
  const AnyMatrix& a = product.a;
  const std::int64_t shared = bytes_of_shared_blocks(product);
  return (needs_copy_of_left(product) ? Scratch::footprint(a.rows * a.columns * itemsize(float32))
                                      : 0) +
         (shared > 0 ? Scratch::footprint(shared) : 0);
}

}  // namespace cpu
}  // namespace plait
#endif
