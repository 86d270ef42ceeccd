#include "plait/checkpoint.h"

#include <gtest/gtest.h>

#include "plait/plait.h"
#include "support/temporary_folder.h"

namespace plait {
namespace {

struct Training {
  nn::Sequential model{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.5), nn::Linear(4, 1)};
  optim::AdamW optimizer{model.parameters()};
  optim::lr_scheduler::StepLR schedule{optimizer, 2, 0.5};
  Tensor steps = zeros({});

  NamedObjects objects() {
    return {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}, {"steps", steps}};
  }
  std::vector<float> run_until(int last) {
    for (; steps.item() < last; steps += 1) {
      optimizer.zero_grad();
      model(randn({5, 3})).sum().backward();
      optimizer.step();
      schedule.step();
    }
    return model.parameters()[0].to_vector<float>();
  }
};

TEST(Checkpoint, AResumedRunIsTheUnbrokenOne) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "run.ckpt";
  Training unbroken;
  unbroken.run_until(3);
  save_checkpoint(path, unbroken.objects());
  const std::vector<float> expected = unbroken.run_until(6);

  Training resumed;
  EXPECT_TRUE(load_checkpoint(path, resumed.objects()).empty());
  EXPECT_EQ(resumed.run_until(6), expected);
  EXPECT_EQ(load_checkpoint(path, {}).at("steps").at("value").item(), 3);
}

TEST(Checkpoint, GradientsModesAndFrozenParametersResumeInAnyOrder) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "run.ckpt";
  const auto finish = [](nn::Module& model, optim::Optimizer& optimizer) {
    model(randn({5, 6})).sum().backward();
    optimizer.step();
    std::vector<std::vector<float>> values;
    for (const auto& [key, x] : model.state_dict()) values.push_back(x.to_vector<float>());
    return values;
  };
  const auto make = [] {
    return nn::Sequential{nn::Linear(6, 6), nn::BatchNorm1d(6), nn::Linear(6, 6), nn::Linear(6, 6)};
  };
  nn::Sequential unbroken = make();
  optim::AdamW optimizer(unbroken.parameters());
  finish(unbroken, optimizer);
  optimizer.zero_grad();
  unbroken(randn({5, 6})).sum().backward();
  unbroken.get_submodule("0").requires_grad_(false);
  unbroken.get_submodule("1").eval();
  save_checkpoint(path, {{"model", unbroken}, {"optimizer", optimizer}});
  const auto expected = finish(unbroken, optimizer);

  nn::Sequential resumed = make();
  const TensorList parameters = resumed.parameters();
  optim::AdamW reversed(TensorList(parameters.rbegin(), parameters.rend()));
  load_checkpoint(path, {{"model", resumed}, {"optimizer", reversed}});
  EXPECT_EQ(finish(resumed, reversed), expected);
}

}  // namespace
}  // namespace plait
