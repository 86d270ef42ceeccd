#include "backend/cpu/copy.h"

#include <algorithm>
#include <array>
#include <span>

#include "backend/cpu/evaluate.h"
#include "backend/cpu/threads.h"
#include "backend/strided_loop.h"
#include "core/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/copy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::AnyMatrix;
using cpu::Matrix;

/// A shorter row costs more in its loop than in its elements.
constexpr std::int64_t kShortRow = 8;

template <class Word>
std::int64_t place_in_line(const Word* word) {
  return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(word) % 64 / sizeof(Word));
}

/// Fills at least a vector's worth of `to` from `vector_at(i)`. Only the first and the last store,
/// which overlap the others, can straddle cache lines.
template <class Word, class VectorAt>
HWY_INLINE void store_vectors(Word* to, std::int64_t count, const VectorAt& vector_at) {
  const std::int64_t lanes = lane_count<Word>();
  const auto store = [&](std::int64_t i)
                         HWY_ATTR { hn::StoreU(vector_at(i), hn::ScalableTag<Word>(), to + i); };
  store(0);
  for (std::int64_t i = lanes - place_in_line(to) % lanes; i < count - lanes; i += lanes) store(i);
  store(count - lanes);
}

/// For rows of a few cache lines, `memcpy` spends its time in choosing an algorithm. On AMD's
/// processors it is also ten times slower if the target is a few bytes further into its page.
template <class Word>
HWY_INLINE void copy_contiguous(const Word* from, Word* to, std::int64_t count) {
  const std::int64_t lanes = lane_count<Word>();
  if (count < lanes || lanes == 1 ||
      (count > 64 * lanes && place_in_line(from) == place_in_line(to)))
    return static_cast<void>(std::copy_n(from, count, to));
  store_vectors(to, count, [&](std::int64_t i) HWY_ATTR {
    return hn::LoadU(hn::ScalableTag<Word>(), from + i);
  });
}

/// `to[i] = from[-i]`, for at least a vector.
template <class Word>
HWY_INLINE void copy_reversed(const Word* from, Word* to, std::int64_t count) {
  const hn::ScalableTag<Word> d;
  store_vectors(to, count, [&](std::int64_t i) HWY_ATTR {
    return hn::Reverse(d, hn::LoadU(d, from - i - (lane_count<Word>() - 1)));
  });
}

template <class Word>
HWY_INLINE void copy_run(const Word* HWY_RESTRICT from, std::int64_t from_stride,
                         Word* HWY_RESTRICT to, std::int64_t to_stride, std::int64_t count) {
  // The compiler vectorises each stride that it is told of.
  const auto with_stride = [&](std::int64_t stride) HWY_ATTR {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  };
  if (to_stride != 1) {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  } else if (from_stride == 1) {
    copy_contiguous(from, to, count);
  } else if (from_stride == 0) {
    with_stride(0);
  } else if (from_stride == -1) {
    if constexpr (sizeof(Word) >= 4) {
      if (count >= lane_count<Word>()) return copy_reversed(from, to, count);
    }
    with_stride(-1);
  } else if (from_stride == 2) {
    with_stride(2);
  } else {
    with_stride(from_stride);
  }
}

template <class Word>
HWY_INLINE void copy_by_rows(Matrix<const Word> from, Matrix<Word> to) {
  if (to.columns < kShortRow && to.rows > to.columns) {
    from = from.transposed();
    to = to.transposed();
  }
  for (std::int64_t row = 0; row < to.rows; ++row)
    copy_run(from.at(row, 0), from.column_stride, to.at(row, 0), to.column_stride, to.columns);
}

#if HWY_TARGET != HWY_SCALAR
/// The side of a square whose rows are 128 bits, within which vectors can be shuffled quickly.
template <class Word>
constexpr std::int64_t kSide = 16 / sizeof(Word);

/// 128 bits from each of the rows that are a square apart.
template <class D, class Word>
HWY_INLINE hn::Vec<D> load_squares(D d, const Word* from, std::int64_t row_stride) {
  if constexpr (hn::MaxLanes(D()) <= kSide<Word>) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    constexpr auto kHalf = static_cast<std::int64_t>(hn::MaxLanes(D()) / 2);
    return hn::Combine(d, load_squares(half, from + kHalf * row_stride, row_stride),
                       load_squares(half, from, row_stride));
  }
}

/// Transposes a vector's worth of rows, of 128 bits each.
template <class D, class Word>
HWY_INLINE void transpose_squares(D d, const Word* from, std::int64_t from_stride, Word* to,
                                  std::int64_t to_stride) {
  constexpr std::int64_t kCount = kSide<Word>;
  std::array<hn::Vec<D>, kCount> lines;
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kCount; ++i)
    lines[i] = load_squares(d, from + i * from_stride, from_stride);
