#pragma once

#include "operator/convolution/pass_cpu.h"

/// Convolution in float32 by Winograd's minimal filtering, F(2x2, 3x3): a square of four outputs
/// takes 16 multiplications for each pair of channels, not 36. Its only constants are 1 and 1/2, so
/// it rounds about as little as the direct sum does. It serves bfloat16 too, where the processor
/// would widen that anyway.
///
/// It takes one group with a 3x3 kernel, no stride or dilation, and channels that fill whole
/// panels. It refuses a call whose result is not finite, since the transforms subtract, which would
/// turn an infinity into NaN. It also refuses to read a masked weight, which is 0 at some tap for
/// all the filters of an input or output channel: the pixel under that tap would cancel only up to
/// rounding, and a causal model could see its future.
namespace plait::cpu::winograd {

extern const ConvolutionAlgorithm kAlgorithm;

}  // namespace plait::cpu::winograd
