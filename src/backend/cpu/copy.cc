#include "backend/cpu/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/evaluate.h"
#include "backend/cpu/packing.h"
#include "backend/cpu/threads.h"
#include "backend/strided_loop.h"
#include "core/element.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t kBlock = 16;

struct Axis {
  std::int64_t size;
  std::int64_t target_stride;
  std::int64_t source_stride;
};

Axis take_axis(StridedLoop& loop, std::size_t axis) {
  const Axis taken = {loop.sizes[axis], loop.strides[0][axis], loop.strides[1][axis]};
  loop.sizes[axis] = 1;
  return taken;
}

template <class T>
void copy_rows(const T* source, T* target, const StridedLoop& loop) {
  const std::int64_t target_stride = loop.strides[0].back();
  const std::int64_t source_stride = loop.strides[1].back();
  parallel_for(product(loop.sizes), grain_for(1), [&](std::int64_t begin, std::int64_t end) {
    Odometer to(loop.sizes, loop.strides[0], begin);
    Odometer from(loop.sizes, loop.strides[1], begin);
    while (begin < end) {
      const std::int64_t length = std::min(end - begin, to.left_in_row());
      const T* in = source + from.offset();
      T* out = target + to.offset();
      if (target_stride == 1 && source_stride == 1) {
        std::memcpy(out, in, length * sizeof(T));
      } else {
        for (std::int64_t i = 0; i < length; ++i) out[i * target_stride] = in[i * source_stride];
      }
      to.advance(length);
      from.advance(length);
      begin += length;
    }
  });
}

/// The target is contiguous along `columns` and the source along `rows`. Square blocks use whole
/// cache lines of both.
template <class T>
void copy_transposed(const T* source, T* target, const StridedLoop& outer, Axis rows,
                     Axis columns) {
  const std::int64_t bands = ceil_div(rows.size, kBlock);
  const auto copy_bands = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t first_row = item % bands * kBlock;
      const std::int64_t height = std::min(kBlock, rows.size - first_row);
      const T* in =
          source + Odometer(outer.sizes, outer.strides[1], item / bands).offset() + first_row;
      T* out = target + Odometer(outer.sizes, outer.strides[0], item / bands).offset() +
               first_row * rows.target_stride;
      if constexpr (sizeof(T) == sizeof(float)) {
        transpose({reinterpret_cast<const float*>(in), columns.size, height, columns.source_stride},
                  {reinterpret_cast<float*>(out), height, columns.size, rows.target_stride});
        continue;
      }
      for (std::int64_t first = 0; first < columns.size; first += kBlock) {
        const std::int64_t last = std::min(first + kBlock, columns.size);
        for (std::int64_t row = 0; row < height; ++row) {
          for (std::int64_t column = first; column < last; ++column) {
            out[row * rows.target_stride + column] = in[column * columns.source_stride + row];
          }
        }
      }
    }
  };
  parallel_for(product(outer.sizes) * bands, grain_for(4 * kBlock * columns.size), copy_bands);
}

template <class T>
void copy_words(const Buffer& source, const Buffer& target) {
  const std::array arrays = {&target, &source};
  StridedLoop loop(arrays);
  const Ints& source_strides = loop.strides[1];
  const std::size_t inner = loop.sizes.size() - 1;
  const auto source_inner = static_cast<std::size_t>(
      std::find(source_strides.begin(), source_strides.end(), 1) - source_strides.begin());
  if (source_inner < inner && loop.strides[0].back() == 1 && source_strides.back() != 1) {
    const Axis rows = take_axis(loop, source_inner);
    const Axis columns = take_axis(loop, inner);
    copy_transposed(source.data<T>(), target.data<T>(), loop, rows, columns);
  } else {
    copy_rows(source.data<T>(), target.data<T>(), loop);
  }
}

}  // namespace

void copy(const Buffer& source, const Buffer& target) {
  if (target.numel() == 0) return;
  if (source.dtype != target.dtype) {
    const std::array<FormulaArgument, 1> argument = {{{.buffer = &source}}};
    evaluate(expr::identity_formula(), conversion_dtype(source.dtype, target.dtype), argument,
             target);
    return;
  }
  visit_word(target.dtype, [&]<class Word>() { copy_words<Word>(source, target); });
}

}  // namespace plait::cpu
