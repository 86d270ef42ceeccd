#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kvstore/job.h"

namespace plait::kvstore {

/// A rank's line to the coordinator. Once the job has ended, for whatever cause, each wait throws
/// that cause. Any thread may use it, but only one at a time may agree or fetch.
class Control {
 public:
  /// Returns once all ranks have joined, and can be interrupted. `on_end` runs once, on some
  /// thread, when the job ends.
  static std::unique_ptr<Control> join(const Job& job, std::function<void()> on_end);
  virtual ~Control() = default;

  /// Where the other ranks can reach this one.
  [[nodiscard]] virtual std::string address() const = 0;

  /// Waits until all ranks have reached their next collective. Returns the first rank's `failure`,
  /// if any has one, and otherwise replaces `numbers` by their sums over the ranks. `finish` must
  /// follow.
  virtual std::optional<std::string> agree(const std::string& description,
                                           const std::optional<std::string>& failure,
                                           std::span<double> numbers) = 0;
  virtual void finish() = 0;

  virtual void post(const std::string& key, const std::string& value) = 0;
  virtual std::string fetch(const std::string& key) = 0;

  [[nodiscard]] virtual bool has_ended() const = 0;
  virtual void throw_if_ended() const = 0;
  /// Ends the job for all, unless it ends by itself within `patience`. `deed` is what this rank
  /// did, such as "raised ValueError".
  virtual void abort(const std::string& deed, Seconds patience) = 0;
  /// Returns once the others no longer need this process.
  virtual void leave() = 0;
};

}  // namespace plait::kvstore
