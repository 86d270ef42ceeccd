#include "plait/data.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <ranges>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/philox.h"
#include "io/fashion_mnist.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/compile.h"
#include "plait/error.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/linalg.h"
#include "plait/ops/random.h"
#include "plait/runtime.h"

namespace plait::data {
namespace {

using Batches = std::vector<std::vector<std::int64_t>>;
using testing::HasSubstr;
using testing::ThrowsMessage;

static_assert(std::ranges::input_range<DataLoader>);

Batches epoch_of(DataLoader& loader) {
  Batches batches;
  for (const auto& batch : loader) batches.push_back(batch[0].to_vector<std::int64_t>());
  return batches;
}

TEST(ArrayDataset, GivesSamplesAndBatchesOfEveryArray) {
  const ArrayDataset dataset(arange(6).reshape({3, 2}), arange(3) + 16'777'217);
  EXPECT_EQ(dataset.size(), 3);
  EXPECT_EQ(dataset[-1][1].item<std::int64_t>(), 16'777'219);
  const TensorList batch = dataset.batch({2, 0});
  EXPECT_THAT(batch[0].to_vector<std::int64_t>(), testing::ElementsAre(4, 5, 0, 1));
  EXPECT_THAT(batch[1].to_vector<std::int64_t>(), testing::ElementsAre(16'777'219, 16'777'217));
  EXPECT_THAT([&] { dataset[3]; }, ThrowsMessage<Error>(HasSubstr("no sample 3 among 3")));
}

TEST(ArrayDataset, ChecksItsArrays) {
  EXPECT_THAT([] { return ArrayDataset(arange(3), arange(4)); },
              ThrowsMessage<Error>(HasSubstr("array 1 has 4")));
  EXPECT_THAT([] { return ArrayDataset(arange(3), Tensor()); },
              ThrowsMessage<Error>(HasSubstr("array 1 needs an axis")));
}

TEST(DataLoader, KeepsOrDropsAShortLastBatch) {
  DataLoader keeping(ArrayDataset(arange(5)), 2);
  EXPECT_EQ(keeping.size(), 3);
  EXPECT_EQ(epoch_of(keeping), (Batches{{0, 1}, {2, 3}, {4}}));
  DataLoader dropping(ArrayDataset(arange(5)), 2, {.drop_last = true});
  EXPECT_EQ(dropping.size(), 2);
  EXPECT_EQ(epoch_of(dropping), (Batches{{0, 1}, {2, 3}}));
  DataLoader empty(ArrayDataset(arange(0)), 2, {.shuffle = true});
  EXPECT_EQ(epoch_of(empty), Batches());
}

TEST(DataLoader, HasTheOrderThatPythonGives) {
  // test_loader.py expects the same numbers.
  manual_seed(7);
  DataLoader loader(ArrayDataset(arange(6)), 4, {.shuffle = true});
  EXPECT_EQ(epoch_of(loader), (Batches{{2, 1, 0, 3}, {5, 4}}));
  EXPECT_EQ(epoch_of(loader), (Batches{{3, 5, 0, 2}, {4, 1}}));
}

TEST(DataLoader, StateFixesTheOrderAndCountsBatches) {
  DataLoader loader(ArrayDataset(arange(20)), 1, {.shuffle = true});
  for (std::int64_t epoch = 0; epoch < 3; ++epoch) {
    const auto order = random_permutation(20, loader.state().seed, epoch);
    std::int64_t consumed = 0;
    for (const auto& batch : loader) {
      EXPECT_EQ(batch[0].item<std::int64_t>(), order[consumed]);
      EXPECT_EQ(loader.state().epoch, epoch);
      EXPECT_EQ(loader.state().batches_consumed, ++consumed);
      if (consumed == 5) break;
    }
    EXPECT_EQ(consumed, 5);
  }
}

TEST(DataLoader, ResumesAfterAnyBatchAndEndsEachEpochOnce) {
  const auto make = [] { return DataLoader(ArrayDataset(arange(5)), 2, {.shuffle = true}); };
  // An empty entry marks the end of an epoch.
  const auto run = [](DataLoader loader, std::vector<StateDict>& states) {
    Batches seen;
    while (loader.epoch() < 2) {
      for (const auto& batch : loader) {
        seen.push_back(batch[0].to_vector<std::int64_t>());
        states.push_back(loader.state_dict());
      }
      seen.emplace_back();
      states.push_back(loader.state_dict());
    }
    return seen;
  };
  std::vector<StateDict> states;
  const Batches unbroken = run(make(), states);
  ASSERT_EQ(unbroken.size(), 8);
  for (int done = 1; done <= 8; ++done) {
    DataLoader resumed = make();
    resumed.load_state_dict(states[done - 1]);
    std::vector<StateDict> unused;
    EXPECT_EQ(run(resumed, unused), Batches(unbroken.begin() + done, unbroken.end()));
  }
  EXPECT_THAT([&] { DataLoader(ArrayDataset(arange(5)), 3).load_state_dict(states[0]); },
              ThrowsMessage<Error>(HasSubstr("batch_size=2, but this loader has batch_size=3")));
}

TEST(DataLoader, ALoopLeftEarlyCountsAsAnEpochButCanBeResumed) {
  DataLoader loader(ArrayDataset(arange(4)), 2);
  {
    const auto left_early = loader.begin();
    EXPECT_EQ(loader.epoch(), 0);
  }
  EXPECT_EQ(loader.epoch(), 1);
  loader.load_state_dict(loader.state_dict());
  EXPECT_EQ(loader.epoch(), 0);
  EXPECT_EQ(epoch_of(loader), (Batches{{2, 3}}));
}

TEST(DataLoader, BatchesSamplesOfLikeLength) {
  DataLoader loader(ArrayDataset(arange(5)), 2, {.lengths = {{9, 1, 8, 2, 5}}});
  EXPECT_EQ(epoch_of(loader), (Batches{{1, 3}, {2, 0}, {4}}));
}

TEST(DataLoader, CollatesWithTheGivenFunction) {
  const auto add_ends = [](const std::vector<TensorList>& samples) {
    return TensorList{samples.front()[0] + samples.back()[0]};
  };
  DataLoader loader(ArrayDataset(arange(6)), 3, {.collate_fn = add_ends});
  EXPECT_EQ(epoch_of(loader), (Batches{{2}, {8}}));
}

/// Its samples come from a function.
class Generated : public Dataset {
 public:
  Generated(std::int64_t size, std::function<TensorList(std::int64_t)> make)
      : size_(size), make_(std::move(make)) {}

  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] TensorList get(std::int64_t index) const override { return make_(index); }

