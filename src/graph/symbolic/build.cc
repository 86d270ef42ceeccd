// From symbols to a definition.

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.h"
#include "graph/symbolic/definition.h"
#include "tensor/symbolic/graph_builder.h"

namespace plait::graph {
namespace {

using sym::Node;
using Nodes = std::vector<const Node*>;

/// What `root` needs in one mode, oldest first, or why that mode cannot run.
struct Needed {
  Nodes nodes;
  std::string refusal;
};

Needed find_needed(const Node& root, bool training) {
  Needed needed;
  std::unordered_set<const Node*> seen;
  // A write of the other mode is passed over, though not the writes before it.
  std::unordered_set<const Node*> passed;
  std::vector<std::pair<const Node*, bool>> pending = {{&root, true}};
  while (!pending.empty()) {
    const auto [node, is_read] = pending.back();
    pending.pop_back();
    const bool is_kept = is_read || node->only_when_training.value_or(training) == training;
    if (!(is_kept ? seen : passed).insert(node).second) continue;
    for (const auto& write : node->after) pending.emplace_back(write.get(), false);
    if (!is_kept) continue;
    if (node != &root) needed.nodes.push_back(node);
    const auto* choice = std::get_if<Node::Choice>(&node->content);
    if (choice == nullptr) {
      for (const sym::Source& input : node->inputs) pending.emplace_back(input.node.get(), true);
    } else if (choice->training == training || choice->refusal.empty()) {
      pending.emplace_back(node->inputs[choice->training == training ? 0 : 1].node.get(), true);
    } else {
      return {.nodes = {}, .refusal = choice->refusal};
    }
  }
  std::ranges::sort(needed.nodes, {}, &Node::sequence);
  return needed;
}

/// Hands out names, with a number added to those that are taken.
class Names {
 public:
  std::string take(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}#{}", wanted, ++repeats_[wanted] + 1);
    return name;
  }
  std::string take_numbered(const std::string& stem) {
    return take(fmt::format("{}_{}", stem, numbers_[stem]++));
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  std::unordered_map<std::string, int> numbers_;
};

std::string joined(const std::string& prefix, const std::string& name) {
  const bool needs_dot = !prefix.empty() && !name.empty() && !name.starts_with(':');
  return prefix + (needs_dot ? "." : "") + name;
}

class Builder {
 public:
  Builder(const TensorList& outputs, const BuildOptions& options) : root_(Node::Label()) {
    for (const Tensor& output : outputs) sym::add_input(root_, sym::capture(output));
    if (const sym::GraphBuilder* builder = sym::GraphBuilder::current()) {
      root_.after.insert(root_.after.end(), builder->effects.begin(), builder->effects.end());
    }
    const Needed in_training = find_needed(root_, true);
    const Needed in_evaluation = find_needed(root_, false);
    Nodes all;
    std::ranges::set_union(in_training.nodes, in_evaluation.nodes, std::back_inserter(all), {},
                           &Node::sequence, &Node::sequence);
    add_inputs(all, options.inputs);
    add_state(all);
    Definition& graph = parts_.definition;
    graph.for_training = body_of(in_training, true);
    graph.for_evaluation = body_of(in_evaluation, false);
    graph.packing = options.packing;
    graph.nesting = options.nesting;
    graph.output_names = options.output_names.empty() ? output_names() : options.output_names;
    graph.check();
  }

  Parts take() { return std::move(parts_); }

 private:
  void add_input(const Node& node) {
    const auto& [name, type] = std::get<Node::Variable>(node.content);
    variables_.emplace(&node, parts_.definition.inputs.size());
    parts_.definition.inputs.push_back({name, type});
  }

  void add_inputs(const Nodes& nodes, const std::optional<TensorList>& listed) {
    for (const Tensor& x : listed.value_or(TensorList())) {
      const Node* node = x.impl().symbol ? x.impl().symbol->source.node.get() : nullptr;
      if (node == nullptr || !std::holds_alternative<Node::Variable>(node->content)) {
        fail(ErrorKind::kValue, "an input must come straight from sym.var; received {}",
             describe(x));
      }
      add_input(*node);
    }
    for (const Node* node : nodes) {
      const auto* variable = std::get_if<Node::Variable>(&node->content);
      if (variable == nullptr || variables_.contains(node)) continue;
      if (listed) {
        fail(ErrorKind::kValue, "the outputs need the variable '{}', which is not among the inputs",
             variable->name);
      }
      add_input(*node);
    }
  }

  void add_tensor(const Tensor& tensor, const std::string& name, Role role) {
    std::vector<State>& state = parts_.definition.state;
    const auto [entry, is_new] = tensors_.emplace(&tensor.impl(), state.size());
    if (is_new) {
      state.push_back({{}, role, sym::type_of(tensor)});
      parts_.state.push_back(tensor);
    }
    state[entry->second].names.push_back(name);
  }

