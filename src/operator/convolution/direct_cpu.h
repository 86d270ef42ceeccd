#pragma once

#include "operator/convolution/pass_cpu.h"

/// Convolution as tile products, for every geometry and every dtype but float64.
namespace plait::cpu::direct {

/// Each channel is a group of its own. The tiles then multiply lane by lane, across the groups.
inline bool is_depthwise(const ConvolutionGeometry& geometry) {
  return geometry.groups > 1 && geometry.in_channels == 1 && geometry.out_channels == 1;
}

/// The forward pass and the input's gradient.
extern const ConvolutionAlgorithm kCorrelation;
extern const ConvolutionAlgorithm kWeightGradient;

}  // namespace plait::cpu::direct
