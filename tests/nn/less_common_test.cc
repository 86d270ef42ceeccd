// The C++ forms of features whose arithmetic the Python tests cover.

#include <gtest/gtest.h>

#include "plait/plait.h"

namespace plait {
namespace {

using Values = std::vector<double>;

TEST(GradientHooks, AStaticFunctionFollowsTheHooksOfAParameter) {
  const Tensor weight = ones({2}, {.requires_grad = true});
  auto forward = compile([&](const Tensor& x) { return sum(x * weight); }, {.is_static = true});
  auto whole = compile([&](const Tensor& x) { sum(x * weight).backward(); }, {.is_static = true});
  const auto gradient_of_both = [&] {
    weight.set_grad({});
    forward(ones({2})).backward();
    whole(ones({2}));
    return weight.grad().to_vector<double>();
  };
  EXPECT_EQ(gradient_of_both(), (Values{2, 2}));
  const auto remove = register_hook(weight, [](const Tensor& gradient) { return gradient * 3; });
  EXPECT_EQ(gradient_of_both(), (Values{6, 6}));
  remove();
  EXPECT_EQ(gradient_of_both(), (Values{2, 2}));
}

TEST(NnLayers, AConvolutionPadsByItsMode) {
  nn::Conv1d layer(1, 1, 3, {.padding = "same", .bias = false, .padding_mode = "circular"});
  nn::init::ones_(layer.weight);
  EXPECT_EQ(layer(asarray({1.0F, 2.0F, 4.0F}).reshape({1, 1, 3})).to_vector<double>(),
            (Values{7, 7, 7}));
  nn::Conv2d images(1, 1, 1, {.padding = {1, 0}, .padding_mode = "replicate"});
  EXPECT_EQ(images(ones({1, 1, 2, 2})).shape(), (Shape{1, 1, 4, 2}));
}

TEST(NnSequence, AnRnnWithUnitWeightsAddsUpItsInputs) {
  nn::RNN layer(1, 1, {.bias = false}, "relu");
  for (const Tensor& weight : layer.parameters()) nn::init::ones_(weight);
  EXPECT_EQ(layer(asarray({1.0F, 2.0F, -9.0F}).reshape({3, 1})).to_vector<double>(),
            (Values{1, 3, 0}));
}

template <class Optimizer>
double after_one_step() {
  const Tensor weight = zeros({1}, {.dtype = float64, .requires_grad = true});
  weight.set_grad(ones_like(weight));
  Optimizer(TensorList{weight}).step();
  return weight.item();
}

TEST(Optimizers, TheComposedRulesHavePyTorchsDefaults) {
  EXPECT_NEAR(after_one_step<optim::Adadelta>(), -3.162262e-3, 1e-8);
  EXPECT_NEAR(after_one_step<optim::Adamax>(), -2e-3, 1e-8);
  EXPECT_NEAR(after_one_step<optim::NAdam>(), -2.112904e-3, 1e-8);
  EXPECT_NEAR(after_one_step<optim::RAdam>(), -1e-3, 1e-8);
  EXPECT_NEAR(after_one_step<optim::Rprop>(), -1e-2, 1e-8);
}

}  // namespace
}  // namespace plait
