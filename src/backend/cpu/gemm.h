#pragma once

#include <cstdint>
#include <type_traits>

#include "core/element.h"
#include "plait/extension/buffer.h"
#include "plait/function_ref.h"

namespace plait::cpu {

/// A rectangle within a matrix.
struct Part {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};
using FinishPart = FunctionRef<void(const Part&)>;

/// A strided matrix. It owns nothing, and its strides, in elements, may be zero or negative.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = columns;
  std::int64_t column_stride = 1;

  [[nodiscard]] T& operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  [[nodiscard]] Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  [[nodiscard]] Matrix row_range(std::int64_t first, std::int64_t count) const {
    return {data + first * row_stride, count, columns, row_stride, column_stride};
  }
  [[nodiscard]] Matrix column_range(std::int64_t first, std::int64_t count) const {
    return {data + first * column_stride, rows, count, row_stride, column_stride};
  }
  [[nodiscard]] Matrix part(const Part& at) const {
    return row_range(at.row, at.rows).column_range(at.column, at.columns);
  }
  operator Matrix<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, columns, row_stride, column_stride};
  }
};

template <class T>
Buffer as_buffer(const Matrix<T>& x) {
  using Element = std::remove_const_t<T>;
  return {.address = reinterpret_cast<std::byte*>(const_cast<Element*>(x.data)),
          .dtype = dtype_of<Element>(),
          .sizes = {x.rows, x.columns},
          .strides = {x.row_stride, x.column_stride}};
}

/// `c = alpha * a * b + beta * c`, for `a` of (m, k), `b` of (k, n) and `c` of (m, n). Any of the
/// three lengths may be 0. With a `beta` of 0, `c` may be uninitialised. It must not overlap `a`,
/// `b` or itself. Long float sums are pairwise.
///
/// Call it from a kernel: it uses `thread_count()` threads, which is one inside `parallel_for`. A
/// matrix whose rows or whose columns are contiguous is never copied whole; any other goes
/// through scratch memory. It throws if a length is too great for the library's integers.
void gemm(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, float alpha = 1,
          float beta = 0);
void gemm(Matrix<const double> a, Matrix<const double> b, Matrix<double> c, double alpha = 1,
          double beta = 0);

/// `c = a * b`, plus `bias` in each row. Each part of `c` then goes to `finish`, on any thread,
/// while it is in the cache. Either may be null. The rows of `c` are contiguous, and it is not
/// empty.
template <class T>
void gemm_and_finish(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                     const T* bias, const FinishPart* finish);

/// The most scratch memory that `gemm` takes, for float or double. It reads no element.
template <class T>
std::int64_t gemm_workspace(Matrix<const T> a, Matrix<const T> b, Matrix<T> c);

}  // namespace plait::cpu
