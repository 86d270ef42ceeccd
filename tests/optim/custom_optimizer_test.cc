// An optimizer and a schedule as a user writes them, with only the public headers.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "plait/plait.h"
#include "support/temporary_folder.h"

namespace plait::optim {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

class PlainAdam : public Optimizer {
 public:
  PlainAdam(const TensorList& params, double lr, const std::optional<kvstore::KVStore>& store = {})
      : Optimizer("PlainAdam", {{params}}, {{"lr", lr}, {"beta1", 0.9}, {"beta2", 0.999}}, store) {}

 private:
  void update(const std::vector<ParameterUpdate>& updates) const override {
    for (const auto& [p, gradient, settings, step, state] : updates) {
      const double beta1 = settings.at("beta1");
      const double beta2 = settings.at("beta2");
      if (state.empty()) state = {{"mean", zeros_like(gradient)}, {"square", zeros_like(gradient)}};
      state["mean"] += (1 - beta1) * (gradient - state["mean"]);
      state["square"] = beta2 * state["square"] + (1 - beta2) * square(gradient);
      const Tensor root = sqrt(state["square"] / (1 - std::pow(beta2, step))) + 1e-8;
      p -= settings.at("lr") / (1 - std::pow(beta1, step)) * state["mean"] / root;
    }
  }
};

class BuiltInAdam : public Adam {
 public:
  BuiltInAdam(const TensorList& params, double lr, const std::optional<kvstore::KVStore>& store)
      : Adam(params, {.lr = lr, .kvstore = store}) {}
};

class InverseRoot : public lr_scheduler::LRScheduler {
 public:
  InverseRoot(Optimizer& optimizer, double offset)
      : LRScheduler("InverseRoot", optimizer, {{"offset", {offset}}}) {
    start();
  }

 private:
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t /*group*/,
                                   double base_lr) const override {
    return {{"lr", base_lr / std::sqrt(setting("offset") + static_cast<double>(epoch))}};
  }
};

template <class Kind>
struct Training {
  explicit Training(double lr = 0.1, const std::optional<kvstore::KVStore>& store = {})
      : optimizer({weights}, lr, store), schedule(optimizer, 10 * lr) {}

  static Tensor batch(int number) { return sin(arange(5, {.dtype = float64}) + number); }
  [[nodiscard]] Tensor loss(const Tensor& x) const { return square(weights * x - 1).sum(); }
  void step(const Tensor& x) {
    optimizer.zero_grad();
    loss(x).backward();
    optimizer.step();
    schedule.step();
  }
  [[nodiscard]] std::vector<double> values() const { return weights.to_vector<double>(); }
  std::vector<double> train(int first, int end) {
    for (int number = first; number < end; ++number) step(batch(number));
    return values();
  }
  NamedObjects objects() {
    return {{"weights", weights}, {"optimizer", optimizer}, {"schedule", schedule}};
  }

  Tensor weights = ones({5}, {.dtype = float64, .requires_grad = true});
  Kind optimizer;
  InverseRoot schedule;
};

auto is_close_to(const std::vector<double>& values) { return Pointwise(DoubleNear(1e-12), values); }

TEST(CustomOptimizer, EqualsTheBuiltInRule) {
  EXPECT_THAT(Training<PlainAdam>().train(0, 8), is_close_to(Training<BuiltInAdam>().train(0, 8)));
}

TEST(CustomOptimizer, CompilesAndIsUnchangedByForecasts) {
  Training<PlainAdam> run;
  auto step = compile([&](const Tensor& x) { run.step(x); });
  for (int number = 0; number < 20; ++number) {
    const MemoryForecast memory = step.memory(run.batch(number));
    EXPECT_GE(memory.state_bytes + memory.result_bytes, 2 * 5 * 8);
    step(run.batch(number));
  }
  EXPECT_THAT(run.values(), is_close_to(Training<PlainAdam>().train(0, 20)));
  EXPECT_LE(step.compile_count(), 3);
}

TEST(CustomOptimizer, IsRefusedByAStaticFunctionButItsScheduleIsNot) {
  Training<PlainAdam> custom;
  auto refused = compile([&](const Tensor& x) { custom.step(x); }, {.is_static = true});
  EXPECT_THAT([&] { refused(custom.batch(0)); },
              ThrowsMessage<Error>(HasSubstr("PlainAdam has an update of its own")));

  Training<BuiltInAdam> run;
  auto step = compile([&](const Tensor& x) { run.step(x); }, {.is_static = true});
  for (int number = 0; number < 5; ++number) step(run.batch(number));
  EXPECT_THAT(run.values(), is_close_to(custom.train(0, 5)));
}

