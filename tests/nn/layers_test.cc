#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "plait/error.h"
#include "plait/nn/activation.h"
#include "plait/nn/containers.h"
#include "plait/nn/convolution.h"
#include "plait/nn/dropout.h"
#include "plait/nn/embedding.h"
#include "plait/nn/init.h"
#include "plait/nn/linear.h"
#include "plait/nn/loss.h"
#include "plait/nn/normalization.h"
#include "plait/nn/pooling.h"
#include "plait/nn/reshaping.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/random.h"
#include "plait/runtime.h"
#include "support/report.h"

namespace plait::nn {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::Key;
using testing::ThrowsMessage;

TEST(NnLayers, LinearAppliesItsParameters) {
  Linear layer(2, 1);
  layer.load_state_dict({{"weight", asarray({2.0, 3.0}).reshape({1, 2})}, {"bias", ones({1})}});
  EXPECT_EQ(layer(asarray({10.0F, 100.0F})).item(), 321);
  EXPECT_THAT(Linear(2, 1, {.bias = false}).state_dict(), ElementsAre(Key("weight")));
}

TEST(NnLayers, Conv2dWeightStaysChannelsLast) {
  const Conv2d layer(3, 4, {2, 5}, {.bias = false});
  layer.load_state_dict({{"weight", ones({4, 3, 2, 5})}});
  layer.to(float64);
  EXPECT_EQ(layer.weight.strides(), (Ints{30, 1, 15, 3}));
}

TEST(NnLayers, BatchNormWithoutMomentumAveragesAllBatches) {
  BatchNorm1d layer(1, {.momentum = std::nullopt});
  for (const float mean : {1.0F, 2.0F, 6.0F}) layer(asarray({mean - 1, mean + 1}).reshape({2, 1}));
  EXPECT_THAT(layer.running_mean.item<float>(), FloatEq(3));
  EXPECT_THAT(layer.running_var.item<float>(), FloatEq(2));
  EXPECT_EQ(layer.num_batches_tracked.item(), 3);
}

TEST(NnLayers, RefuseBadOptions) {
  const auto throws = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([] { Linear(-1, 2); }, throws("Linear: the shape (2, -1)"));
  EXPECT_THAT([] { Conv2d(4, 4, 3, {.groups = 0}); }, throws("groups"));
  EXPECT_THAT([] { Embedding(3, 2, {.padding_idx = 3}); }, throws("padding_idx 3"));
  EXPECT_THAT([] { LayerNorm(3, {.dtype = int32}); }, throws("int32"));
  EXPECT_THAT([] { Dropout(1.5); }, throws("1.5"));
}

Sequential every_layer() {
  Sequential images{Conv2d(2, 4, 3, {.padding = "same"}),
                    BatchNorm2d(4),
                    ReLU(),
                    MaxPool2d(2),
                    Conv2d(4, 6, {1, 3}, {.padding = {0, 1}, .groups = 2, .bias = false}),
                    LeakyReLU(),
                    AvgPool2d(2, {.stride = 1}),
                    AdaptiveMaxPool2d({3, 2}),
                    AdaptiveAvgPool2d(2),
                    Flatten()};
  return Sequential{Embedding(10, 8, {.padding_idx = -1}),
                    LayerNorm(8),
                    GELU(),
                    Unflatten(1, {2, -1}),
                    std::move(images),
                    Dropout(),
                    Linear(24, 7),
                    BatchNorm1d(7),
                    SiLU(),
                    Softplus(),
                    Tanh(),
                    Identity(),
                    Sigmoid(),
                    Softmax(1),
                    Linear(7, 3),
                    LogSoftmax(1)};
}

// test_languages_agree.py builds the same model in Python, and compares it with this test's report.
TEST(NnLayers, AModelOfEveryLayerReachesAllItsParameters) {
  manual_seed(7);
  Sequential model = every_layer();
  init::trunc_normal_(model.get_submodule<Linear>("6").weight);
  const Tensor output = model(randint(0, 10, {5, 16}));
  const Tensor classes = randint(0, 3, {5});
  const Tensor goal = rand({5, 3});
  // A list fixes the order of the calls, and so the rounding of the gradients.
  const TensorList losses = {CrossEntropyLoss({.weight = rand({3})})(output, classes),
                             NLLLoss()(output, classes), MSELoss()(output, goal),
                             L1Loss("sum")(output, goal), BCEWithLogitsLoss()(output, goal)};
  const Tensor loss = stack(losses).sum();
  loss.backward();

  EXPECT_TRUE(std::isfinite(loss.item()));
  report("loss", loss);
  for (const auto& [key, tensor] : model.state_dict()) report(key, tensor);
  for (const auto& [key, parameter] : model.named_parameters()) {
    ASSERT_TRUE(parameter.grad().defined()) << key;
    report(key + ".grad", parameter.grad());
  }
}

}  // namespace
}  // namespace plait::nn
