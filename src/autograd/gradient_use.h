#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace plait {
class Storage;
}

namespace plait::autograd {

/// Follows what a training loop does with one leaf's gradient, so that a checkpoint can tell a sum
/// that is under way from one that a step has used. Restoring the second would be wrong: a loop
/// that saves between `step` and `zero_grad` resumes after both.
class GradientUse {
 public:
  enum class Event : std::uint8_t { kAdded, kRead, kReplaced, kDropped, kStepped };
  /// What became of the gradient after the last step.
  enum class Fate : std::uint8_t { kDropped, kZeroed, kKept };

  /// Any thread may call it.
  void note(Event event);
  /// `weights` is the leaf's memory.
  void follow(const std::shared_ptr<Storage>& weights) { weights_ = weights; }

  /// An optimizer has stepped on the gradient as it is.
  [[nodiscard]] bool is_stepped() const { return stage_ != Stage::kOpen; }
  /// The only sign of an update that is written by hand.
  [[nodiscard]] bool have_weights_changed() const { return weights_version() != seen_version_; }

  std::atomic<Fate> fate = Fate::kDropped;

 private:
  enum class Stage : std::uint8_t { kOpen, kStepped, kSteppedAndRead };

  [[nodiscard]] std::uint64_t weights_version() const;

  std::atomic<Stage> stage_ = Stage::kOpen;
  std::weak_ptr<Storage> weights_;
  /// The weights' version when the gradient last changed.
  std::atomic<std::uint64_t> seen_version_ = 0;
};

}  // namespace plait::autograd
