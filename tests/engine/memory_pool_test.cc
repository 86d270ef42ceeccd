#include "engine/memory_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "plait/error.h"

namespace plait::engine {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

/// A device with a fixed amount of memory.
class CountingAllocator final : public Allocator {
 public:
  CountingAllocator(std::int64_t& held, std::int64_t capacity) : held_(held), capacity_(capacity) {}

  void* allocate(std::int64_t bytes) override {
    if (held_ + bytes > capacity_) return nullptr;
    held_ += bytes;
    return std::aligned_alloc(64, bytes);
  }
  void free(void* data, std::int64_t bytes, const StreamPositions& /*touched*/) override {
    held_ -= bytes;
    std::free(data);
  }

 private:
  std::int64_t& held_;
  std::int64_t capacity_;
};

class EnginePool : public testing::Test {
 protected:
  void TearDown() override {
    pool_.empty_cache();
    EXPECT_EQ(held_, 0);
  }

  std::int64_t held_ = 0;
  MemoryPool pool_{"test", std::make_unique<CountingAllocator>(held_, 100 * kMiB), 100 * kMiB,
                   1000 * kMiB};
};

TEST_F(EnginePool, ReusesABlockOfASimilarSize) {
  const Block first = pool_.allocate(1000000);
  pool_.release(first);
  const Block second = pool_.allocate(1000100);
  EXPECT_EQ(second.data, first.data);
  EXPECT_EQ(pool_.stats().allocated_bytes, held_);
  pool_.release(second);
}

TEST_F(EnginePool, LevelsOffUnderVariedSizes) {
  for (std::int64_t i = 1; i <= 5000; ++i) {
    const Block block = pool_.allocate(i * 1601);
    EXPECT_GE(block.capacity, i * 1601);
    EXPECT_LE(block.capacity, i * 1601 * 9 / 8 + 64);
    pool_.release(block);
    ASSERT_LE(held_, 32 * kMiB);
  }
}

TEST_F(EnginePool, GivesUpItsCacheBeforeRunningOut) {
  pool_.release(pool_.allocate(60 * kMiB));
  const Block block = pool_.allocate(80 * kMiB);
  EXPECT_THAT(
      [&] { pool_.allocate(40 * kMiB); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("asked for 40.0 MiB with 80.0 MiB in use")));
  pool_.release(block);
}

}  // namespace
}  // namespace plait::engine
