#include "plait/kvstore.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "core/testing.h"
#include "kvstore/control.h"
#include "nn/state.h"
#include "plait/plait.h"

namespace plait::kvstore {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(KVStore, SumsOverDevicesAndUpdates) {
  for (const char* type : {"local", "device", "nccl", "dist_sync"}) {
    const KVStore kv = create(type);
    TensorList values;
    for (int index = 0; index < 4; ++index) {
      values.push_back(full({2}, index + 1.0, {.device = Device(kSimulatedDevice, index)}));
    }
    kv.pushpull("sum", values);
    EXPECT_THAT(values[3].to_vector<float>(), ElementsAre(10, 10)) << type;

    const Tensor weight = ones({2});
    optim::SGD optimizer({weight}, {.lr = 0.5});
    kv.init(0, weight);
    kv.set_optimizer(optimizer);
    kv.pushpull(0, values, {weight});
    EXPECT_THAT(weight.to_vector<float>(), ElementsAre(-19, -19)) << type;
  }
}

TEST(KVStore, AnOptimizerFindsTheBuffersAroundItsParameters) {
  nn::Sequential model{nn::Linear(2, 2), nn::BatchNorm1d(2)};
  const nn::BatchNorm1d unrelated(2);
  const nn::NamedTensors others = nn::other_model_state({model.parameters()[0]});
  EXPECT_EQ(others.size(), 3 + 3);
  EXPECT_TRUE(std::ranges::any_of(
      others, [&](const auto& named) { return named.second.is(model.buffers()[0]); }));
}

// The name puts it among the tests that run under ThreadSanitizer.
TEST(EngineControl, RanksAgreeAndThenDisagree) {
  constexpr int kRanks = 4;
  const auto run = [](int rank) {
    const auto control = Control::join(
        {.rank = rank, .size = kRanks, .coordinator = {"test-" + std::to_string(getpid())}}, [] {});
    control->post(std::to_string(rank), std::to_string(rank * rank));
    EXPECT_EQ(control->fetch("3"), "9");
    for (int turn = 0; turn < 200; ++turn) {
      const bool fails = turn % 7 == 0;
      EXPECT_EQ(
          control->agree("step",
                         fails && rank == 2 ? std::optional<std::string>("bad") : std::nullopt, {}),
          fails ? std::optional<std::string>("on rank 2: bad") : std::nullopt);
      control->finish();
    }
    EXPECT_THAT([&] { control->agree(rank == 1 ? "this" : "that", {}, {}); },
                ThrowsMessage<Error>(HasSubstr("rank 1 is at this")));
  };
  std::vector<std::future<void>> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) ranks[rank] = std::async(std::launch::async, run, rank);
  for (std::future<void>& rank : ranks) rank.get();
}

}  // namespace
}  // namespace plait::kvstore
