// The engine under tensors: several devices, and several threads.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "plait/autograd.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/runtime.h"
#include "support/rendezvous.h"

namespace plait {
namespace {

struct MeetAttrs {
  Rendezvous* meeting;

  bool operator==(const MeetAttrs&) const = default;
};

const Operator kMeet({
    .name = "meet",
    .infer = [](Inference& call) { call.mutate(0); },
    .cpu = {.run = [](const KernelCall& call) { call.attrs<MeetAttrs>().meeting->arrive(); }},
});

class EngineDevices : public testing::Test {
 protected:
  /// This also gives the whole thread budget back to the first device.
  void TearDown() override { set_num_threads(get_num_threads()); }
};

TEST_F(EngineDevices, WorkFromOneThreadOverlapsOnTwoDevices) {
  for (const auto& [first, second] :
       {std::pair("cpu:0", "cpu:1"), {"sim:0", "sim:1"}, {"sim:0", "cpu:0"}}) {
    const Tensor a = zeros({1 << 18}, {.device = first});
    const Tensor b = zeros({1 << 18}, {.device = second});
    Rendezvous meeting(2);
    invoke(kMeet, {a}, MeetAttrs{&meeting});
    invoke(kMeet, {b}, MeetAttrs{&meeting});
    synchronize();
    EXPECT_TRUE(meeting.all_met()) << first << " and " << second;
  }
}

TEST_F(EngineDevices, ValuesSurviveHopsAndReuseOfMemory) {
  const std::vector<Device> devices = {"sim:0", "sim:1", "cpu:1", "cpu:0", "sim:1"};
  Tensor x = zeros({100});
  for (int hop = 0; hop < 200; ++hop) {
    const Tensor moved = x.to(devices[hop % devices.size()]);
    x.assign(-1);
    x = moved + 1;
  }
  EXPECT_THAT(x.to_vector<float>(), testing::Each(200));
}

TEST_F(EngineDevices, ThreadsShareTensorsAndLeaves) {
  for (const Device device : {"cpu", "sim:0"}) {
    const Tensor total = zeros({8}, {.device = device});
    const Tensor weight = ones({8}, {.device = device, .requires_grad = true});
    {
      std::vector<std::jthread> threads;
      for (int i = 0; i < 8; ++i) {
        threads.emplace_back([&, i] {
          const GradMode mode(i != 0);
          for (int step = 0; step < 25; ++step) {
            total += 1;
            const Tensor loss = (weight * 2).sum();
            EXPECT_EQ(loss.requires_grad(), i != 0);
            if (i != 0) loss.backward();
          }
        });
      }
    }
    EXPECT_THAT(total.to_vector<float>(), testing::Each(8 * 25));
    EXPECT_THAT(weight.grad().to_vector<float>(), testing::Each(7 * 25 * 2));
  }
}

}  // namespace
}  // namespace plait
