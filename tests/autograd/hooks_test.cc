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

}  // namespace
}  // namespace plait
