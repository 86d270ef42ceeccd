#pragma once

#include <string_view>

#include "core/index_range.h"
#include "plait/nn/functional/sizes.h"
#include "plait/tensor.h"

/// What the operators that slide a window over images have in common.
namespace plait {

using nn::functional::Size2;

/// A pixel of a batch of images.
struct Place {
  /// The pixel that comes `index`th in row-major order.
  static Place of(std::int64_t index, std::int64_t height, std::int64_t width) {
    return {
        .image = index / width / height, .row = index / width % height, .column = index % width};
  }

  std::int64_t image;
  std::int64_t row;
  std::int64_t column;
};

/// Throws unless both values are at least `lowest` and fit in 32 bits, so that sums and products of
/// two settings cannot overflow.
void check_setting(std::string_view name, Size2 setting, std::int64_t lowest);

/// `images` with four axes. Throws, naming `caller`, unless it has three or four.
Tensor as_batch(std::string_view caller, const Tensor& images);
/// `result`, without the batch axis if `images` had none.
Tensor batched_like(const Tensor& images, const Tensor& result);

}  // namespace plait
