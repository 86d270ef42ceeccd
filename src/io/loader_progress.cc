#include "io/loader_progress.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

namespace plait::data {
namespace {

/// Counts the loops, of any loader, that were resumed after their last batch and so gave none.
std::atomic<std::uint64_t> loops_resumed_at_end = 0;

LoaderPosition after(const LoaderLoop& loop) {
  return {.epoch = loop.position.epoch + 1 + loop.position.inner_loops};
}

}  // namespace

void LoaderProgress::move_to(LoaderPosition position, bool allows_look) {
  const std::lock_guard lock(mutex_);
  next_ = position;
  open_.clear();
  last_used_ = last_trained_ = nullptr;
  resumed_at_ = allows_look ? std::optional(position) : std::nullopt;
  ++generation_;
}

LoaderProgress::Loop LoaderProgress::start() {
  const std::lock_guard lock(mutex_);
  if (resumed_at_ && last_used_) {
    const LoaderLoop& first = *last_used_;
    const bool was_look = !first.has_finished && !first.was_trained_on() &&
                          first.position.batches == first.first_batch + 1;
    if (was_look) next_ = *resumed_at_;
    resumed_at_.reset();
  }
  return open_.emplace_back(
      std::make_shared<LoaderLoop>(LoaderLoop{.position = next_,
                                              .first_batch = next_.batches,
                                              .trained = next_.batches,
                                              .generation = generation_,
                                              .others_ended = loops_resumed_at_end}));
}

void LoaderProgress::use(const Loop& loop) {
  loop->reader = std::this_thread::get_id();
  if (loop->generation != generation_) return;
  last_used_ = loop;
  if (std::exchange(loop->has_begun, true)) return;
  next_ = after(*loop);
  for (const Loop& outer : open_) {
    if (outer != loop && outer->has_begun) ++outer->position.inner_loops;
  }
}

std::uint64_t LoaderProgress::hand_out(const Loop& loop, std::int64_t batch) {
  const std::lock_guard lock(mutex_);
  use(loop);
  loop->position.batches = batch + 1;
  return ++batches_handed_out_;
}

bool LoaderProgress::finish(const Loop& loop) {
  const std::lock_guard lock(mutex_);
  use(loop);
  loop->has_finished = true;
  if (loop->first_batch > 0 && loop->position.batches == loop->first_batch) ++loops_resumed_at_end;
  loop->is_open = false;
  std::erase(open_, loop);
  loop->is_kept = !loop->was_trained_on() && !loop->first.expired();
  return loop->is_kept || (loop->is_read_ahead && loop->trained < loop->position.batches);
}

void LoaderProgress::leave(const Loop& loop) {
  const std::lock_guard lock(mutex_);
  // If it was zipped with such a loop, its one batch was no look.
  if (loop->others_ended != loops_resumed_at_end) resumed_at_.reset();
  loop->is_open = false;
  std::erase(open_, loop);
}

bool LoaderProgress::train(const Loop& loop, std::int64_t batch) {
  const std::lock_guard lock(mutex_);
  loop->is_read_ahead = loop->is_read_ahead || batch + 1 < loop->position.batches ||
                        loop->reader != std::this_thread::get_id();
  loop->trained = std::max(loop->trained, batch + 1);
  const bool is_latest =
      !last_trained_ || loop->is_open || loop->position.epoch >= last_trained_->position.epoch;
  if (loop->generation == generation_ && is_latest) last_trained_ = loop;
  return !loop->is_open &&
         (loop->is_kept || !loop->has_finished || loop->trained < loop->position.batches);
}

const LoaderLoop* LoaderProgress::current() const {
  if (last_used_ && last_used_->is_open) return last_used_.get();
  // An inner loop has ended, or looked at a batch.
  if (last_trained_ && last_trained_->is_open) return last_trained_.get();
  return last_used_ && !last_used_->has_finished ? last_used_.get() : nullptr;
}

std::int64_t LoaderProgress::epoch() const {
  const std::lock_guard lock(mutex_);
  const LoaderLoop* loop = current();
  return loop != nullptr && loop->is_open ? loop->position.epoch : next_.epoch;
}

LoaderPosition LoaderProgress::handed_out() const {
  const std::lock_guard lock(mutex_);
  const LoaderLoop* loop = current();
  return loop != nullptr ? loop->position : next_;
}

LoaderPosition LoaderProgress::to_resume_at() const {
  const std::lock_guard lock(mutex_);
  const LoaderLoop* trained = last_trained_.get();
  if (trained != nullptr && trained->is_read_ahead) {
    if (trained->has_finished && trained->trained == trained->position.batches)
      return after(*trained);
    return {trained->position.epoch, trained->trained, trained->position.inner_loops};
  }
  const LoaderLoop* loop = trained != nullptr && trained->is_open ? trained : current();
  if (loop == nullptr) return next_;
  LoaderPosition position = loop->position;
  // The program has taken a batch, and has yet to train on it as it did on the one before.
  if (trained != nullptr && position.batches == loop->trained + 1) --position.batches;
  return position;
}

}  // namespace plait::data