 private:
  std::int64_t size_;
  std::function<TensorList(std::int64_t)> make_;
};

TensorList number(std::int64_t index) { return {full({}, index)}; }
/// The index in the millions, and a random number below.
TensorList noisy_number(std::int64_t index) {
  return {randint(0, 1'000'000, {}) + index * 1'000'000};
}

class OwnDataset : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Workers, OwnDataset, testing::Values(0, 1, 3));

TEST_P(OwnDataset, IsShuffledAsArraysAre) {
  manual_seed(7);
  DataLoader loader(Generated(6, number), 4, {.shuffle = true, .num_workers = GetParam()});
  EXPECT_EQ(epoch_of(loader), (Batches{{2, 1, 0, 3}, {5, 4}}));
  EXPECT_EQ(epoch_of(loader), (Batches{{3, 5, 0, 2}, {4, 1}}));
  DataLoader empty(std::make_shared<Generated>(0, number), 4, {.num_workers = GetParam()});
  EXPECT_EQ(epoch_of(empty), Batches());
}

TEST_P(OwnDataset, DrawsBySampleAndEpochAndLeavesTheLoopsDrawsAlone) {
  const auto run = [](std::int64_t batch_size, int workers) {
    manual_seed(3);
    DataLoader loader(Generated(12, noisy_number), batch_size, {.num_workers = workers});
    std::vector<std::int64_t> samples;
    for (std::uint64_t draws = get_random_state().offset; loader.epoch() < 2;) {
      for (const auto& batch : loader) {
        for (const auto value : batch[0].to_vector<std::int64_t>()) samples.push_back(value);
        rand({2});
        EXPECT_EQ(get_random_state().seed, 3);
        EXPECT_EQ(get_random_state().offset, ++draws);
      }
    }
    return samples;
  };
  const std::vector<std::int64_t> samples = run(5, GetParam());
  EXPECT_EQ(samples, run(1, 0));
  std::set<std::int64_t> noises;
  for (const std::int64_t sample : samples) noises.insert(sample % 1'000'000);
  EXPECT_EQ(noises.size(), 24);
}

TEST_P(OwnDataset, ResumesFromTheBatchesThatTheLoopTook) {
  const auto make = [](int workers) {
    return DataLoader(Generated(11, noisy_number), 2, {.shuffle = true, .num_workers = workers});
  };
  DataLoader loader = make(GetParam());
  Batches unbroken;
  std::vector<StateDict> states;
  for (const auto& batch : loader) {
    unbroken.push_back(batch[0].to_vector<std::int64_t>());
    states.push_back(loader.state_dict());
  }
  for (int done = 1; done <= 6; ++done) {
    DataLoader resumed = make(2);
    resumed.load_state_dict(states.at(done - 1));
    EXPECT_EQ(epoch_of(resumed), Batches(unbroken.begin() + done, unbroken.end()));
  }
}

TEST_P(OwnDataset, AnExceptionReachesTheLoopInItsTurnAndNamesTheSample) {
  const auto seventh_is_broken = [](std::int64_t index) {
    if (index == 7) throw std::out_of_range("the file is cut short");
    return number(index);
  };
  DataLoader loader(Generated(20, seventh_is_broken), 2, {.num_workers = GetParam()});
  try {
    epoch_of(loader);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "DataLoader: sample 7: the file is cut short");
    EXPECT_THROW(std::rethrow_if_nested(error), std::out_of_range);
  }
  EXPECT_EQ(loader.state().batches_consumed, 3);

  DataLoader odd(Generated(1, [](std::int64_t) -> TensorList { throw 1; }), 1,
                 {.num_workers = GetParam()});
  EXPECT_THAT([&] { epoch_of(odd); }, ThrowsMessage<Error>(HasSubstr("sample 0")));
}

