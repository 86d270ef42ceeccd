#pragma once

#include <optional>

#include "plait/nn/functional/sizes.h"
#include "plait/tensor.h"

namespace plait::nn::functional {

/// Zeros, with `input` at the `indices` that max pooling returned. By default, the result is the
/// smallest image that pools to this size. `output_size` ends with the height and the width.
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2 kernel_size,
                    std::optional<Size2> stride = {}, Size2 padding = 0,
                    const std::optional<Shape>& output_size = {});

}  // namespace plait::nn::functional
