#include "tensor/tracer.h"

#include <pthread.h>

#include <atomic>

#include "core/fail.h"
#include "tensor/invocation.h"
#include "tensor/symbolic/phase.h"

namespace plait {
namespace {

constexpr std::string_view kDoItOutside = "do it outside the function";

void refuse_in_graph(std::string_view action, std::string_view remedy) {
  if (sym::phase() != sym::Phase::kRunning) {
    fail(ErrorKind::kRuntime, "{} is not possible while a graph is built; {}", action, remedy);
  }
}

[[noreturn]] void fail_in_static_trace(std::string_view action, std::string_view remedy) {
  fail(ErrorKind::kRuntime, "compile: {} is not possible with static=True or in a forecast; {}",
       action, remedy);
}

Tracer* after_flushing(std::string_view action) {
  refuse_in_graph(action, kDoItOutside);
  if (Tracer* tracer = active_tracer()) tracer->flush(action);
  return nullptr;
}

const std::shared_ptr<BackwardCompiler> kNoBackwardCompiler;

/// A child, such as a loader's worker, is not part of the call that forked it.
const int kForkRegistered =
    pthread_atfork(nullptr, nullptr, [] { mode_at(Level::kCompile) = nullptr; });

}  // namespace

Outputs Tracer::handle(Invocation& call) { return call.run(this); }

StaticTracer::StaticTracer() : Tracer(/*is_static=*/true, kNoBackwardCompiler) {}

void StaticTracer::flush(std::string_view action) { fail_in_static_trace(action, kDoItOutside); }

void StaticTracer::before_replacing_data(const Tensor& x) {
  if (!is_local(x))
    fail_in_static_trace("replacing a tensor's data", "move or convert modules before the call");
}

std::uint64_t new_trace_number() {
  static std::atomic<std::uint64_t> traces = 0;
  return ++traces;
}

RunForReal::RunForReal(std::string_view action) : TracerScope(after_flushing(action)) {}

void refuse_while_tracing(std::string_view action, std::string_view remedy) {
  refuse_in_graph(action, remedy);
  if (active_tracer() != nullptr) {
    fail(ErrorKind::kRuntime, "compile: {} is not possible while a function is traced; {}", action,
         remedy);
  }
}

void refuse_while_static(std::string_view action, std::string_view remedy) {
  refuse_in_graph(action, remedy);
  if (static_tracer() != nullptr) fail_in_static_trace(action, remedy);
}

void fail_without_values(const Storage& storage) {
  if (storage.backing == Backing::kNone) {
    fail(ErrorKind::kRuntime,
         "this tensor has no values yet: it is a result of a compiled function that has not "
         "returned, and only that function's thread can use it meanwhile");
  }
  fail(ErrorKind::kRuntime,
       "this tensor was made while a compiled function was traced, and has no values: the call "
       "failed, or was only a forecast, or had static=True and did not return the tensor");
}

}  // namespace plait
