#pragma once

#include "operator/convolution/pass_cpu.h"

/// float64 convolution as a matrix product with the unfolded patches, a block of pixels at a time.
namespace plait::cpu::unfolded {

extern const ConvolutionAlgorithm kAlgorithm;

}  // namespace plait::cpu::unfolded
