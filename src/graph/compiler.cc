#include "graph/compiler.h"

#include "graph/passes/passes.h"
#include "tensor/collective.h"

namespace plait::graph {

Compiler::Compiler(const CompileOptions& options) : options(options), dynamic(options) {
  check_pass_names(options.disabled_passes);
  static_memory_->is_limited = options.memory_limit.has_value();
}

bool Compiler::replays() const { return options.is_static && !has_other_ranks(); }

bool Compiler::is_bypassed() {
  return active_tracer() != nullptr || mode_at(Level::kNanCheck) != nullptr;
}

std::shared_ptr<Specialization> Compiler::specialize(Specialization::Function function,
                                                     Inputs arguments, bool is_static) const {
  refuse_while_tracing("asking for a forecast or a plan", "do it outside the function");
  CompileOptions chosen = options;
  chosen.is_static = is_static;
  return std::make_shared<Specialization>(function, arguments, chosen, static_memory_);
}

}  // namespace plait::graph
