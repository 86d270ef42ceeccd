#include "tensor/symbolic/graph_builder.h"

#include "core/fail.h"
#include "plait/symbol.h"

namespace plait::sym {
namespace {

thread_local GraphBuilder* current_builder = nullptr;

/// Makes a module the outermost one for a scope.
class OutermostModuleScope {
 public:
  OutermostModuleScope(GraphBuilder& builder, Owner owner) : builder_(builder) {
    builder.owner = std::make_shared<const Owner>(std::move(owner));
  }
  ~OutermostModuleScope() {
    builder_.owner = nullptr;
    builder_.training.reset();
  }
  OutermostModuleScope(const OutermostModuleScope&) = delete;
  OutermostModuleScope& operator=(const OutermostModuleScope&) = delete;

 private:
  GraphBuilder& builder_;
};

TensorList run_and_label(GraphBuilder& builder, FunctionRef<TensorList()> run,
                         const std::string& path) {
  const std::size_t earlier_effects = builder.effects.size();
  TensorList results = run();
  const auto effects = std::span(builder.effects).subspan(earlier_effects);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string name = results.size() == 1 ? path : fmt::format("{}:{}", path, i);
    results[i] = labelled(results[i], {builder.owner, name}, effects);
  }
  return results;
}

bool have_equal_types(const TensorList& a, const TensorList& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.dtype() == y.dtype() && x.shape() == y.shape();
  });
}

TensorList run_in_both_modes(GraphBuilder& builder, const ModuleCall& call) {
  const bool training = builder.owner->training;
  // The module's own mode comes last, so that its hooks are left with that one's symbols.
  TensorList others;
  std::string refusal;
  const std::size_t earlier_effects = builder.effects.size();
  try {
    builder.training = !training;
    others = run_and_label(builder, call.run_in_other_mode, "");
  } catch (const Error& error) {
    refusal = error.what();
    builder.effects.resize(earlier_effects);
  }
  builder.training = training;
  TensorList results = run_and_label(builder, call.run, "");
  if (refusal.empty() && !(have_equal_types(results, others) && call.had_one_structure())) {
    refusal = "its results differ in number, order, shape or dtype between training and evaluation";
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto node = std::make_shared<Node>(Node::Choice{training, refusal});
    add_input(*node, results[i]);
    if (refusal.empty()) add_input(*node, others[i]);
    results[i] = make_symbol(type_of(results[i]), results[i].impl().symbol->memory, node);
  }
  return results;
}

}  // namespace

GraphBuilder::GraphBuilder(const void* traced)
    : traced(traced), phase_(Phase::kRecording), outer_(std::exchange(current_builder, this)) {}

GraphBuilder::~GraphBuilder() { current_builder = outer_; }

GraphBuilder* GraphBuilder::current() { return current_builder; }

Tensor labelled(const Tensor& x, Node::Label label,
                std::span<const std::shared_ptr<Node>> effects) {
  const Tensor symbol = capture(x);
  const auto node = std::make_shared<Node>(std::move(label));
  add_input(*node, symbol);
  node->after.insert(node->after.end(), effects.begin(), effects.end());
  return make_symbol(type_of(x), symbol.impl().symbol->memory, node);
}

TensorList call_module(const ModuleCall& call) {
  std::optional<GraphBuilder> own;
  GraphBuilder& builder = current_builder != nullptr ? *current_builder : own.emplace();
  if (builder.owner) {
    const auto path = builder.owner->paths.find(call.module);
    if (path == builder.owner->paths.end()) return call.run();
    return run_and_label(builder, call.run, path->second);
  }
  Owner owner = call.describe();
  const bool is_traced = call.module == builder.traced;
  if (is_traced) owner.kind.clear();
  const OutermostModuleScope outermost(builder, std::move(owner));
  return is_traced || builder.owner->training ? run_in_both_modes(builder, call)
                                              : run_and_label(builder, call.run, "");
}

}  // namespace plait::sym