TEST(CustomOptimizer, ResumesExactlyFromACheckpoint) {
  const TemporaryFolder folder;
  for (const int stop : {0, 3}) {
    Training<PlainAdam> run;
    run.train(0, stop);
    save_checkpoint(folder.path() / "run.ckpt", run.objects());
    Training<PlainAdam> resumed(0.7);
    resumed.train(0, 3 - stop);
    load_checkpoint(folder.path() / "run.ckpt", resumed.objects());
    EXPECT_EQ(resumed.train(stop, 6), run.train(stop, 6));
    EXPECT_EQ(resumed.optimizer.param_group(0).state(0).at("step").item(), 6);
  }
}

TEST(CustomOptimizer, AnOverflowSkipsTheUpdateAndItsCount) {
  Training<PlainAdam> run;
  Training<BuiltInAdam> expected;
  amp::GradScaler scaler({.init_scale = 1024});
  auto step = compile([&](const Tensor& x) {
    run.optimizer.zero_grad();
    scaler.scale(run.loss(x)).backward();
    scaler.step(run.optimizer);
    scaler.update();
  });
  for (int number = 0; number < 3; ++number) {
    step(run.batch(number) * std::numeric_limits<double>::infinity());
    step(run.batch(number));
    expected.optimizer.zero_grad();
    expected.loss(run.batch(number)).backward();
    expected.optimizer.step();
  }
  EXPECT_THAT(run.values(), is_close_to(expected.values()));
  EXPECT_EQ(scaler.get_scale(), 128);
}

TEST(CustomOptimizer, AFailedCompiledCallTakesItsStepsBack) {
  const auto two_steps = [](auto& run, const Tensor& divisor) {
    for (int number = 0; number < 2; ++number) {
      run.optimizer.zero_grad();
      (run.loss(run.batch(number)) * floor_divide(divisor, divisor)).backward();
      run.optimizer.step();
    }
  };
  Training<PlainAdam> run;
  Training<BuiltInAdam> expected;
  auto step = compile([&](const Tensor& divisor) { two_steps(run, divisor); });
  for (int round = 0; round < 2; ++round) {
    EXPECT_THROW(step(full({}, 0)), Error);
    step(full({}, 1));
    two_steps(expected, full({}, 1));
  }
  EXPECT_THAT(run.values(), is_close_to(expected.values()));
}

TEST(CustomOptimizer, StateFollowsItsParameter) {
  Training<PlainAdam> run;
  run.train(0, 1);
  const Device other("sim:0");
  run.weights.set_data(run.weights.detach().to(other));
  run.step(run.batch(1).to(other));
  EXPECT_EQ(run.optimizer.param_group(0).state(0).at("mean").device(), other);
  EXPECT_THAT(run.values(), is_close_to(Training<PlainAdam>().train(0, 2)));
}

/// tests/optim/test_custom_optimizers.py also runs this on two ranks.
TEST(CustomOptimizer, RanksEqualOneProcess) {
  const kvstore::KVStore store = kvstore::create("dist_sync");
  Training<PlainAdam> run(0.1, store);
  Training<BuiltInAdam> expected;
  const Tensor unused = ones({2}, {.dtype = float64, .requires_grad = true});
  const ParamGroup& idle = run.optimizer.add_param_group({unused});
  auto step = compile([&](const Tensor& x) {
    run.optimizer.zero_grad();
    run.loss(x).backward();
    run.optimizer.step();
  });
  for (int number = 0; number < 3; ++number) {
    step(run.batch(number + store.rank()));
    expected.optimizer.zero_grad();
    for (int rank = 0; rank < store.num_workers(); ++rank) {
      (expected.loss(run.batch(number + rank)) / store.num_workers()).backward();
    }
    expected.optimizer.step();
  }
  EXPECT_THAT(run.values(), is_close_to(expected.values()));
  EXPECT_FALSE(run.optimizer.state_dict().contains("state.1.step"));
  EXPECT_FALSE(idle.params()[0].grad().defined());
}

TEST(CustomOptimizer, MisuseIsExplained) {
  struct Incomplete : Optimizer {
    explicit Incomplete(const Hyperparameters& defaults)
        : Optimizer("Incomplete", {{{zeros({}, {.requires_grad = true})}}}, defaults) {}
  };
  const auto without_rate = [] { Incomplete({{"rate", 1}}); };
  EXPECT_THAT(without_rate, ThrowsMessage<Error>(HasSubstr("must have 'lr'")));
  Incomplete optimizer({{"lr", 1}});
  EXPECT_THAT([&] { optimizer.step(); }, ThrowsMessage<Error>(HasSubstr("must override update")));
  EXPECT_THAT([&] { kvstore::create("local").set_optimizer(optimizer); },
              ThrowsMessage<Error>(HasSubstr("as its kvstore instead")));
}

}  // namespace
}  // namespace plait::optim
