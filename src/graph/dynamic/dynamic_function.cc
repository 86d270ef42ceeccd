#include "graph/dynamic/dynamic_function.h"

#include <utility>

#include "core/fail.h"
#include "graph/formula_call.h"
#include "plait/autograd.h"
#include "tensor/symbolic/phase.h"
#include "tensor/tensor_impl.h"

namespace plait::graph {
namespace {

/// What `x` holds now, with its strides, in memory of its own.
Tensor snapshot_of(const Tensor& x) {
  const TracerScope really(nullptr);
  const Geometry& geometry = x.impl().geometry;
  const Extent extent = extent_of(geometry.shape.sizes(), geometry.strides);
  const Tensor span = alias(x, {{extent.end - extent.begin}, {1}, geometry.offset + extent.begin});
  return alias(span.copy(), {geometry.shape, geometry.strides, -extent.begin});
}

bool is_shared_outside(const Tensor& x) {
  return x.defined() && x.impl().storage->is_shared_outside;
}

/// The tracer of one call.
class Logger final : public Tracer {
 public:
  Logger(ProgramCache& cache, ProgramCache::Caller& caller,
         const std::shared_ptr<BackwardCompiler>& backward)
      : Tracer(/*is_static=*/false, backward),
        cache_(cache),
        caller_(caller),
        log_(spare_log() ? std::move(spare_log()) : std::make_unique<CallLog>()) {}

  ~Logger() override {
    abandon();
    spare_log() = std::move(log_);
  }

  std::shared_ptr<Storage> make_storage(Device device, std::int64_t bytes) override {
    return log_->make_storage(device, bytes);
  }

  void record(const TracedCall& call) override {
    if (std::ranges::none_of(call.inputs, is_shared_outside)) return log_->add(call);
    // Another library may read or write such memory as soon as this returns, and other storages may
    // be the same memory. So reads take their values now, and a write ends the program.
    TensorList inputs(call.inputs.begin(), call.inputs.end());
    bool writes_shared = false;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_shared_outside(inputs[i])) continue;
      if (call.accesses[i] == Access::kRead) {
        inputs[i] = snapshot_of(inputs[i]);
      } else {
        writes_shared = true;
      }
    }
    TracedCall on_snapshots = call;
    on_snapshots.inputs = inputs;
    log_->add(on_snapshots);
    if (writes_shared) run_log();
  }

  void after_call(const Tensor& x, std::function<void(const Tensor&)> consume) override {
    watched_.emplace_back(x.detach().copy(), std::move(consume));
  }

  [[nodiscard]] bool uses(const Tensor& x) const override { return log_->uses(*x.impl().storage); }

  void flush(std::string_view /*action*/) override { run_log(); }

  /// Runs the calls so far. `is_complete` is false if the function has thrown.
  void run_log(bool is_complete = true) {
    const TracerScope really(nullptr);
    const sym::PhaseScope running(sym::Phase::kRunning);
    if (!log_->calls.empty()) {
      log_->seal();
      try {
        (is_complete ? cache_.program_for(*log_, caller_) : cache_.program_for_once(*log_))
            ->run(*log_);
      } catch (...) {
        abandon();
        throw;
      }
    }
    log_->clear();
    for (const auto& [x, consume] : std::exchange(watched_, {})) consume(x);
  }

 private:
  /// Logs are used again, so that a call need not grow their arrays.
  static std::unique_ptr<CallLog>& spare_log() {
    thread_local std::unique_ptr<CallLog> spare;
    return spare;
  }

  /// After a failure, the tensors that the function has kept have no values. Those that it made as
  /// zeros, such as an optimizer's first state, are zeros again, so that the next call works.
  void abandon() {
    watched_.clear();
    if (log_->memories.empty()) return;
    if (!log_->is_sealed) log_->seal();
    const std::vector<int> zeroed = zeroed_slots(log_->decode());
    for (int slot = 0; slot < std::ssize(log_->memories); ++slot) {
      Storage* kept = log_->memories[slot].output.get();
      if (kept == nullptr) continue;
      const bool starts_as_zeros =
          !kept->holds_gradient && std::ranges::binary_search(zeroed, slot);
      kept->backing = starts_as_zeros ? Backing::kDeferredZeros : Backing::kLost;
    }
    log_->clear();
  }

  ProgramCache& cache_;
  ProgramCache::Caller& caller_;
  std::unique_ptr<CallLog> log_;
  std::vector<std::pair<Tensor, std::function<void(const Tensor&)>>> watched_;
};

void run_logged(ProgramCache& cache, ProgramCache::Caller& caller,
                const std::shared_ptr<BackwardCompiler>& backward, FunctionRef<void()> body) {
  Logger logger(cache, caller, backward);
  try {
    const TracerScope tracing(&logger);
    body();
  } catch (const std::exception&) {
    try {
      logger.run_log(/*is_complete=*/false);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the function's own error says more.
    }
    throw;
  }
  logger.run_log();
}

class CompiledBackward final : public BackwardCompiler {
 public:
  explicit CompiledBackward(const CompileOptions& options)
      : cache_({.disabled_passes = options.disabled_passes}) {}

  void run(FunctionRef<void()> backward) override {
    const auto none = [] { return TensorList(); };
    ProgramCache::Caller caller = {none};
    run_logged(cache_, caller, nullptr, backward);
  }

 private:
  ProgramCache cache_;
};

}  // namespace

DynamicFunction::DynamicFunction(const CompileOptions& options)
    : cache_(options), backward_(std::make_shared<CompiledBackward>(options)) {}

std::string DynamicFunction::call(FunctionRef<void()> body,
                                  FunctionRef<TensorList()> passed_tensors) {
  ProgramCache::Caller caller = {passed_tensors};
  run_logged(cache_, caller, backward_, body);
  return std::move(caller.warning);
}

}  // namespace plait::graph