  void add_owner(const sym::Owner& owner) {
    if (prefixes_.contains(&owner)) return;
    if (owner.kind.empty()) parts_.training = owner.training;
    // A module that is called twice has the same tensors both times.
    std::vector<const TensorImpl*> tensors;
    for (const auto& member : owner.members) tensors.push_back(&member.tensor.impl());
    if (const auto same = owners_.find(tensors); same != owners_.end() && !tensors.empty()) {
      prefixes_[&owner] = same->second;
      return;
    }
    std::string stem = owner.kind;
    for (char& letter : stem) letter = static_cast<char>(std::tolower(letter & 0xff));
    const std::string prefix = stem.empty() ? "" : state_names_.take_numbered(stem);
    owners_[tensors] = prefixes_[&owner] = prefix;
    for (const auto& [name, tensor, role] : owner.members) {
      add_tensor(tensor, state_names_.take(joined(prefix, name)), role);
    }
  }

  void add_state(const Nodes& nodes) {
    for (const Node* node : nodes) {
      const auto* label = std::get_if<Node::Label>(&node->content);
      if (label != nullptr && label->owner) add_owner(*label->owner);
    }
    for (const Node* node : nodes) {
      const auto* state = std::get_if<Node::State>(&node->content);
      if (state == nullptr || tensors_.contains(&state->tensor.impl())) continue;
      const bool is_trained = state->tensor.requires_grad();
      add_tensor(state->tensor, state_names_.take_numbered(is_trained ? "parameter" : "constant"),
                 is_trained ? Role::kParameter : Role::kTransientBuffer);
    }
  }

  Body body_of(const Needed& needed, bool training) {
    Body body = {.refusal = needed.refusal};
    if (!needed.refusal.empty()) return body;
    const Definition& graph = parts_.definition;
    std::unordered_map<const Node*, int> first_values;
    const auto value_of = [&](const sym::Source& source) {
      return first_values.at(source.node.get()) + source.output;
    };
    Names names;
    for (const Input& input : graph.inputs) names.take(input.name);
    int next_value = graph.leaf_count();
    for (const Node* node : needed.nodes) {
      int& value = first_values[node];
      if (const auto* computation = std::get_if<Node::Computation>(&node->content)) {
        const auto& [call, inferred] = *computation;
        Step& step = body.steps.emplace_back(call.function->name(), call, std::vector<int>(),
                                             next_value, inferred);
        for (const sym::Source& input : node->inputs) step.inputs.push_back(value_of(input));
        value = std::exchange(next_value, step.end_output());
      } else if (const auto* label = std::get_if<Node::Label>(&node->content)) {
        value = value_of(node->inputs[0]);
        const std::string prefix = label->owner ? prefixes_[label->owner.get()] : "";
        // The results of the traced module itself are the graph's outputs.
        if (label->owner && prefix.empty() && (label->name.empty() || label->name[0] == ':'))
          continue;
        body.labels.push_back({names.take(joined(prefix, label->name)), value, body.steps.size()});
      } else if (const auto* choice = std::get_if<Node::Choice>(&node->content)) {
        value = value_of(node->inputs[choice->training == training ? 0 : 1]);
      } else if (const auto* state = std::get_if<Node::State>(&node->content)) {
        value = static_cast<int>(graph.inputs.size()) + tensors_.at(&state->tensor.impl());
      } else {
        value = variables_.at(node);
      }
    }
    for (const sym::Source& output : root_.inputs) body.outputs.push_back(value_of(output));
    return body;
  }

  [[nodiscard]] std::vector<std::string> output_names() const {
    Names names;
    std::vector<std::string> chosen;
    for (const sym::Source& output : root_.inputs) {
      const auto* label = std::get_if<Node::Label>(&output.node->content);
      if (label != nullptr && !label->owner) {
        chosen.push_back(names.take(label->name));
      } else {
        chosen.push_back(root_.inputs.size() == 1 ? "output"
                                                  : fmt::format("output_{}", chosen.size()));
      }
    }
    return chosen;
  }

  Node root_;
  Parts parts_;
  std::unordered_map<const Node*, int> variables_;
  std::unordered_map<const TensorImpl*, int> tensors_;
  std::unordered_map<const sym::Owner*, std::string> prefixes_;
  std::map<std::vector<const TensorImpl*>, std::string> owners_;
  Names state_names_;
};

}  // namespace

Parts build(const TensorList& outputs, const BuildOptions& options) {
  return naming_errors("Graph", [&] { return Builder(outputs, options).take(); });
}

}  // namespace plait::graph
