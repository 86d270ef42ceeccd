#include "tensor/rank_draws.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "core/process_mutex.h"
#include "tensor/collective.h"
#include "tensor/open_loops.h"

namespace plait {
namespace {

using Kind = DrawScope::Kind;

std::atomic<bool> is_training_outside_loops = false;
std::atomic<bool> is_one_stream = false;
thread_local Kind scope_kind = Kind::kUndecided;

/// `process_mutex` guards it.
std::set<std::vector<std::int64_t>>& parameter_shapes() {
  static auto& shapes = *new std::set<std::vector<std::int64_t>>;
  return shapes;
}

bool is_for_samples(const Ints& sizes) {
  // A single number usually makes a choice for the whole batch, such as whether to mix it up.
  if (sizes.empty()) return false;
  const auto batch = innermost_divided_batch();
  if (batch && batch->front()->samples == sizes[0]) return true;
  const std::lock_guard lock(process_mutex());
  return !parameter_shapes().contains({sizes.begin(), sizes.end()});
}

}  // namespace

void add_parameter_shape(const Ints& sizes) {
  const std::lock_guard lock(process_mutex());
  parameter_shapes().emplace(sizes.begin(), sizes.end());
}

int stream_of_draw(std::span<const Tensor> outputs) {
  if (rank_in_job() == 0 || is_one_stream || scope_kind == Kind::kShared) return 0;
  const bool is_own =
      scope_kind == Kind::kOwn || ((has_open_loop() || is_training_outside_loops) &&
                                   !outputs.empty() && is_for_samples(outputs[0].shape().sizes()));
  return is_own ? rank_in_job() : 0;
}

void set_trains_outside_loops(bool is_on) { is_training_outside_loops = is_on; }
bool trains_outside_loops() { return is_training_outside_loops; }

void set_has_one_stream(bool is_on) { is_one_stream = is_on; }
bool has_one_stream() { return is_one_stream; }

DrawScope::DrawScope(Kind kind) : outer_(std::exchange(scope_kind, std::max(scope_kind, kind))) {}
DrawScope::~DrawScope() { scope_kind = outer_; }

}  // namespace plait
