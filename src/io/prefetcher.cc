#include "io/prefetcher.h"

#include <algorithm>
#include <utility>

namespace plait::data {

Prefetcher::Prefetcher(std::int64_t first, std::int64_t end, int threads, std::int64_t ahead,
                       Make make)
    : end_(end), ahead_(ahead), make_(std::move(make)), next_to_begin_(first) {
  for (std::int64_t i = 0; i < std::min<std::int64_t>(threads, end - first); ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Prefetcher::~Prefetcher() {
  // All are told before any is joined.
  for (std::jthread& thread : threads_) thread.request_stop();
}

TensorList Prefetcher::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !begun_.empty(); });
  std::future<TensorList> batch = std::move(begun_.front());
  begun_.pop_front();
  lock.unlock();
  changed_.notify_all();
  return batch.get();
}

void Prefetcher::work(const std::stop_token& stop) {
  while (true) {
    std::packaged_task<TensorList(std::int64_t, const std::stop_token&)> task(std::cref(make_));
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [this] { return std::ssize(begun_) < ahead_; });
    if (stop.stop_requested() || next_to_begin_ >= end_) return;
    const std::int64_t batch = next_to_begin_++;
    begun_.push_back(task.get_future());
    lock.unlock();
    changed_.notify_all();
    task(batch, stop);
  }
}

}  // namespace plait::data
