#include "plait/compile.h"

#include <cstdio>

#include "core/byte_size.h"
#include "core/fail.h"
#include "graph/compiler.h"
#include "graph/symbolic/definition.h"
#include "plait/extension/argument.h"
#include "tensor/modes.h"

namespace plait {

std::string to_string(const MemoryForecast& memory) {
  return fmt::format(
      "{} at the peak: parameters {}, state {}, gradients {}, arguments {}, results {}, "
      "activations {}, workspace {}",
      describe_bytes(memory.peak_bytes), describe_bytes(memory.parameter_bytes),
      describe_bytes(memory.state_bytes), describe_bytes(memory.gradient_bytes),
      describe_bytes(memory.argument_bytes), describe_bytes(memory.result_bytes),
      describe_bytes(memory.activation_bytes), describe_bytes(memory.workspace_bytes));
}

namespace {

void warn(const std::string& warning) {
  if (!warning.empty()) std::fprintf(stderr, "plait: a function %s\n", warning.c_str());
}

std::shared_ptr<const graph::Specialization> specialize(graph::Compiler& compiler,
                                                        const CompiledFunction::Function& function,
                                                        const TensorList& arguments) {
  if (!compiler.replays()) return compiler.specialize(function, arguments, false);
  graph::StaticCache& cache = compiler.static_cache;
  graph::StaticCache::Entry entry =
      cache.find(arguments, [](const void* /*host_state*/) { return true; });
  if (entry.specialization) return entry.specialization;
  entry.specialization = compiler.specialize(function, arguments, true);
  warn(cache.add(entry, arguments, [](const void* /*host_state*/) { return std::string(); }));
  return entry.specialization;
}

}  // namespace

CompiledFunction::CompiledFunction(const CompileOptions& options)
    : compiler_(std::make_shared<graph::Compiler>(options)) {}

TensorList CompiledFunction::call(const Function& function, const TensorList& arguments) const {
  // On symbols it becomes part of their graph.
  if (graph::Compiler::is_bypassed() || sym::wants_node(arguments)) return function(arguments);
  if (compiler_->replays()) return specialize(*compiler_, function, arguments)->run(arguments, {});
  TensorList results;
  const auto passed_tensors = [&] {
    TensorList passed = arguments;
    passed.insert(passed.end(), results.begin(), results.end());
    return passed;
  };
  warn(compiler_->dynamic.call([&] { results = function(arguments); }, passed_tensors));
  return results;
}

MemoryForecast CompiledFunction::memory(const Function& function,
                                        const TensorList& arguments) const {
  return specialize(*compiler_, function, arguments)->memory();
}

std::string CompiledFunction::plan(const Function& function, const TensorList& arguments) const {
  return specialize(*compiler_, function, arguments)->listing();
}

Graph CompiledFunction::graph(const Function& function, const TensorList& arguments) const {
  return Graph(graph::Parts{specialize(*compiler_, function, arguments)->outline(), {}});
}

std::int64_t CompiledFunction::compile_count() const { return compiler_->compile_count(); }

void debug_print(const std::string& label, const Tensor& x) {
  const auto print = [label](const Tensor& value) {
    fmt::print("{} {}\n", label, to_string(value));
  };
  Tracer* tracer = active_tracer();
  tracer != nullptr ? tracer->after_call(x, print) : print(x.detach());
}

}  // namespace plait
