#pragma once

#include "operator/convolution/pass_cpu.h"

/// The input's gradient as a matrix product whose rows are added onto their windows (col2im). It
/// takes the calls on which the direct algorithm would mostly multiply zeros: those with few input
/// channels, or with a filter nearly as large as the image.
namespace plait::cpu::folded {

extern const ConvolutionAlgorithm kInputGradient;

}  // namespace plait::cpu::folded
