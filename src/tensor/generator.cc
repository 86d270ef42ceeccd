#include "tensor/generator.h"

#include <random>

#include "core/process_mutex.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

/// That of this thread's innermost `ThreadGenerator`, or null.
thread_local RandomState* thread_state = nullptr;

RandomState& state() {
  if (thread_state != nullptr) return *thread_state;
  static RandomState current = [] {
    std::random_device entropy;
    return RandomState{.seed = std::uniform_int_distribution<std::uint64_t>()(entropy)};
  }();
  return current;
}

}  // namespace

ThreadGenerator::ThreadGenerator()
    : state_(get_random_state()), outer_(std::exchange(thread_state, &state_)) {}

ThreadGenerator::~ThreadGenerator() { thread_state = outer_; }

RandomState next_draw(std::uint64_t count) {
  const std::lock_guard lock(process_mutex());
  return {.seed = state().seed, .offset = std::exchange(state().offset, state().offset + count)};
}

RandomState get_random_state() {
  const RunForReal after_earlier_draws("reading the random state");
  const std::lock_guard lock(process_mutex());
  return state();
}

void set_random_state(RandomState new_state) {
  const RunForReal after_earlier_draws("seeding");
  const std::lock_guard lock(process_mutex());
  state() = new_state;
}

void manual_seed(std::uint64_t seed) {
  set_random_state({.seed = seed});
  if (thread_state != nullptr) return;
  set_trains_outside_loops(false);
  set_has_one_stream(false);
}

}  // namespace plait
