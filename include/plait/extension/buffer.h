#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/dtype.h"
#include "plait/extension/layout.h"

namespace plait {

/// A strided array as a kernel sees it. It owns nothing.
struct Buffer {
  /// The first element. Null for an optional operand that was left out.
  std::byte* address = nullptr;
  DType dtype = float32;
  Ints sizes = {};
  /// In elements. They may be zero or negative, unless the operator required a layout.
  Ints strides = {};

  [[nodiscard]] bool present() const { return address != nullptr; }
  template <class T>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(address);
  }
  [[nodiscard]] int ndim() const { return static_cast<int>(sizes.size()); }
  /// Negative axes count from the last.
  [[nodiscard]] std::int64_t size(int axis) const { return sizes[axis < 0 ? axis + ndim() : axis]; }
  [[nodiscard]] std::int64_t stride(int axis) const {
    return strides[axis < 0 ? axis + ndim() : axis];
  }
  [[nodiscard]] std::int64_t numel() const { return product(sizes); }

  /// The part from `start` to `start + length` along an axis.
  [[nodiscard]] Buffer narrowed(int axis, std::int64_t start, std::int64_t length) const {
    Buffer part = *this;
    part.address += start * strides[axis] * itemsize(dtype);
    part.sizes[axis] = length;
    return part;
  }

  /// The axes from `first` up to, but without, `last`, at position 0 of the others.
  [[nodiscard]] Buffer axes(int first, int last) const {
    return {.address = address,
            .dtype = dtype,
            .sizes = {sizes.begin() + first, sizes.begin() + last},
            .strides = {strides.begin() + first, strides.begin() + last}};
  }

  bool operator==(const Buffer&) const = default;
};

}  // namespace plait
