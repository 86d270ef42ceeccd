// The backward walk.

#include <algorithm>
#include <limits>
#include <map>
#include <unordered_map>
#include <vector>

#include "autograd/hooks.h"
#include "autograd/leaf.h"
#include "autograd/symbolic_gradient.h"
#include "autograd/views.h"
#include "core/fail.h"
#include "core/scoped_value.h"
#include "engine/host.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/extension/argument.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/reduction.h"
#include "tensor/copy.h"
#include "tensor/modes.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

using autograd::Edge;
using autograd::GradientSync;
using autograd::Leaf;
using autograd::Node;

thread_local const autograd::PassWeights* running_weights = nullptr;

/// Undoes the broadcasting, conversion and move that a value went through on its way into a node.
Tensor conform(Tensor grad, const autograd::ValueInfo& value, const Node& source) {
  if (grad.shape() != value.shape) {
    try {
      check_assignable(value.shape, grad.shape());
    } catch (const Error& error) {
      fail(error.kind(),
           "backward: a gradient from {} does not fit its input: it has the shape {}, and the "
           "input {}",
           source.name(), grad.shape(), value.shape);
    }
    const int extra = grad.ndim() - value.shape.ndim();
    Ints axes;
    for (int axis = 0; axis < grad.ndim(); ++axis) {
      if (axis < extra || !value.shape[axis - extra].matches(grad.shape()[axis]))
        axes.push_back(axis);
    }
    grad = sum(grad, axes).reshape(value.shape);
  }
  if (grad.dtype() != value.dtype) grad = grad.astype(value.dtype);
  if (grad.device() != value.device) grad = grad.to(value.device);
  return grad;
}

Tensor like(const Tensor& weight, const Tensor& grad) {
  return weight.to(grad.device()).astype(grad.dtype());
}

/// One pass over the tape, youngest node first. Nothing in it recurses.
class BackwardPass {
 public:
  /// With no `targets` it accumulates into every leaf; otherwise it captures their gradients.
  BackwardPass(std::vector<Edge> roots, std::vector<Edge> targets)
      : roots_(std::move(roots)), targets_(std::move(targets)) {
    constexpr std::size_t kFewNodes = 32;
    nodes_.reserve(kFewNodes);
    states_.reserve(kFewNodes);
    find_nodes();
    mark_needed();
  }

  /// The compiler of the function that made most of the nodes, if the whole pass can be compiled.
  [[nodiscard]] std::shared_ptr<BackwardCompiler> compiler() const {
    const auto compiled = std::ranges::find_if(
        nodes_.rbegin(), nodes_.rend(), [](const Node* node) { return node->compiler != nullptr; });
    if (compiled == nodes_.rend()) return nullptr;
    std::int64_t majority = 0;
    for (const auto& [node, state] : states_) {
      const bool is_synced =
          state.accumulates_into != nullptr && state.accumulates_into->sync_place().sync;
      const bool has_hooks = node->hooks && !node->hooks->entries.empty();
      if (is_synced || has_hooks || node->may_read_values()) return nullptr;
      if (!node->inputs.empty()) majority += node->compiler == (*compiled)->compiler ? 1 : -1;
    }
    return majority >= 0 ? (*compiled)->compiler : nullptr;
  }

  /// Returns the gradient of each target.
  TensorList run(TensorList seeds, const Provenance& provenance, bool retain_graph) {
    begin_rounds(provenance);
    const ScopedValue<const autograd::PassWeights*> running(running_weights,
                                                            rounds_.empty() ? nullptr : &weights_);
    for (std::size_t i = 0; i < roots_.size(); ++i) {
      if (is_needed(roots_[i])) send(roots_[i], std::move(seeds[i]));
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      State& state = states_[*node];
      if (state.has_needed_input) run_node(**node, state, retain_graph);
    }
    for (const auto& [number, round] : rounds_) round->finish();
    TensorList captured;
    for (const Edge& target : targets_) {
      captured.push_back(is_needed(target) ? states_[target.node.get()].grads[target.output]
                                           : Tensor());
    }
    return captured;
  }

