#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "core/fork_safe_mutex.h"

namespace plait::data {

/// A place in a loader's run.
struct LoaderPosition {
  std::int64_t epoch = 0;
  std::int64_t batches = 0;
  /// Loops that began inside this epoch's have taken this many of the epochs after it.
  std::int64_t inner_loops = 0;
};

/// One pass over a loader. The lock of its `LoaderProgress` guards it.
struct LoaderLoop {
  /// Where it started, and then how far it has handed out batches.
  LoaderPosition position;
  std::int64_t first_batch = 0;
  /// How far backward passes have come.
  std::int64_t trained = 0;
  /// Loops from before a `move_to` have a lower one, and no longer count.
  std::uint64_t generation = 0;
  /// How many loops had been resumed at their end when it started.
  std::uint64_t others_ended = 0;
  std::thread::id reader = {};
  /// Its first batch, which the loop's reader sets.
  std::weak_ptr<const void> first = {};
  bool is_open = true;
  bool has_begun = false;
  bool has_finished = false;
  /// Something takes its batches before they are trained on, such as a prefetcher or a list.
  bool is_read_ahead = false;
  /// It was read to its end before any training, and its batches were kept.
  bool is_kept = false;

  [[nodiscard]] bool was_trained_on() const { return trained > first_batch; }
};

/// How far a loader's loops have come. Any thread may use it.
class LoaderProgress {
 public:
  using Loop = std::shared_ptr<LoaderLoop>;

  /// The next loop goes on from there, and no earlier one counts any more. If that loop only looks
  /// at one batch and `allows_look`, the one after it goes on from there too.
  void move_to(LoaderPosition position, bool allows_look);

  /// Takes the next epoch, even if another loop is open or was left halfway.
  Loop start();
  /// Returns a number that rises with each call.
  std::uint64_t hand_out(const Loop& loop, std::int64_t batch);
  /// Returns whether training on its batches is still to come.
  bool finish(const Loop& loop);
  void leave(const Loop& loop);
  /// A backward pass has started from that batch. Returns whether training goes on although the
  /// loop has ended.
  bool train(const Loop& loop, std::int64_t batch);

  /// The epoch of the loop that is running, or else of the next one.
  [[nodiscard]] std::int64_t epoch() const;
  /// After the last batch that was handed out.
  [[nodiscard]] LoaderPosition handed_out() const;
  /// Where a resumed run must go on, so that it trains on every batch once.
  [[nodiscard]] LoaderPosition to_resume_at() const;

 private:
  void use(const Loop& loop);
  /// The loop that the program is most likely in or has left halfway, or null.
  [[nodiscard]] const LoaderLoop* current() const;

  mutable ForkSafeMutex mutex_;
  LoaderPosition next_;
  /// Those that have started since the last `move_to`, and are open.
  std::vector<Loop> open_;
  Loop last_used_;
  Loop last_trained_;
  std::optional<LoaderPosition> resumed_at_;
  std::uint64_t generation_ = 0;
  std::uint64_t batches_handed_out_ = 0;
};

}  // namespace plait::data
