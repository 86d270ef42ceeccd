// Runs of kernels as CUDA graphs.

#include <algorithm>
#include <list>

#include "backend/cuda/context.h"
#include "backend/cuda/device/replay_state.cuh"
#include "backend/cuda/launch.h"
#include "backend/cuda/scope.h"
#include "plait/extension/layout.h"

namespace plait::cuda {
namespace {

constexpr std::string_view kKernels = "backend/cuda/device/replay.cuh";
constexpr std::int64_t kAlignment = 256;

/// A `ReplayState`, and then scratch memory. Graphs of one GPU run one at a time, so they share it.
class ReplayMemory {
 public:
  ReplayMemory(Context& context, std::int64_t scratch_bytes)
      : scratch_bytes(scratch_bytes),
        context_(context),
        block_(context.pool.allocate(kAlignment + scratch_bytes)) {
    for (const engine::StreamPosition mark : block_.touched)
      context.compute_stream.order_after(mark);
  }
  ~ReplayMemory() {
    // The launch that drops it may be one that has used it.
    block_.touched = {{.stream = &context_.compute_stream,
                       .count = context_.compute_stream.last_launch().count + 1}};
    context_.pool.release(std::move(block_));
  }
  ReplayMemory(const ReplayMemory&) = delete;
  ReplayMemory& operator=(const ReplayMemory&) = delete;

  [[nodiscard]] ReplayState* state() const { return static_cast<ReplayState*>(block_.data); }
  [[nodiscard]] std::byte* scratch() const {
    return static_cast<std::byte*>(block_.data) + kAlignment;
  }

  const std::int64_t scratch_bytes;

 private:
  Context& context_;
  engine::Block block_;
};

/// What a GPU's graphs share. Only the thread that holds its compute stream uses it.
struct Shared {
  /// Capturing on the compute stream itself would swallow the events that other threads record.
  CUstream capture_stream = nullptr;
  std::weak_ptr<ReplayMemory> memory;

  static Shared& of(const Context& context) {
    static auto& all = *new std::array<Shared, kMaxDevicesPerType>;
    return all.at(context.device.index());
  }
};

/// Sends kernels to a graph. If one is not compiled yet, or wants more scratch memory than there
/// is, it goes on to find all such needs, and the graph is no good.
class CaptureScope final : public Scope {
 public:
  CaptureScope(Context& context, CUstream stream, const ReplayMemory& memory,
               bool waits_for_kernels)
      : Scope(context, stream, "compile"), memory_(memory), waits_for_kernels_(waits_for_kernels) {}

  Function* function(const std::string& key, FunctionRef<Source()> source) override {
    if (waits_for_kernels_ || context.functions.prepare(key, source))
      return &context.functions.get(key, source);
    lacks_kernels = true;
    return nullptr;
  }
  engine::Block take_scratch(std::int64_t bytes) override {
    const std::int64_t start = used_;
    used_ += ceil_div(bytes, kAlignment) * kAlignment;
    ++blocks_out_;
    scratch_bytes = std::max(scratch_bytes, used_);
    // The driver checks a memset's address as it captures it, and NVIDIA's libraries clear parts of
    // their workspaces, so even a graph that is never launched needs real memory.
    if (used_ > memory_.scratch_bytes) return context.pool.allocate(bytes);
    return {.data = memory_.scratch() + start};
  }
  void give_back_scratch(engine::Block block) override {
    const bool is_from_pool = block.capacity > 0;
    if (is_from_pool) context.pool.release(std::move(block));
    if (--blocks_out_ == 0) used_ = 0;
  }
  Failure failure() override {
    ReplayState* state = memory_.state();
    return {.flag = &state->has_failed,
            .record = &state->failure,
            .ticket = 1,
            .site = std::ssize(sites) - 1};
  }
  Gate gate() override {
    uses_gate = true;
    return {.flags = &memory_.state()->is_shut, .slot_mask = 0, .count = 1, .tickets = {1}};
  }
  Draw draw(RandomState state) override {
    draws = true;
    return {.seed = 0, .offset = state.offset, .base = memory_.state()->draw};
  }

  bool lacks_kernels = false;
  bool uses_gate = false;
  bool draws = false;
  std::int64_t scratch_bytes = 0;