 private:
  struct State {
    /// By output.
    TensorList grads;
    /// The outputs that were overwritten, whose gradients are zeros unless others arrive.
    SmallVector<int, 2> discarded;
    Leaf* accumulates_into = nullptr;
    /// If set, it takes the leaf's gradient instead, under this number.
    GradientSync::Round* round = nullptr;
    int number_in_round = 0;
    bool is_target = false;
    bool has_needed_input = false;
    /// Its gradient has come through a term of the loss.
    bool is_under_term = false;
    /// Its index among the pass's loss terms, or -1.
    int term = -1;
    /// The edges to it that have not delivered yet.
    int awaited = 0;
  };

  void find_nodes() {
    // What is older than every target cannot lead to one.
    std::uint64_t oldest = targets_.empty() ? 0 : std::numeric_limits<std::uint64_t>::max();
    for (const Edge& target : targets_) oldest = std::min(oldest, target.node->sequence);
    const auto visit = [&](const Edge& edge) {
      if (!edge.node || edge.node->sequence < oldest) return;
      const auto [entry, is_new] = states_.try_emplace(edge.node.get());
      ++entry->second.awaited;
      if (is_new) nodes_.push_back(edge.node.get());
    };
    std::for_each(roots_.begin(), roots_.end(), visit);
    for (std::size_t next = 0; next < nodes_.size();) {
      const Node& node = *nodes_[next++];
      std::for_each(node.inputs.begin(), node.inputs.end(), visit);
    }
    std::sort(nodes_.begin(), nodes_.end(),
              [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  }

  void mark_needed() {
    for (const Edge& target : targets_) {
      if (const auto found = states_.find(target.node.get()); found != states_.end())
        found->second.is_target = true;
    }
    for (Node* node : nodes_) {
      State& state = states_[node];
      state.grads.resize(node->outputs.size());
      if (targets_.empty() && node->inputs.empty())
        state.accumulates_into = dynamic_cast<Leaf*>(node);
      state.has_needed_input = std::any_of(node->inputs.begin(), node->inputs.end(),
                                           [this](const Edge& edge) { return is_needed(edge); });
    }
  }

  /// The loss terms that no other term encloses, youngest first.
  std::vector<const autograd::LossTerm*> find_terms() {
    std::vector<const autograd::LossTerm*> terms;
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      State& state = states_[*node];
      if (!state.is_under_term && (*node)->term) {
        state.term = static_cast<int>(terms.size());
        terms.push_back((*node)->term.get());
      }
      const bool encloses = state.term >= 0 && !(*node)->term->is_scaling();
      if (!state.is_under_term && !encloses) continue;
      for (const Edge& edge : (*node)->inputs) {
        if (edge.node) states_[edge.node.get()].is_under_term = true;
      }
    }
    return terms;
  }

  void begin_rounds(const Provenance& provenance) {
    // Beginning a round may talk to the other ranks, so all must take the same order.
    const auto is_earlier = [](const auto& a, const auto& b) {
      return std::pair(a->number(), a.get()) < std::pair(b->number(), b.get());
    };
    std::map<std::shared_ptr<GradientSync>, std::vector<State*>, decltype(is_earlier)> reached;
    for (auto& [node, state] : states_) {
      if (state.accumulates_into == nullptr || state.accumulates_into->is_frozen) continue;
      if (const auto [sync, number] = state.accumulates_into->sync_place(); sync) {
        state.number_in_round = number;
        reached[sync].push_back(&state);
      }
    }
    if (reached.empty()) return;
    const std::vector<const autograd::LossTerm*> terms = find_terms();
    weights_ = reached.begin()->first->weigh(provenance, terms);
    has_summed_term_ =
        !weights_.of_terms.empty() && std::ranges::any_of(terms, [](const auto* term) {
          return term->kind == autograd::LossTerm::Kind::kSum;
        });
    for (const auto& [sync, states] : reached) {
      std::vector<int> numbers(states.size());
      std::ranges::transform(states, numbers.begin(), &State::number_in_round);
      GradientSync::Round* round =
          rounds_.emplace(sync->number(), sync->begin(numbers, weights_))->second.get();
      for (State* state : states) state->round = round;
    }
  }

  [[nodiscard]] bool is_needed(const Edge& edge) const {
    const auto found = states_.find(edge.node.get());
    if (found == states_.end()) return false;
    const State& state = found->second;
    return state.is_target || state.has_needed_input || state.accumulates_into != nullptr;
  }

  void run_node(Node& node, State& state, bool retain_graph) {
    engine::check_interrupt();
    if (StaticTracer* tracer = static_tracer();
        tracer != nullptr && !tracer->enters_node(node.sequence))
      return;
    autograd::Needs needs;
    for (const Edge& edge : node.inputs) needs.push_back(is_needed(edge));
    const bool is_weighted =
        state.term >= 0 && !weights_.of_terms.empty() && state.grads[0].defined();
    Tensor factor;
    if (is_weighted) {
      factor = like(weights_.of_terms[state.term], state.grads[0]);
      state.grads[0] = state.grads[0] * factor;
    }
    TensorList results;
    if (std::ranges::any_of(state.grads, &Tensor::defined) && !add_to_part(node, state.grads[0])) {
      if (node.discards_first_input() && needs[0])
        states_[node.inputs[0].node.get()].discarded.push_back(node.inputs[0].output);
      const auto run = [&] { return node.backward(state.grads, needs); };
      results = mode_at(Level::kNanCheck) != nullptr
                    ? naming_errors("the backward of " + node.name(), run)
                    : run();
    }
    if (!state.is_target) state.grads = {};
    if (!retain_graph) node.release();
    results.resize(node.inputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!needs[i]) continue;
      const Edge& edge = node.inputs[i];
      Tensor grad = std::move(results[i]);
      // A total divided by a count of 0 has no gradient, rather than NaN.
      if (is_weighted && grad.defined() && grad.ndim() == 0) grad = where(factor == 0, 0, grad);
      if (grad.defined()) grad = conform(std::move(grad), edge.node->outputs[edge.output], node);
      send(edge, std::move(grad));
    }
  }

