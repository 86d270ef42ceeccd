#pragma once

#include "plait/nn/functional/sizes.h"
#include "plait/tensor.h"

/// The patches that a convolution would read. The batch axis may be left out.
namespace plait::nn::functional {

/// From `(batch, channels, height, width)` to `(batch, channels * kernel's area, patches)`.
Tensor unfold(const Tensor& input, Size2 kernel_size, Size2 dilation = 1, Size2 padding = 0,
              Size2 stride = 1);
/// Adds such patches up into images of `output_size`, which has one length or two.
Tensor fold(const Tensor& input, const Shape& output_size, Size2 kernel_size, Size2 dilation = 1,
            Size2 padding = 0, Size2 stride = 1);

}  // namespace plait::nn::functional
