#pragma once

#include <cstdint>
#include <type_traits>

#include "plait/extension/buffer.h"
#include "plait/extension/element.h"

namespace plait::cpu {

/// A rectangle within a matrix.
struct Part {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

/// A pointer to elements whose dtype is known only at run time.
struct AnyPointer {
  AnyPointer() = default;
  AnyPointer(const void* first, DType type)
      : address(static_cast<std::byte*>(const_cast<void*>(first))), dtype(type) {}
  AnyPointer(const Buffer& x) : address(x.address), dtype(x.dtype) {}
  template <class T>
  AnyPointer(const T* first) : AnyPointer(first, dtype_of<T>()) {}

  [[nodiscard]] AnyPointer operator+(std::int64_t elements) const {
    return {address + elements * itemsize(dtype), dtype};
  }
  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(address);
  }
  [[nodiscard]] bool present() const { return address != nullptr; }

  std::byte* address = nullptr;
  DType dtype = float32;
};

/// A strided matrix. It owns nothing, and its strides, in elements, may be zero or negative.
template <class Pointer>
struct MatrixOf {
  Pointer data = {};
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = columns;
  std::int64_t column_stride = 1;

  [[nodiscard]] Pointer at(std::int64_t row, std::int64_t column) const {
    return data + (row * row_stride + column * column_stride);
  }
  [[nodiscard]] auto& operator()(std::int64_t row, std::int64_t column) const {
    return *at(row, column);
  }
  [[nodiscard]] MatrixOf transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  [[nodiscard]] MatrixOf row_range(std::int64_t first, std::int64_t count) const {
    return {at(first, 0), count, columns, row_stride, column_stride};
  }
  [[nodiscard]] MatrixOf column_range(std::int64_t first, std::int64_t count) const {
    return {at(0, first), rows, count, row_stride, column_stride};
  }
  [[nodiscard]] MatrixOf part(const Part& where) const {
    return {at(where.row, where.column), where.rows, where.columns, row_stride, column_stride};
  }
  [[nodiscard]] bool has_contiguous_rows() const { return column_stride == 1 || columns == 1; }

  template <class Other>
    requires std::is_convertible_v<Pointer, Other>
  operator MatrixOf<Other>() const {
    return {data, rows, columns, row_stride, column_stride};
  }
};

template <class T>
using Matrix = MatrixOf<T*>;
using AnyMatrix = MatrixOf<AnyPointer>;

template <class T>
Matrix<T> typed(const AnyMatrix& x) {
  return {x.data.as<T>(), x.rows, x.columns, x.row_stride, x.column_stride};
}

/// The last two axes, at position 0 of the others.
inline AnyMatrix first_matrix(const Buffer& x) {
  return {x, x.size(-2), x.size(-1), x.stride(-2), x.stride(-1)};
}

inline Buffer as_buffer(const AnyMatrix& x) {
  return {.address = x.data.address,
          .dtype = x.data.dtype,
          .sizes = {x.rows, x.columns},
          .strides = {x.row_stride, x.column_stride}};
}

}  // namespace plait::cpu