  /// Adds a slice's gradient to just that part of the whole's, if it can. A loop over `x[:, t]`
  /// would otherwise make a gradient as large as `x` in each step.
  bool add_to_part(const Node& node, const Tensor& grad) {
    if (node.inputs.size() != 1 || is_grad_enabled() || mode_at(Level::kNanCheck) != nullptr)
      return false;
    const Tensor& total = states_[node.inputs[0].node.get()].grads[node.inputs[0].output];
    if (!total.defined() || !autograd::is_exclusive(total)) return false;
    const Tensor part = node.same_part_of(total);
    if (part.defined()) part += grad;
    return part.defined();
  }

  /// A leaf gets its gradient as soon as that is complete, so that its readers can start.
  void send(const Edge& edge, Tensor grad) {
    State& state = states_[edge.node.get()];
    Tensor& total = state.grads[edge.output];
    if (!total.defined()) {
      total = std::move(grad);
    } else if (grad.defined() && !is_grad_enabled() && autograd::is_exclusive(total)) {
      total += grad;
    } else if (grad.defined()) {
      total = total + grad;
    }
    if (--state.awaited > 0) return;
    for (const int output : state.discarded) {
      if (!state.grads[output].defined()) state.grads[output] = edge.node->outputs[output].zeros();
    }
    if (StaticTracer* tracer = static_tracer(); tracer != nullptr && edge.node->inputs.empty()) {
      autograd::guard_hooks(*tracer, *edge.node);
    }
    if (edge.node->hooks) autograd::run_hooks(*edge.node, state.grads, targets_.empty());
    if (state.accumulates_into == nullptr) return;
    if (state.round != nullptr) {
      state.round->add(state.number_in_round, std::move(total));
      for (const auto& [number, round] : rounds_) {
        if (!round->advance()) break;
      }
    } else if (total.defined()) {
      // A sum's factor cancels the rank's weight, which this leaf would not get otherwise.
      if (has_summed_term_ && state.is_under_term) total = total * like(weights_.of_rank, total);
      state.accumulates_into->accumulate(std::move(total));
    }
  }