TEST_P(OwnDataset, IgnoresTheModesOfTheLoop) {
  const auto product = [](std::int64_t) { return TensorList{matmul(ones({2, 2}), ones({2, 2}))}; };
  DataLoader loader(Generated(2, product), 2, {.num_workers = GetParam()});
  const AutocastMode lowered(bfloat16);
  EXPECT_EQ((*loader.begin())[0].dtype(), float32);
  EXPECT_EQ(product(0)[0].dtype(), bfloat16);
}

TEST_P(OwnDataset, CanBeReadInsideACompiledFunction) {
  DataLoader loader(Generated(4, number), 2, {.num_workers = GetParam()});
  auto add_all = compile([&](Tensor total) {
    for (const auto& batch : loader) total = total + batch[0].sum();
    return total;
  });
  EXPECT_EQ(add_all(ones({})).item(), 7);
}

TEST(DataLoader, WorkersGoAheadByTheirLimitAndStopWithTheLoop) {
  std::atomic<int> made = 0;
  const auto counted = [&](std::int64_t index) {
    ++made;
    return number(index);
  };
  DataLoader loader(Generated(100, counted), 1, {.num_workers = 2, .prefetch_factor = 3});
  {
    const auto first = loader.begin();
    for (int waits = 0; made < 7 && waits < 30'000; ++waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(made, 1 + 2 * 3);
  EXPECT_EQ(loader.state().batches_consumed, 1);
}

TEST(DataLoader, SaysWhichSamplesDoNotStack) {
  const auto error_of = [](TensorList (*make)(std::int64_t), const char* words) {
    DataLoader loader(Generated(3, make), 3);
    EXPECT_THAT([&] { epoch_of(loader); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  error_of([](std::int64_t i) { return TensorList{ones({i / 2 + 1})}; }, "samples 0 and 2");
  error_of([](std::int64_t i) { return TensorList{i == 1 ? arange(1) : ones({1})}; },
           "samples 0 and 1");
  error_of([](std::int64_t i) { return TensorList(i + 1, ones({})); }, "samples 0 and 1");
  error_of([](std::int64_t) { return TensorList(1); }, "sample 0 has an undefined tensor");
}

TEST(DataLoader, ChecksItsArguments) {
  const ArrayDataset dataset(arange(3));
  EXPECT_THAT([&] { DataLoader(dataset, 1, {.num_workers = -1}); },
              ThrowsMessage<Error>(HasSubstr("num_workers must be at least 0")));
  EXPECT_THAT([&] { DataLoader(dataset, 1, {.prefetch_factor = 0}); },
              ThrowsMessage<Error>(HasSubstr("prefetch_factor must be at least 1")));
  EXPECT_THAT([] { return DataLoader(nullptr); }, ThrowsMessage<Error>(HasSubstr("is null")));
}

// test_cpp_loader.py runs it on three ranks too, where the last batch leaves shares empty.
TEST(DataLoader, RanksShareEachBatchOfAnOwnDataset) {
  const kvstore::KVStore kv = kvstore::create("dist_sync");
  const Generated dataset(9, noisy_number);
  manual_seed(5);
  DataLoader whole(dataset, 4, {.shuffle = true});
  const Batches expected = epoch_of(whole);
  manual_seed(5 + kv.rank());
  DataLoader shared(dataset, 4, {.shuffle = true, .kvstore = kv, .num_workers = kv.rank()});
  auto batch = expected.begin();
  for (const auto& share : shared) {
    EXPECT_THAT(share[0].to_vector<std::int64_t>(), testing::IsSubsetOf(*batch));
    const Tensor total = share[0].sum();
    kv.pushpull("total", {total});
    EXPECT_EQ(total.item<std::int64_t>(), asarray(*batch++).sum().item<std::int64_t>());
  }
  EXPECT_EQ(batch, expected.end());
}

TEST(FashionMNIST, ReadsDebiansFiles) {
  if (!std::filesystem::exists("/usr/share/datasets/fashion-mnist")) {
    GTEST_SKIP() << "needs Debian's dataset-fashion-mnist";
  }
  const FashionMNIST dataset(/*train=*/false);
  EXPECT_EQ(dataset.images().shape(), (Shape{10'000, 1, 28, 28}));
  EXPECT_EQ(dataset.images().min().item(), 0);
  EXPECT_EQ(dataset.images().max().item(), 1);
  EXPECT_EQ(dataset.labels().sum().item(), 45'000);
  EXPECT_EQ((*DataLoader(dataset, 128).begin())[0].shape(), (Shape{128, 1, 28, 28}));
}

TEST(FashionMNIST, SaysHowToGetMissingFiles) {
  EXPECT_THAT([] { io::read_fashion_mnist(true, {"no/such/folder"}); },
              ThrowsMessage<Error>(testing::AllOf(HasSubstr("'no/such/folder'"),
                                                  HasSubstr("install dataset-fashion-mnist"))));
}

}  // namespace
}  // namespace plait::data
