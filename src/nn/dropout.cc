#include "plait/nn/dropout.h"

#include <array>

#include "nn/layer_support.h"
#include "plait/nn/functional/dropout.h"

namespace plait::nn {

Dropout::Dropout(double p) : p_(checked_dropout_probability(p)) {}
Tensor Dropout::forward(const Tensor& input) { return functional::dropout(input, p_, training()); }

template <int kAxes>
DropoutNd<kAxes>::DropoutNd(double p) : p_(checked_dropout_probability(p)) {}
template <int kAxes>
Tensor DropoutNd<kAxes>::forward(const Tensor& input) {
  constexpr std::array kByAxes = {functional::dropout1d, functional::dropout2d,
                                  functional::dropout3d};
  return kByAxes[kAxes - 1](input, p_, training());
}
template class DropoutNd<1>;
template class DropoutNd<2>;
template class DropoutNd<3>;

}  // namespace plait::nn