  std::vector<Edge> roots_;
  std::vector<Edge> targets_;
  /// Oldest first.
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, State, std::hash<const Node*>, std::equal_to<>,
                     RecyclingAllocator<std::pair<const Node* const, State>>>
      states_;
  std::multimap<std::int64_t, std::unique_ptr<GradientSync::Round>> rounds_;
  autograd::PassWeights weights_;
  bool has_summed_term_ = false;
};

std::vector<Edge> edges_of(const TensorList& tensors, std::string_view role) {
  std::vector<Edge> edges;
  for (const Tensor& x : tensors) {
    if (!x.requires_grad()) {
      fail(ErrorKind::kRuntime, "{} {}, {}, does not require a gradient", role, edges.size(),
           describe(x));
    }
    edges.push_back(autograd::edge_of(x));
  }
  return edges;
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    if (output.size() != 1) {
      fail(ErrorKind::kValue,
           "an output of more than one element, {}, needs a gradient to start from",
           describe(output));
    }
    return ones_like(output);
  }
  if (given.shape() != output.shape()) {
    fail(ErrorKind::kValue, "the gradient, {}, must have the shape of its output, {}",
         describe(given), describe(output));
  }
  return given.astype(output.dtype()).to(output.device());
}

TensorList differentiate(std::string_view caller, const TensorList& outputs,
                         const TensorList& inputs, const GradOptions& options) {
  const GradMode mode(options.create_graph);
  const AutocastMode follows_forward(std::nullopt);
  TensorList seeds = options.grad_outputs;
  BackwardPass pass = naming_errors(caller, [&] {
    if (!seeds.empty() && seeds.size() != outputs.size()) {
      fail(ErrorKind::kValue, "there are {} gradients for {} outputs", seeds.size(),
           outputs.size());
    }
    std::vector<Edge> roots = edges_of(outputs, "output");
    seeds.resize(outputs.size());
    std::transform(outputs.begin(), outputs.end(), seeds.begin(), seeds.begin(), seed_for);
    return BackwardPass(std::move(roots), edges_of(inputs, "input"));
  });
  const Provenance provenance = provenance_of(outputs);
  TensorList captured;
  const auto run = [&] {
    captured =
        pass.run(std::move(seeds), provenance, options.retain_graph.value_or(options.create_graph));
  };
  const bool is_eager = active_tracer() == nullptr && mode_at(Level::kNanCheck) == nullptr;
  const auto compiler = is_eager && !options.create_graph ? pass.compiler() : nullptr;
  compiler ? compiler->run(run) : run();
  if (inputs.empty()) {
    if (StaticTracer* tracer = static_tracer()) {
      tracer->has_backward = true;
    } else {
      provenance.note_backward();
    }
  }
  return captured;
}

}  // namespace

const autograd::PassWeights* autograd::current_pass_weights() { return running_weights; }

TensorList grad(const TensorList& outputs, const TensorList& inputs, const GradOptions& options) {
  if (inputs.empty()) return {};
  if (sym::wants_node(outputs)) {
    return autograd::symbolic_gradient(outputs, inputs, options.grad_outputs, options.create_graph,
                                       options.allow_unused);
  }
  TensorList grads = differentiate("grad", outputs, inputs, options);
  const GradMode mode(options.create_graph);
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (grads[i].defined()) {
      // Rules pass gradients on as they are, so two results could otherwise be one tensor.
      if (!autograd::is_exclusive(grads[i])) grads[i] = grads[i].copy();
    } else if (!options.allow_unused) {
      fail(ErrorKind::kRuntime,
           "grad: the outputs do not depend on input {}, {}; pass allow_unused=True if that is "
           "expected",
           i, describe(inputs[i]));
    }
  }
  return grads;
}

void Tensor::backward(const Tensor& gradient, bool retain_graph, bool create_graph) const {
  if (sym::wants_node(*this)) {
    fail(ErrorKind::kRuntime,
         "backward: a graph holds no .grad; use grad(outputs, inputs), which returns symbols, or "
         "call backward on the graph's results");
  }
  differentiate("backward", {*this}, {},
                {.grad_outputs = {gradient},
                 .retain_graph = retain_graph || create_graph,
                 .create_graph = create_graph});
}

}  // namespace plait
