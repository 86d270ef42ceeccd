#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "plait/shape.h"

namespace plait::nn::functional {

/// A setting for the two axes of an image: one integer for both, or `{height, width}`.
struct Size2 {
  constexpr Size2() = default;
  constexpr Size2(std::int64_t both) : height(both), width(both) {}
  constexpr Size2(std::int64_t height, std::int64_t width) : height(height), width(width) {}

  friend constexpr bool operator==(Size2 a, Size2 b) = default;

  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// A setting for any number of spatial axes: one integer for all of them, or one for each.
struct Sizes {
  Sizes(std::int64_t all) : values{all} {}
  Sizes(std::initializer_list<std::int64_t> each) : values(each) {}
  Sizes(Ints values) : values(std::move(values)) {}

  Ints values;
};

/// The zeros around a convolution's input: one integer, `{height, width}`, "valid" for none, or
/// "same" for as many as keep the size. Where "same" needs an odd number, the extra one goes last.
struct ConvPadding {
  template <std::integral T>
  ConvPadding(T both) : size(static_cast<std::int64_t>(both)) {}
  ConvPadding(std::int64_t height, std::int64_t width) : size(height, width) {}
  ConvPadding(Size2 size) : size(size) {}
  /// Throws unless `mode` is "same" or "valid".
  ConvPadding(std::string_view mode);
  ConvPadding(const char* mode) : ConvPadding(std::string_view(mode)) {}

  /// On each side. It is 0 if `is_same`.
  Size2 size;
  bool is_same = false;
};

/// `ConvPadding` for any number of spatial axes: sizes, "valid" or "same".
struct PaddingSizes {
  template <std::integral T>
  PaddingSizes(T all) : sizes(static_cast<std::int64_t>(all)) {}
  PaddingSizes(std::initializer_list<std::int64_t> each) : sizes(each) {}
  PaddingSizes(Sizes sizes) : sizes(std::move(sizes)) {}
  /// Throws unless `mode` is "same" or "valid".
  PaddingSizes(std::string_view mode);
  PaddingSizes(const char* mode) : PaddingSizes(std::string_view(mode)) {}

  /// On each side. They are 0 if `is_same`.
  Sizes sizes = 0;
  bool is_same = false;
};

}  // namespace plait::nn::functional
