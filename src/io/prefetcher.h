#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "plait/tensor.h"

namespace plait::data {

/// Threads that make numbered batches ahead of the one thread that takes them, in order.
class Prefetcher {
 public:
  /// Once a stop is requested nobody will take its result, so it may return early.
  using Make = std::function<TensorList(std::int64_t batch, const std::stop_token& stop)>;

  /// Makes the batches from `first` up to `end`, with at most `ahead` begun and not yet taken.
  Prefetcher(std::int64_t first, std::int64_t end, int threads, std::int64_t ahead, Make make);
  /// Waits for the calls of `make` that are running.
  ~Prefetcher();

  /// Waits for the next batch, which must exist. It throws what making that batch threw.
  TensorList take();

 private:
  void work(const std::stop_token& stop);

  const std::int64_t end_;
  const std::int64_t ahead_;
  const Make make_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  /// `mutex_` guards these two.
  std::int64_t next_to_begin_;
  std::deque<std::future<TensorList>> begun_;

  /// Last, so that the threads end before anything that they use.
  std::vector<std::jthread> threads_;
};

}  // namespace plait::data
