#include "plait/kvstore.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <barrier>
#include <future>
#include <thread>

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
  const nn::NamedTensors others = nn::other_model_state({model.parameters()[0]}, nullptr);
  EXPECT_EQ(others.size(), 3 + 3);
  EXPECT_TRUE(std::ranges::any_of(
      others, [&](const auto& named) { return named.second.is(model.buffers()[0]); }));
}

TEST(Control, RanksAgreeAndThenDisagree) {
  constexpr int kRanks = 4;
  std::barrier transfer(kRanks);
  const auto run = [&](int rank) {
    const auto control = Control::join(
        {.rank = rank, .size = kRanks, .coordinator = {"test-" + std::to_string(getpid())}}, [] {});
    control->post(std::to_string(rank), std::to_string(rank * rank));
    EXPECT_EQ(control->fetch("3"), "9");
    const std::int64_t messages = Control::traffic().messages;
    for (int step = 0; step < 500; ++step) {
      const bool fails = step % 100 == 0;
      const auto own = fails && rank == 2 ? std::optional<std::string>("bad") : std::nullopt;
      const Control::Turn turn = control->enter({0, step % 3 == 0 ? "first" : "other", own, false});
      transfer.arrive_and_wait();
      const auto warning = control->finish(turn);
      if (!own) {
        EXPECT_EQ(turn.cancelled ? turn.cancelled : warning,
                  fails ? std::optional<std::string>("on rank 2: bad") : std::nullopt);
      }
    }
    // A round trip for each step would be 8,000, as both ends count.
    EXPECT_LT(Control::traffic().messages - messages, 2000);
    const auto disagree = [&] {
      control->enter({0, rank == 1 ? "this" : "other", {}, false});
      for (;; std::this_thread::yield()) control->throw_if_ended();
    };
    EXPECT_THAT(disagree, ThrowsMessage<Error>(HasSubstr("at other, but rank 1 is at this")));
  };
  std::vector<std::future<void>> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) ranks[rank] = std::async(std::launch::async, run, rank);
  for (std::future<void>& rank : ranks) rank.get();
}

}  // namespace
}  // namespace plait::kvstore
