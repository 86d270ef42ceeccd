#include <gtest/gtest.h>

#include "plait/error.h"
#include "plait/nn/activation.h"
#include "plait/nn/containers.h"
#include "plait/nn/convolution.h"
#include "plait/nn/distance.h"
#include "plait/nn/dropout.h"
#include "plait/nn/init.h"
#include "plait/nn/loss.h"
#include "plait/nn/normalization.h"
#include "plait/nn/pooling.h"
#include "plait/nn/resampling.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/random.h"
#include "plait/runtime.h"

namespace plait::nn {
namespace {

namespace F = functional;

void expect_same(const Tensor& actual, const Tensor& expected) {
  EXPECT_EQ(actual.shape(), expected.shape());
  EXPECT_EQ(actual.to_vector<float>(), expected.to_vector<float>());
}

TEST(SpatialLayers, ConvolutionsPassOnTheirOptions) {
  const Tensor x = randn({2, 4, 5, 5, 5});
  Conv3d volume(4, 6, {1, 2, 3}, {.stride = {2, 1, 1}, .padding = {0, 1, 2}, .groups = 2});
  EXPECT_EQ(volume.weight.shape(), (Shape{6, 2, 1, 2, 3}));
  expect_same(volume(x), F::conv3d(x, volume.weight, volume.bias, {2, 1, 1}, {0, 1, 2}, 1, 2));

  const Tensor line = randn({4, 5});
  Conv1d same(4, 3, 2, {.padding = "same", .dilation = 3, .bias = false});
  expect_same(same(line), F::conv1d(line, same.weight, {}, 1, "same", 3));

  ConvTranspose3d up(4, 6, 2,
                     {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2, .dilation = 4});
  EXPECT_EQ(up.weight.shape(), (Shape{4, 3, 2, 2, 2}));
  expect_same(up(x), F::conv_transpose3d(x, up.weight, up.bias, 3, 1, 2, 2, 4));
  EXPECT_EQ(ConvTranspose1d(4, 2, 3)(line).shape(), (Shape{2, 7}));
  EXPECT_EQ(ConvTranspose2d(1, 2, 2, {.stride = 2})(ones({1, 3, 4})).shape(), (Shape{2, 6, 8}));
  EXPECT_THROW(Conv1d(4, 6, {1, 2}), Error);
}

TEST(SpatialLayers, PoolingAndResamplingPassOnTheirOptions) {
  const Tensor x = randn({4, 6, 6, 6});
  const Tensor line = randn({4, 6});
  expect_same(MaxPool3d(2, {.stride = 3, .padding = 1, .dilation = 2, .ceil_mode = true})(x),
              F::max_pool3d(x, 2, 3, 1, 2, true));
  expect_same(AvgPool3d(3, {.stride = 2, .padding = 1, .count_include_pad = false})(x),
              F::avg_pool3d(x, 3, 2, 1, false, false));
  expect_same(MaxPool1d(2)(line), AdaptiveMaxPool1d(3)(line));
  expect_same(AvgPool1d(2)(line), AdaptiveAvgPool1d(3)(line));
  expect_same(MaxPool3d({2, 3, 6})(x), AdaptiveMaxPool3d({3, 2, 1})(x));
  expect_same(AvgPool3d(3)(x), AdaptiveAvgPool3d(2)(x));
  expect_same(Upsample({.scale_factor = {2}, .mode = "bilinear"})(x),
              F::interpolate(x, {.size = {12, 12}, .mode = "bilinear"}));
  expect_same(PixelShuffle(3)(PixelUnshuffle(3)(x)), x);
}

TEST(SpatialLayers, NormsHaveTheirStateAndModes) {
  const Tensor x = randn({2, 4, 3, 3, 3}) + 1;
  expect_same(GroupNorm(2, 4, {.eps = 0.5})(x), F::group_norm(x, 2, {}, {}, 0.5));
  expect_same(RMSNorm(3, {.eps = 0.5})(x), F::rms_norm(x, {3}, {}, 0.5));
  EXPECT_EQ(BatchNorm3d(4)(x).shape(), x.shape());
  EXPECT_TRUE(InstanceNorm2d(4).state_dict().empty());

  InstanceNorm3d norm(4, {.eps = 0.5, .momentum = 1, .track_running_stats = true});
  expect_same(norm(x), F::group_norm(x, 4, {}, {}, 0.5));
  EXPECT_LT(abs(norm.running_mean - x.mean({0, 2, 3, 4})).max().item(), 1e-6);
  norm.eval();
  expect_same(norm(x),
              F::instance_norm(x, norm.running_mean, norm.running_var, {}, {}, false, 0, 0.5));
}

TEST(SpatialLayers, ActivationsAndDropoutAreTheirFunctions) {
  const Tensor x = randn({2, 4, 6}) * 4;
  Sequential layers{PReLU(4, {.init = 0.5}),
                    Hardswish(),
                    Mish(),
                    SELU(),
                    ELU(2),
                    CELU(3),
                    Softsign(),
                    GLU(1),
                    Hardtanh(-0.1, 0.2),
                    LogSigmoid(),
                    Hardsigmoid(),
                    ReLU6()};
  const Tensor smooth = F::selu(F::mish(F::hardswish(F::prelu(x, full({1}, 0.5)))));
  const Tensor gated = F::glu(F::softsign(F::celu(F::elu(smooth, 2), 3)), 1);
  expect_same(layers(x), F::relu6(F::hardsigmoid(F::logsigmoid(F::hardtanh(gated, -0.1, 0.2)))));

  Dropout1d dropout(0.4);
  manual_seed(1);
  const Tensor dropped = dropout(x);
  manual_seed(1);
  expect_same(dropped, F::dropout1d(x, 0.4));
  dropout.eval();
  EXPECT_TRUE(dropout(x).is(x));
}

TEST(SpatialLayers, LossesPassOnTheirOptions) {
  const Tensor a = rand({2, 3});
  const Tensor b = rand({2, 3});
  const Tensor c = rand({2, 3});
  const Tensor signs = asarray({1, -1});
  expect_same(CosineSimilarity(0)(a, b), F::cosine_similarity(a, b, 0));
  expect_same(PairwiseDistance(1, 0.1, true)(a, b), F::pairwise_distance(a, b, 1, 0.1, true));
  expect_same(HuberLoss("sum", 0.1)(a, b), F::huber_loss(a, b, "sum", 0.1));
  expect_same(SmoothL1Loss("none", 0.1)(a, b), F::smooth_l1_loss(a, b, "none", 0.1));
  expect_same(KLDivLoss("batchmean", true)(a, b), F::kl_div(a, b, "batchmean", true));
  expect_same(BCELoss({.weight = c})(a, b), F::binary_cross_entropy(a, b, c));
  expect_same(CosineEmbeddingLoss(0.2)({a, b, signs})[0],
              F::cosine_embedding_loss(a, b, signs, 0.2));
  expect_same(MarginRankingLoss(0.2)({a, b, c})[0], F::margin_ranking_loss(a, b, c, 0.2));
  expect_same(TripletMarginLoss({.margin = 2, .p = 1, .swap = true})({a, b, c})[0],
              F::triplet_margin_loss(a, b, c, 2, 1, 1e-6, true));

  const Tensor one = asarray({1});
  CTCLoss ctc({.blank = 2, .reduction = "sum"});
  EXPECT_FLOAT_EQ(ctc({a, one, one, one})[0].item<float>(), -a.to_vector<float>()[1]);
  EXPECT_THROW(ctc(TensorList{a, one}), Error);
}

TEST(SpatialLayers, AConvolutionPadsByItsMode) {
  Conv1d layer(1, 1, 3, {.padding = "same", .bias = false, .padding_mode = "circular"});
  init::ones_(layer.weight);
  EXPECT_EQ(layer(asarray({1.0F, 2.0F, 4.0F}).reshape({1, 1, 3})).to_vector<double>(),
            (std::vector<double>{7, 7, 7}));
  Conv2d images(1, 1, 1, {.padding = {1, 0}, .padding_mode = "replicate"});
  EXPECT_EQ(images(ones({1, 1, 2, 2})).shape(), (Shape{1, 1, 4, 2}));
}

}  // namespace
}  // namespace plait::nn
