#include "tensor/open_loops.h"

#include <algorithm>
#include <utility>

#include "core/process_mutex.h"

namespace plait {
namespace {

struct OpenLoop {
  const void* loop;
  std::shared_ptr<const Batches> batch;
};

/// `process_mutex` guards it.
struct Loops {
  /// Outermost first.
  std::vector<OpenLoop> open;
  std::shared_ptr<const Batches> in_force;
};

Loops& loops() {
  static auto& all = *new Loops;
  return all;
}

}  // namespace

void enter_batch(const void* loop, std::shared_ptr<const Batches> batch) {
  const std::lock_guard lock(process_mutex());
  auto& [open, in_force] = loops();
  open.erase(std::ranges::find(open, loop, &OpenLoop::loop), open.end());
  open.push_back({loop, in_force = std::move(batch)});
}

void leave_loop(const void* loop, bool has_finished) {
  const std::lock_guard lock(process_mutex());
  auto& [open, in_force] = loops();
  std::erase_if(open, [&](const OpenLoop& each) { return each.loop == loop; });
  if (has_finished) in_force = open.empty() ? nullptr : open.back().batch;
}

bool has_open_loop() {
  const std::lock_guard lock(process_mutex());
  return !loops().open.empty();
}

std::shared_ptr<const Batches> innermost_divided_batch() {
  const std::lock_guard lock(process_mutex());
  return loops().in_force;
}

}  // namespace plait
