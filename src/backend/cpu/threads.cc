#include "backend/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <optional>
#include <string_view>
#include <vector>

#include "backend/cpu/cpu_quota.h"
#include "backend/cpu/openmp_team.h"
#include "backend/device_context.h"
#include "core/fail.h"
#include "engine/profiler.h"
#include "plait/extension/layout.h"
#include "plait/runtime.h"

namespace plait {
namespace {

std::atomic<int> pretended_processors = 0;
std::atomic<bool> takes_turns = false;

int available_threads() {
  if (pretended_processors > 0) return pretended_processors;
  const int affinity = omp_get_num_procs();
  const int limit = omp_get_max_active_levels() == 0 ? 1 : omp_get_thread_limit();
  return std::min({affinity, cpu::cgroup_cpu_quota().value_or(affinity), limit});
}

/// The number at the start of a variable, or 0.
int leading_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

int initial_threads() {
  int wanted = 0;
  if (const char* own = std::getenv("PLAIT_NUM_THREADS"); own != nullptr && *own != '\0') {
    wanted = leading_number(own);
    if (wanted < 1)
      fail(ErrorKind::kValue, "PLAIT_NUM_THREADS is '{}', but must be a positive number", own);
  } else if (const char* shared = std::getenv("OMP_NUM_THREADS")) {
    wanted = leading_number(shared);
  }
  return wanted < 1 ? available_threads() : std::min(wanted, available_threads());
}

std::atomic<int>& thread_budget() {
  static std::atomic<int> budget = initial_threads();
  return budget;
}

/// Bit `i` is set if `cpu:i` divides the budget.
std::atomic<std::uint64_t> devices_in_use = 0;

thread_local engine::MemoryPool* scratch_pool = nullptr;

// A child whose parent has led an OpenMP team would wait for ever on threads that it does not have.
const int kForkRegistered =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

int get_num_threads() { return thread_budget(); }

void set_num_threads(std::int64_t count) {
  if (count < 1)
    fail(ErrorKind::kValue, "set_num_threads: the count must be positive, got {}", count);
  thread_budget() = static_cast<int>(std::min<std::int64_t>(count, available_threads()));
  devices_in_use = 0;
}

namespace cpu {

void pretend_processors(int count, bool in_turn) {
  pretended_processors = count;
  takes_turns = in_turn;
  set_num_threads(available_threads());
}

// The caller's limits apply here too, so that a result is the same whichever thread computes it.
ThreadShare claim_threads(int index) {
  const std::uint64_t bit = std::uint64_t{1} << index;
  std::uint64_t in_use = devices_in_use.load(std::memory_order_relaxed);
  if (in_use == bit) return {.threads = granted_threads(thread_budget()), .devices = 1};
  in_use = devices_in_use.fetch_or(bit) | bit;
  const int devices = std::popcount(in_use);
  return {.threads = granted_threads(std::max(1, thread_budget() / devices)), .devices = devices};
}

KernelScope::KernelScope(int threads, engine::MemoryPool& pool)
    : previous_threads_(omp_get_max_threads()), threads_(granted_threads(threads)) {
  scratch_pool = &pool;
  if (threads_ != previous_threads_) omp_set_num_threads(threads_);
}

KernelScope::~KernelScope() {
  // The caller's thread may also run other packages' OpenMP code.
  if (threads_ != previous_threads_) omp_set_num_threads(previous_threads_);
}

int thread_count() { return omp_get_max_threads(); }

void parallel_for(std::int64_t count, std::int64_t grain,
                  FunctionRef<void(std::int64_t, std::int64_t)> body) {
  if (count <= 0) return;
  const int parts = count < 2 * grain
                        ? 1
                        : static_cast<int>(std::min<std::int64_t>(thread_count(), count / grain));
  engine::MemoryPool& pool = *scratch_pool;
  if (parts == 1) {
    const KernelScope single_threaded(1, pool);
    body(0, count);
    return;
  }
  if (takes_turns) [[unlikely]] {
    const KernelScope single_threaded(1, pool);
    const engine::Stream& stream = context_of(Device()).compute_stream;
    const engine::Timed all("parallel region", stream);
    for (int part = 0; part < parts; ++part) {
      const engine::Timed own("parallel part", stream);
      body(count * part / parts, count * (part + 1) / parts);
    }
    return;
  }
  std::vector<std::exception_ptr> errors(parts);
  // The whole team joins even if some get no part: OpenMP ends the threads that a smaller team
  // leaves out, and would have to start them again.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    try {
      const KernelScope single_threaded(1, pool);
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      errors[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

namespace {

constexpr std::int64_t kStackBytes = 48 << 10;
constexpr std::int64_t kLineBytes = 64;

}  // namespace

void for_each_task(std::int64_t tasks, std::int64_t bytes,
                   FunctionRef<void(std::int64_t, std::byte*)> body) {
  const std::int64_t parts = std::min<std::int64_t>(tasks, thread_count());
  const std::int64_t pitch = ceil_div(bytes, kLineBytes) * kLineBytes;
  std::optional<Scratch> memory;
  if (bytes > kStackBytes) memory.emplace(parts * pitch);
  parallel_for(parts, 1, [&](std::int64_t part, std::int64_t end) {
    alignas(kLineBytes) std::array<std::byte, kStackBytes> stack;
    std::byte* own = memory ? memory->data<std::byte>() + part * pitch : stack.data();
    for (std::int64_t task = tasks * part / parts; task < tasks * end / parts; ++task)
      body(task, own);
  });
}

std::int64_t task_workspace(std::int64_t tasks, std::int64_t bytes) {
  if (bytes <= kStackBytes) return 0;
  return Scratch::footprint(std::min<std::int64_t>(tasks, thread_count()) *
                            ceil_div(bytes, kLineBytes) * kLineBytes);
}

Scratch::Scratch(std::int64_t bytes) : pool_(*scratch_pool), block_(pool_.allocate(bytes)) {
  for (const engine::StreamPosition mark : block_.touched) engine::Stream::wait_in_place(mark);
  block_.touched.clear();
}

Scratch::~Scratch() { pool_.release(std::move(block_)); }

}  // namespace cpu
}  // namespace plait
