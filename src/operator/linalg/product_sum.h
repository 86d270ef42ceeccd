#pragma once

#include <array>
#include <vector>
#include "plait/extension/operator.h"

namespace plait {

struct ProductSumAttrs {
  /// Two for each product. One that is an input instead is 1 here.
  std::vector<std::array<double, 2>> scales;

  bool operator==(const ProductSumAttrs&) const = default;
};

/// The two matrices of a product, and then its two optional scales of one element.
inline constexpr std::size_t kInputsOfProduct = 4;

/// A sum of scaled matrix products, which only `compile` calls, and only on the CPU. The inputs are
/// an optional bias, and then those of each product. No matrix is empty, and their dtypes mix as
/// those of `cpu::Product` do. The output is row-major, in any shape.
///
/// A scale gives the same bits as an input and as a constant, since a resumed run may have as a
/// constant what the unbroken run has seen to vary.
extern const Operator kProductSum;

}  // namespace plait
