#include "engine/operation.h"

#include <algorithm>

#include "core/fail.h"
#include "engine/profiler.h"

namespace plait::engine {
namespace {

thread_local int current_priority = 0;

}  // namespace

PriorityScope::PriorityScope(int priority) : outer_(std::exchange(current_priority, priority)) {}
PriorityScope::~PriorityScope() { current_priority = outer_; }
int PriorityScope::current() { return current_priority; }

Use* Operation::find_use(const Var& var) {
  const std::size_t searched = std::min(uses_.size(), kSearchedUses);
  for (std::size_t i = 0; i < searched; ++i) {
    if (uses_[i].var == &var) return &uses_[i];
  }
  if (!later_uses_) return nullptr;
  const auto found = later_uses_->find(&var);
  return found == later_uses_->end() ? nullptr : &uses_[found->second];
}

void Operation::add_use(Var& var, Access access) {
  if (Use* use = find_use(var)) {
    if (use->access != access) use->access = Access::kUpdate;
    return;
  }
  if (uses_.size() == kSearchedUses) later_uses_ = std::make_unique<UseIndex>();
  if (later_uses_) later_uses_->emplace(&var, uses_.size());
  uses_.push_back({.var = &var, .access = access, .operation = this});
}

void Operation::gather() {
  const auto require = [this](StreamPosition mark) {
    if (mark.stream != nullptr && mark.stream != &stream && !Stream::has_passed(mark)) {
      merge_into(prerequisites_, mark);
    }
  };
  for (const Use& use : uses_) {
    const Var& var = *use.var;
    if (use.access == Access::kRead) {
      require(var.written);
    } else {
      std::for_each(var.touched.begin(), var.touched.end(), require);
    }
    if (use.access != Access::kOverwrite && !var.pending_outcomes.empty())
      merge_into(pending_outcomes_, var.pending_outcomes);
  }
}

bool Operation::waits_for_device() const {
  return stream.queue() == nullptr && !prerequisites_.empty();
}

void Operation::execute() {
  try {
    // Even skipped work takes its place in the order, since `publish` forgets earlier marks.
    for (const StreamPosition mark : prerequisites_) stream.order_after(mark);
    const Timed timed(name, stream);
    if (pending_outcomes_.empty() || runs_on_failure || !first_failure(pending_outcomes_)) run();
  } catch (const std::exception&) {
    threw_ = true;
    outcome_ = std::make_shared<Outcome>();
    outcome_->fail(current_error(name));
  }
  if (stream.queue() != nullptr) launch_ = stream.count_launch();
}

void Operation::publish() {
  if (skips_on_failure) pending_outcomes_.clear();
  if (outcome_) pending_outcomes_.push_back(outcome_);
  for (const Use& use : uses_) {
    Var& var = *use.var;
    if (use.access != Access::kRead) {
      var.written = launch_;
      var.touched.clear();
      if (skips_on_failure) {
        merge_into(var.pending_outcomes, pending_outcomes_);
      } else {
        var.pending_outcomes = pending_outcomes_;
      }
    }
    if (launch_.stream != nullptr && &var != staged) merge_into(var.touched, launch_);
  }
}

}  // namespace plait::engine