#pragma GCC unroll 4
  for (std::int64_t done = 1; done < kCount; done *= 2) {
    const auto before = lines;
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kCount / 2; ++i) {
      lines[2 * i] = hn::InterleaveLower(d, before[i], before[i + kCount / 2]);
      lines[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kCount / 2]);
    }
  }
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kCount; ++i) hn::StoreU(lines[i], d, to + i * to_stride);
}

/// Returns false if the matrix is too small. The last squares overlap those before them.
template <class Word, std::int64_t kMostLanes = 16>
HWY_INLINE bool transpose_by_squares(const Matrix<const Word> from, const Matrix<Word> to) {
  const hn::CappedTag<Word, kMostLanes> d;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  if (from.columns < kSide<Word>) return false;
  if (from.rows < kLanes) {
    if constexpr (kLanes > kSide<Word>) return transpose_by_squares<Word, kLanes / 2>(from, to);
    return false;
  }
  for (std::int64_t top = 0; top < from.rows; top += kLanes) {
    const std::int64_t row = std::min(top, from.rows - kLanes);
    for (std::int64_t left = 0; left < from.columns; left += kSide<Word>) {
      const std::int64_t column = std::min(left, from.columns - kSide<Word>);
      // Four iterations take a cache line of each row, and prefetch the lines of the next rows.
      for (std::int64_t i = 0; i < kLanes / 4; ++i)
        __builtin_prefetch(from.at(row + kLanes + left / kSide<Word> % 4 + 4 * i, column), 0, 2);
      transpose_squares(d, from.data + row * from.row_stride + column, from.row_stride,
                        to.data + column * to.row_stride + row, to.row_stride);
    }
  }
  return true;
}
#endif

template <class Word>
HWY_NOINLINE HWY_FLATTEN void copy_plane(const AnyMatrix& source, const AnyMatrix& target) {
  const auto from = cpu::typed<const Word>(source);
  const auto to = cpu::typed<Word>(target);
#if HWY_TARGET != HWY_SCALAR
  if (from.row_stride == 1 && from.column_stride != 1 && to.column_stride == 1 &&
      transpose_by_squares(from.transposed(), to))
    return;
#endif
  copy_by_rows(from, to);
}

}  // namespace

void copy_byte_run(const std::uint8_t* from, std::uint8_t* to, std::int64_t count) {
  copy_contiguous(from, to, count);
}

