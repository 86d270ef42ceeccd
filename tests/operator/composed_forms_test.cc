// The harness sees composed forms only through their derivatives. A device without a kernel also
// relies on their values, the saved ones included.

#include <gtest/gtest.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "operator/loss/cross_entropy.h"
#include "operator/normalization/batch_norm.h"
#include "operator/normalization/layer_norm.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"

namespace plait {
namespace {

Tensor waves(const Shape& shape, double phase) {
  return sin(arange(shape.numel(), {.dtype = float64}) * 1.7 + phase).reshape(shape);
}

void expect_composed_matches_kernel(std::string_view name, const TensorList& inputs,
                                    const Attributes& attributes) {
  const std::vector<const Operator*> operators = all_operators();
  const auto op = std::ranges::find(operators, name, &Operator::name);
  ASSERT_NE(op, operators.end());
  const Outputs fused = invoke(**op, inputs, attributes);
  const TensorList composed = (*op)->composed(inputs, attributes);
  ASSERT_EQ(composed.size(), fused.size());
  for (std::size_t i = 0; i < fused.size(); ++i) {
    ASSERT_EQ(composed[i].shape(), fused[i].shape()) << name << ", output " << i;
    EXPECT_LT(abs(composed[i] - fused[i]).max().item(), 1e-12) << name << ", output " << i;
  }
}

TEST(ComposedForms, Normalization) {
  const Tensor x = waves({4, 3, 3}, 0);
  const Tensor weight = waves({3}, 1);
  const Tensor bias = waves({3}, 2);
  expect_composed_matches_kernel("batch_norm", {x, weight, bias, {}, {}, {}}, BatchNormAttrs{0.1});
  expect_composed_matches_kernel(
      "batch_norm", {x, weight, bias, waves({3}, 3), waves({3}, 4) + 1, {}}, BatchNormAttrs{0.1});
  expect_composed_matches_kernel("layer_norm", {x, weight, bias}, LayerNormAttrs{{3}, 0.1});
}

TEST(ComposedForms, ClassLosses) {
  const TensorList inputs = {waves({2, 5, 3}, 0),
                             asarray({0L, 4L, -7L, 2L, 2L, 1L}).reshape({2, 3}), waves({5}, 1) + 2};
  for (const auto reduction : {LossReduction::kNone, LossReduction::kSum, LossReduction::kMean}) {
    expect_composed_matches_kernel("cross_entropy", inputs, ClassLossAttrs{-7, reduction, 0.2});
    expect_composed_matches_kernel("nll_loss", inputs, ClassLossAttrs{-7, reduction, 0});
  }
}

}  // namespace
}  // namespace plait
