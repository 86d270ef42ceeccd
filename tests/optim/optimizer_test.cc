#include <gmock/gmock.h>

#include <atomic>
#include <limits>
#include <thread>

#include "backend/device_context.h"
#include "engine/engine.h"
#include "engine/host.h"
#include "operator/update/update.h"
#include "plait/error.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/optim/adadelta.h"
#include "plait/optim/adam.h"
#include "plait/optim/adamax.h"
#include "plait/optim/clip_grad.h"
#include "plait/optim/lr_scheduler.h"
#include "plait/optim/nadam.h"
#include "plait/optim/radam.h"
#include "plait/optim/rprop.h"
#include "plait/optim/sgd.h"

namespace plait::optim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor parameter_with_gradient(double value, double gradient) {
  Tensor parameter = full({}, value, {.requires_grad = true});
  parameter.set_grad(full({}, gradient));
  return parameter;
}

TEST(Optimizer, FitsALineWithClippingAndASchedule) {
  const Tensor x = linspace(-1, 1, 32);
  const Tensor slope = zeros({}, {.requires_grad = true});
  const Tensor offset = zeros({}, {.requires_grad = true});
  AdamW optimizer({slope, offset}, {.weight_decay = 0});
  lr_scheduler::OneCycleLR schedule(optimizer, 0.2, {.total_steps = 200});
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    square(slope * x + offset - (3 * x - 1)).mean().backward();
    nn::utils::clip_grad_norm_({slope, offset}, 1);
    optimizer.step();
    schedule.step();
  }
  EXPECT_NEAR(slope.item(), 3, 1e-3);
  EXPECT_NEAR(offset.item(), -1, 1e-3);
}

TEST(Optimizer, GroupsOverrideDefaults) {
  const Tensor a = parameter_with_gradient(1, 1);
  const Tensor b = parameter_with_gradient(1, 1);
  SGD optimizer({{.params = {a}}, {.params = {b}, .overrides = {{"lr", 0.25}}}}, {.lr = 0.5});
  const lr_scheduler::LambdaLR schedule(optimizer, [](std::int64_t step) { return step + 2; });
  EXPECT_THAT(schedule.get_last_lr(), ElementsAre(1, 0.5));
  optimizer.step();
  EXPECT_EQ(a.item(), 0);
  EXPECT_EQ(b.item(), 0.5);
}

TEST(Optimizer, RefusesUnknownNamesAndGroups) {
  SGD optimizer({parameter_with_gradient(1, 1)});
  const auto misspell = [&] { optimizer.param_group(0).set({{"lr", 0.5}, {"momentun", 0.9}}); };
  EXPECT_THAT(misspell, ThrowsMessage<Error>(HasSubstr("momentun")));
  EXPECT_EQ(optimizer.lr(), 1e-3);
  EXPECT_THROW(static_cast<void>(optimizer.param_group(1)), Error);
  EXPECT_THROW(optimizer.add_param_group({Tensor()}), Error);
}

TEST(Optimizer, LeavesSubnormalsWorkingAfterwards) {
  SGD({parameter_with_gradient(1, 1)}).step();
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 4 * 4, 0);
}

struct Interrupt {};
std::atomic<int> waits = 0;

/// Steps behind a blocked stream until the queue is full, which is where an interrupt gets in.
/// `padding` operations go first. Returns the number of steps that were not interrupted.
int step_until_interrupted(Optimizer& optimizer, int padding) {
  waits = 0;
  const auto block = [] {
    while (waits < 2) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  engine::push("block", block, {}, {}, context_of({}).compute_stream);
  for (int i = 0; i < padding; ++i) zeros({});
  // A second wait means that the first was not interrupted, and needs the stream to move.
  engine::set_host_hooks({.release = []() -> void* { return ++waits, nullptr; },
                          .check_interrupt = [] { throw Interrupt(); }});
  int steps = 0;
  try {
    for (; waits == 0; ++steps) optimizer.step();
  } catch (const Interrupt&) {
    waits = 2;
  }
  engine::set_host_hooks({});
  synchronize();
  return steps;
}

TEST(Optimizer, AnInterruptLeavesWholeSteps) {
  for (int padding = 0; padding < 6; ++padding) {
    const Tensor a = parameter_with_gradient(0, -1);
    const Tensor b = parameter_with_gradient(0, -1);
    SGD optimizer({{.params = {a}}, {.params = {b}}}, {.lr = 1});
    optimizer.step();
    const int steps = 1 + step_until_interrupted(optimizer, padding);
    EXPECT_EQ(a.item(), steps);
    EXPECT_EQ(b.item(), steps);
  }
}

TEST(UpdateOperators, RefuseMisshapenRecords) {
  const Tensor values = zeros({adam::kHyperparameterCount}, {.dtype = float64});
  const Tensor step = zeros({}, {.dtype = int64});
  const auto update = [&](const Tensor& gradient, const Tensor& moment) {
    adam_update({values, {}, zeros({3}), gradient, step, zeros({3}), moment, {}});
  };
  EXPECT_THROW(update(zeros({2}), zeros({3})), Error);
  EXPECT_THROW(update(zeros({3}), {}), Error);
  EXPECT_THROW(adam_update({values, {}, zeros({3})}), Error);
  EXPECT_EQ(step.item(), 0);
  update(zeros({3}), zeros({3}));
  EXPECT_EQ(step.item(), 1);
}

template <class Kind>
double after_one_step() {
  const Tensor weight = zeros({1}, {.dtype = float64, .requires_grad = true});
  weight.set_grad(ones_like(weight));
  Kind(TensorList{weight}).step();
  return weight.item();
}

TEST(Optimizer, LessCommonRulesHavePyTorchsDefaults) {
  EXPECT_NEAR(after_one_step<Adadelta>(), -3.162262e-3, 1e-8);
  EXPECT_NEAR(after_one_step<Adamax>(), -2e-3, 1e-8);
  EXPECT_NEAR(after_one_step<NAdam>(), -2.112904e-3, 1e-8);
  EXPECT_NEAR(after_one_step<RAdam>(), -1e-3, 1e-8);
  EXPECT_NEAR(after_one_step<Rprop>(), -1e-2, 1e-8);
}

}  // namespace
}  // namespace plait::optim
