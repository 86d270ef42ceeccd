#include "plait/nn/module.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/error.h"
#include "plait/nn/activation.h"
#include "plait/nn/containers.h"
#include "plait/nn/linear.h"
#include "plait/nn/reshaping.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"

namespace plait::nn {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::ThrowsMessage;

struct Scale : Module {
  explicit Scale(float value = 2) : factor(register_parameter("factor", full({2}, value))) {}
  Tensor forward(const Tensor& x) override { return x * factor; }

  Tensor& factor;
  Tensor& calls = register_buffer("calls", zeros({}, {.dtype = int64}));
  Tensor& cache = register_buffer("cache", zeros({1}), /*persistent=*/false);
};

struct TwoScales : Module {
  Tensor forward(const Tensor& x) override { return second(first(x)); }

  Scale& first = register_module("first", Scale(2));
  Scale& second = register_module("second", Scale(3));
};

std::vector<float> values(const Tensor& x) { return x.to_vector<float>(); }

TEST(NnModule, MembersSurviveBeingMovedIntoAParent) {
  Sequential model{TwoScales(), ReLU()};
  model(ones({2})).sum().backward();
  EXPECT_THAT(values(model.get_submodule<Scale>("0.first").factor.grad()), ElementsAre(3, 3));
  EXPECT_THAT(model.named_parameters(), ElementsAre(Key("0.first.factor"), Key("0.second.factor")));
  EXPECT_THAT(model.named_modules(),
              ElementsAre(Key(""), Key("0"), Key("0.first"), Key("0.second"), Key("1")));
}

TEST(NnModule, StateLeavesOutTransientBuffers) {
  const Scale scale;
  EXPECT_THAT(scale.state_dict(), ElementsAre(Key("calls"), Key("factor")));
  EXPECT_FALSE(scale.state_dict().at("factor").requires_grad());
  EXPECT_EQ(scale.buffers().size(), 2U);
}

TEST(NnModule, TiedWeightsComeOnceAndStayTied) {
  TwoScales model;
  model.second.factor = model.first.factor;
  EXPECT_EQ(model.parameters().size(), 1U);
  EXPECT_TRUE(model.state_dict().contains("second.factor"));

  model(ones({2})).sum().backward();
  model.to("sim:0", float64);
  EXPECT_TRUE(model.first.factor.is(model.second.factor));
  EXPECT_EQ(model.first.factor.grad().dtype(), float64);
  EXPECT_THAT(values(model.first.factor.grad()), ElementsAre(4, 4));
  EXPECT_EQ(model.first.calls.dtype(), int64);
  EXPECT_EQ(model.first.cache.device(), Device("sim:0"));
}

TEST(NnModule, SharedChildrenRunEachTimeAndAreListedOnce) {
  const auto shared = std::make_shared<Scale>(2);
  Sequential model(shared, shared);
  EXPECT_THAT(values(model(ones({2}))), ElementsAre(4, 4));
  EXPECT_EQ(model.named_children().size(), 1U);
  EXPECT_EQ(&model[-1], shared.get());
}

TEST(NnModule, ALoadThatFailsListsEveryFaultAndWritesNothing) {
  const TwoScales model;
  StateDict state = {{"first.factor", zeros({2})}, {"second.factor", zeros({3})}, {"x", ones({})}};
  EXPECT_THAT([&] { model.load_state_dict(state); },
              ThrowsMessage<Error>(AllOf(HasSubstr("'first.calls', 'second.calls'"),
                                         HasSubstr("unexpected keys: 'x'"),
                                         HasSubstr("'second.factor' has shape (3,)"))));
  EXPECT_THAT(values(model.first.factor), ElementsAre(2, 2));

  state.erase("second.factor");
  const IncompatibleKeys keys = model.load_state_dict(state, /*strict=*/false);
  EXPECT_THAT(keys.missing_keys, ElementsAre("first.calls", "second.factor", "second.calls"));
  EXPECT_THAT(keys.unexpected_keys, ElementsAre("x"));
  EXPECT_THAT(values(model.first.factor), ElementsAre(0, 0));
}

TEST(NnModule, ModesAndGradientsReachChildren) {
  TwoScales model;
  model.eval();
  EXPECT_FALSE(model.second.training());
  model.first.requires_grad_(false);
  model(ones({2})).sum().backward();
  EXPECT_FALSE(model.first.factor.grad().defined());

  model.zero_grad(/*set_to_none=*/false);
  EXPECT_THAT(values(model.second.factor.grad()), ElementsAre(0, 0));
  model.zero_grad();
  EXPECT_FALSE(model.second.factor.grad().defined());

  std::vector<Module*> visited;
  model.apply([&](Module& module) { visited.push_back(&module); });
  EXPECT_THAT(visited, ElementsAre(&model.first, &model.second, &model));
}

TEST(NnModule, HooksReplaceValuesUntilTheyAreRemoved) {
  Scale scale(2);
  const HookHandle before = scale.register_forward_pre_hook(
      [calls = 0](Module&, TensorList& inputs) mutable { inputs[0] = inputs[0] + ++calls; });
  HookHandle once;
  once = scale.register_forward_hook([&](Module&, const TensorList&, TensorList& outputs) {
    once.remove();
    outputs[0] = -outputs[0];
  });
  EXPECT_THAT(values(scale(ones({2}))), ElementsAre(-4, -4));
  EXPECT_THAT(values(scale(ones({2}))), ElementsAre(6, 6));
  before.remove();
  EXPECT_THAT(values(scale(ones({2}))), ElementsAre(2, 2));

  scale.register_forward_pre_hook([](Module&, TensorList& inputs) { inputs.clear(); });
  EXPECT_THAT([&] { scale(ones({2})); }, ThrowsMessage<Error>(HasSubstr("from 1 to 0")));
}

TEST(NnModule, ForwardMayTakeAList) {
  struct Swap : Module {
    TensorList forward(const TensorList& x) override { return {x[1], x[0]}; }
  } swap;
  swap.register_forward_hook(
      [](Module&, const TensorList&, TensorList& outputs) { outputs[1] = outputs[1] + 5; });
  const TensorList outputs = swap({zeros({}), ones({})});
  EXPECT_EQ(outputs[0].item(), 1);
  EXPECT_EQ(outputs[1].item(), 5);
  EXPECT_THAT([&] { swap(ones({})); }, ThrowsMessage<Error>(HasSubstr("Swap has no forward")));
}

TEST(NnModule, AListReachesTheForwardForThatManyTensors) {
  struct Arithmetic : Module {
    Tensor forward(const Tensor& x) override { return -x; }
    Tensor forward(const Tensor& x, const Tensor& y) override { return x - y; }
  } module;
  int hook_calls = 0;
  module.register_forward_pre_hook([&](Module&, TensorList&) { ++hook_calls; });
  const Tensor x = full({}, 5.0);
  EXPECT_EQ(module(TensorList{x}).at(0).item(), -5);
  EXPECT_EQ(module(TensorList{x, ones({})}).at(0).item(), 4);
  EXPECT_EQ(hook_calls, 2);
  EXPECT_THAT([&] { module(TensorList{x, x, x}); },
              ThrowsMessage<Error>(HasSubstr("Arithmetic has no forward that takes 3 tensors")));

  struct Forgetful : Module {
  } forgetful;
  EXPECT_THAT([&] { forgetful(TensorList{x}); },
              ThrowsMessage<Error>(HasSubstr("override `Tensor forward(const Tensor&)`")));
}

TEST(NnModule, RefusesBadRegistrationsAndPaths) {
  const auto model = std::make_shared<TwoScales>();
  const auto throws = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([&] { model->register_buffer("first", ones({})); }, throws("'first' is taken"));
  EXPECT_THAT([&] { model->register_module("a.b", Identity()); }, throws("'a.b'"));
  EXPECT_THAT([&] { model->register_module("none", std::shared_ptr<Scale>()); }, throws("null"));
  EXPECT_THAT([&] { model->first.register_module("up", model); }, throws("contain itself"));
  EXPECT_THAT([&] { model->register_parameter("p", model->first.factor * 2); }, throws("detach"));
  EXPECT_THAT([&] { model->get_submodule("first."); }, throws("has no child ''"));
  EXPECT_THAT([&] { model->get_submodule<Linear>("first"); }, throws("not a plait::nn::Linear"));
  EXPECT_THAT([&] { model->to(int32); }, throws("int32"));
  EXPECT_THAT([] { ModuleList{ReLU()}[1]; }, throws("position 1"));
}

}  // namespace
}  // namespace plait::nn