void copy_matrix(const AnyMatrix& from, const AnyMatrix& to) {
  visit_word(to.data.dtype, [&]<class Word>() { copy_plane<Word>(from, to); });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(copy_byte_run);
HWY_EXPORT(copy_matrix);

namespace cpu {
namespace {

constexpr std::int64_t kTileBytes = 16 << 10;
/// The bytes of the source's and the target's lines in a transposed tile.
constexpr std::int64_t kLineBytes = 256;

/// A copy as a loop over matrices, whose columns are the target's innermost axis.
struct Planes {
  Planes(const Buffer& source, const Buffer& target)
      : loop(std::array<const Buffer*, 2>{&target, &source}),
        from{source, 1, 1, 0},
        to{target, 1, 1, 0} {
    take_axis(loop.sizes.size() - 1, &AnyMatrix::columns, &AnyMatrix::column_stride);
    if (loop.sizes.empty()) return;
    // The rows are the source's contiguous axis, so that both sides use whole cache lines.
    const std::size_t axis = std::ranges::find(loop.strides[1], 1) - loop.strides[1].begin();
    transposes = from.column_stride != 1 && axis < loop.sizes.size() && loop.sizes[axis] >= 4;
    take_axis(transposes ? axis : loop.sizes.size() - 1, &AnyMatrix::rows, &AnyMatrix::row_stride);
  }

  void take_axis(std::size_t axis, std::int64_t AnyMatrix::* size,
                 std::int64_t AnyMatrix::* stride) {
    const auto take = [axis](Ints& values) {
      const std::int64_t value = values[axis];
      values.erase(values.begin() + axis);
      return value;
    };
    from.*size = to.*size = take(loop.sizes);
    to.*stride = take(loop.strides[0]);
    from.*stride = take(loop.strides[1]);
  }

  StridedLoop loop;
  AnyMatrix from;
  AnyMatrix to;
  bool transposes = false;
};

/// For innermost axes so short that their loops would cost more than their elements.
template <class Word>
void copy_by_offsets(const Buffer& source, const Buffer& target) {
  constexpr std::int64_t kMostOffsets = 256;
  StridedLoop loop(std::array<const Buffer*, 2>{&target, &source});
  std::array<std::array<std::int64_t, 2>, kMostOffsets> offsets;
  offsets[0] = {0, 0};
  std::int64_t count = 1;
  for (; loop.sizes.size() > 1 && count * loop.sizes.back() <= kMostOffsets;
       loop.sizes.pop_back()) {
    for (std::size_t side = 0; side < 2; ++side) {
      for (std::int64_t i = count; i < count * loop.sizes.back(); ++i)
        offsets[i][side] = offsets[i - count][side] + loop.strides[side].back();
      loop.strides[side].pop_back();
    }
    count *= loop.sizes.back();
  }
  parallel_for(product(loop.sizes), grain_for(2 * count), [&](std::int64_t item, std::int64_t end) {
    const std::span table(offsets.data(), count);
    Odometer to_place(loop.sizes, loop.strides[0], item);
    Odometer from_place(loop.sizes, loop.strides[1], item);
    const std::int64_t to_step = loop.strides[0].back();
    const std::int64_t from_step = loop.strides[1].back();
    while (item < end) {
      const std::int64_t run = std::min(end - item, to_place.left_in_row());
      Word* to = target.data<Word>() + to_place.offset();
      const Word* from = source.data<Word>() + from_place.offset();
      for (std::int64_t i = 0; i < run; ++i) {
#pragma GCC unroll 2
        for (const auto [in_target, in_source] : table)
          to[i * to_step + in_target] = from[i * from_step + in_source];
      }
      to_place.advance(run);
      from_place.advance(run);
      item += run;
    }
  });
}

void copy_words(const Buffer& source, const Buffer& target) {
  const Planes planes(source, target);
  const AnyMatrix& plane = planes.to;
  constexpr std::int64_t kTinyPlane = 48;
  if (plane.rows * plane.columns <= kTinyPlane && !planes.loop.sizes.empty())
    return visit_word(target.dtype, [&]<class Word>() { copy_by_offsets<Word>(source, target); });
  const std::int64_t item = itemsize(target.dtype);
  const std::int64_t widest =
      (planes.transposes ? std::max(kLineBytes, kTileBytes / plane.rows) : 4 * kTileBytes) / item;
  const std::int64_t width = std::min(plane.columns, widest / 16 * 16);
  const std::int64_t height =
      std::min(plane.rows, planes.transposes ? ceil_div(kTileBytes / item, 16 * width) * 16
                                             : ceil_div(kTileBytes / item, width));
  const std::int64_t across = ceil_div(plane.columns, width);
  const std::int64_t tiles = ceil_div(plane.rows, height) * across;
  const auto copy_tiles = [&](std::int64_t begin, std::int64_t end) {
    Odometer to(planes.loop.sizes, planes.loop.strides[0], begin / tiles);
    Odometer from(planes.loop.sizes, planes.loop.strides[1], begin / tiles);
    Part part = {.row = begin % tiles / across * height, .column = begin % across * width};
    for (; begin < end; ++begin) {
      part.rows = std::min(height, plane.rows - part.row);
      part.columns = std::min(width, plane.columns - part.column);
      AnyMatrix in = planes.from.part(part);
      AnyMatrix out = plane.part(part);
      in.data = in.data + from.offset();
      out.data = out.data + to.offset();
      HWY_DYNAMIC_DISPATCH(copy_matrix)(in, out);
      part.column += width;
      if (part.column < plane.columns) continue;
      part.column = 0;
      part.row += height;
      if (part.row < plane.rows) continue;
      part.row = 0;
      to.advance();
      from.advance();
    }
  };
  parallel_for(product(planes.loop.sizes) * tiles,
               grain_for((planes.transposes ? 2 : 1) * height * width + 32), copy_tiles);
}

}  // namespace

void copy(const Buffer& source, const Buffer& target) {
  const std::int64_t count = target.numel();
  if (count == 0) return;
  if (source.dtype != target.dtype) {
    const std::array<FormulaArgument, 1> argument = {{{.buffer = &source}}};
    evaluate(expr::identity_formula(), conversion_dtype(source.dtype, target.dtype), argument,
             target);
  } else if (count <= kTileBytes && source.sizes == target.sizes &&
             is_dense(source.sizes, source.strides) && is_dense(target.sizes, target.strides)) {
    copy_bytes(source.address, target.address, count * itemsize(target.dtype));
  } else {
    copy_words(source, target);
  }
}

void copy_bytes(const std::byte* from, std::byte* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(copy_byte_run)
  (reinterpret_cast<const std::uint8_t*>(from), reinterpret_cast<std::uint8_t*>(to), count);
}

void transpose(const AnyMatrix& from, const AnyMatrix& to) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(from.transposed(), to);
}

}  // namespace cpu
}  // namespace plait
#endif