 private:
  const ReplayMemory& memory_;
  bool waits_for_kernels_;
  std::int64_t used_ = 0;
  int blocks_out_ = 0;
};

using Graph = std::unique_ptr<CUgraph_st, void (*)(CUgraph)>;

Graph end_capture(CUstream stream, bool checks) {
  CUgraph graph = nullptr;
  const CUresult result = PLAIT_DRIVER(cuStreamEndCapture)(stream, &graph);
  if (checks) check(result, "cuStreamEndCapture");
  return {graph, [](CUgraph done) { PLAIT_DRIVER(cuGraphDestroy)(done); }};
}

Graph capture(CaptureScope& scope, KernelRun kernels) {
  // Relaxed, as kernels load modules and libraries make plans at their first call.
  PLAIT_CU(cuStreamBeginCapture, scope.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    kernels({}, [&](std::string_view name) { scope.operator_name = name; });
  } catch (const std::exception&) {
    end_capture(scope.stream, /*checks=*/false);
    throw;
  }
  return end_capture(scope.stream, /*checks=*/true);
}

/// A graph for one set of addresses.
class Recording {
 public:
  Recording(Context& context, std::vector<std::byte*> addresses, KernelRun kernels)
      : addresses(std::move(addresses)), context_(context) {
    Shared& shared = Shared::of(context);
    if (shared.capture_stream == nullptr)
      PLAIT_CU(cuStreamCreate, &shared.capture_stream, CU_STREAM_NON_BLOCKING);
    memory_ = shared.memory.lock();
    std::int64_t scratch_bytes = 0;
    for (bool is_first = true; executable_ == nullptr; is_first = false) {
      if (!memory_ || memory_->scratch_bytes < scratch_bytes) {
        memory_.reset();
        shared.memory = memory_ = std::make_shared<ReplayMemory>(context, scratch_bytes);
      }
      CaptureScope scope(context, shared.capture_stream, *memory_,
                         /*waits_for_kernels=*/!is_first);
      const Graph graph = capture(scope, kernels);
      scratch_bytes = scope.scratch_bytes;
      if (scope.lacks_kernels || scratch_bytes > memory_->scratch_bytes) continue;
      PLAIT_CU(cuGraphInstantiate, &executable_, graph.get(), 0);
      uses_gate_ = scope.uses_gate;
      uses_state_ = scope.uses_gate || scope.draws || !scope.sites.empty();
      sites_ = std::move(scope.sites);
    }
  }
  ~Recording() {
    // The driver frees it once a launch that is under way has finished.
    const ContextScope current(context_.handle);
    PLAIT_DRIVER(cuGraphExecDestroy)(executable_);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void replay(RandomState first_draw) const {
    Scope& scope = Scope::current();
    constexpr auto kOneThread = [] { return LaunchShape{.grid = 1, .block = 1}; };
    if (uses_state_) {
      launch(kKernels, "begin_replay", kOneThread(), memory_->state(), scope.draw(first_draw),
             uses_gate_ ? scope.gate() : Gate{});
    }
    PLAIT_CU(cuGraphLaunch, executable_, scope.stream);
    if (sites_.empty()) return;
    scope.sites.push_back(sites_.front());
    const Failure failure = scope.failure();
    scope.sites.insert(scope.sites.end(), sites_.begin() + 1, sites_.end());
    launch(kKernels, "end_replay", kOneThread(), memory_->state(), failure);
  }

  const std::vector<std::byte*> addresses;

 private:
  Context& context_;
  std::shared_ptr<ReplayMemory> memory_;
  CUgraphExec executable_ = nullptr;
  bool uses_gate_ = false;
  bool uses_state_ = false;
  std::vector<FailureSite> sites_;
};

class GraphReplayer final : public Replayer {
 public:
  explicit GraphReplayer(Context& context) : context_(context) {}

  void run(const std::vector<std::byte*>& addresses, RandomState first_draw,
           KernelRun kernels) override {
    const auto found = std::ranges::find(recordings_, addresses, &Recording::addresses);
    if (found != recordings_.end()) {
      misses_in_a_row_ = 0;
      recordings_.splice(recordings_.begin(), recordings_, found);
    } else if (++misses_in_a_row_ > kMostRecordings && addresses != last_missed_) {
      // The memory keeps moving, and capturing costs more than launching.
      last_missed_ = addresses;
      return kernels(first_draw, [this](std::string_view name) { context_.announce(name); });
    } else {
      if (recordings_.size() == kMostRecordings) recordings_.pop_back();
      recordings_.emplace_front(context_, addresses, kernels);
    }
    recordings_.front().replay(first_draw);
  }

 private:
  static constexpr std::size_t kMostRecordings = 6;

  Context& context_;
  /// The most recently used first.
  std::list<Recording> recordings_;
  std::size_t misses_in_a_row_ = 0;
  std::vector<std::byte*> last_missed_;
};

}  // namespace

std::unique_ptr<Replayer> Context::make_replayer() {
  return std::make_unique<GraphReplayer>(*this);
}

}  // namespace plait::cuda
