#pragma once

#include "plait/nn/functional/channel_dropout.h"
#include "plait/nn/module.h"

namespace plait::nn {

/// In training, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  Tensor forward(const Tensor& input) override;

 private:
  double p_;
};

/// In training, zeroes each channel with probability `p` and scales the rest by `1 / (1 - p)`.
template <int kAxes>
class DropoutNd : public Module {
 public:
  explicit DropoutNd(double p = 0.5);

  Tensor forward(const Tensor& input) override;

 private:
  double p_;
};
using Dropout1d = DropoutNd<1>;
using Dropout2d = DropoutNd<2>;
using Dropout3d = DropoutNd<3>;

}  // namespace plait::nn
