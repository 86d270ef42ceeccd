#pragma once

#include <string_view>

#include "plait/nn/functional/sizes.h"
#include "plait/tensor.h"

/// The padding modes of convolution layers, for C++ and Python alike.
namespace plait::nn {

/// Throws unless it is "zeros", "reflect", "replicate" or "circular".
void check_padding_mode(std::string_view mode);

/// `input` with its padding, for a mode other than "zeros".
Tensor padded_for_convolution(const Tensor& input, const Tensor& weight, std::string_view mode,
                              const functional::PaddingSizes& padding,
                              const functional::Sizes& stride, const functional::Sizes& dilation);

}  // namespace plait::nn
