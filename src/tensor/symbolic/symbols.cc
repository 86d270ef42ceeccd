// What makes symbols: variables, captured tensors, and the calls of functions.

#include "core/fail.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/ops/manipulation.h"
#include "plait/symbol.h"
#include "tensor/autocast.h"
#include "tensor/symbolic/graph_builder.h"

namespace plait::sym {
namespace {

void check_name(std::string_view caller, const std::string& name) {
  if (name.empty()) fail(ErrorKind::kValue, "{}: the name must not be empty", caller);
}

/// The axes of its base that `view` shows, if it only permutes them, as `weight.T` does.
std::optional<Ints> permutation_of_base(const TensorImpl& view) {
  const TensorImpl* base = view.viewed();
  if (base == nullptr || base->geometry.offset != view.geometry.offset) return std::nullopt;
  Ints unused = Axes().resolve(base->geometry.shape.ndim());
  Ints axes;
  for (int axis = 0; axis < view.geometry.shape.ndim(); ++axis) {
    auto* same = std::find_if(unused.begin(), unused.end(), [&](std::int64_t other) {
      return base->geometry.shape[other] == view.geometry.shape[axis] &&
             base->geometry.strides[other] == view.geometry.strides[axis];
    });
    if (same == unused.end()) return std::nullopt;
    axes.push_back(*same);
    unused.erase(same);
  }
  return unused.empty() ? std::optional(axes) : std::nullopt;
}

Tensor capture_anew(const Tensor& x) {
  if (x.is_leaf()) {
    const auto memory = std::make_shared<Memory>(Memory{.outlasts_call = true, .is_real = true});
    return make_symbol(type_of(x), memory, std::make_shared<Node>(Node::State{x}));
  }
  if (const std::optional<Ints> axes = permutation_of_base(x.impl())) {
    return permute_dims(capture(x.impl().base), *axes);
  }
  fail(ErrorKind::kRuntime,
       "a tensor that meets a symbol, {}, was computed from parameters beforehand, and would not "
       "follow them; compute it from sym.capture(parameter) or inside a module, or detach it",
       describe(x));
}

void note_effects(const std::shared_ptr<Node>& node, const TensorList& symbols) {
  const auto& [call, inferred] = std::get<Node::Computation>(node->content);
  GraphBuilder* builder = GraphBuilder::current();
  // Even a draw that nothing uses moves the later ones.
  if ((inferred.draws_random || inferred.is_check()) && builder != nullptr) {
    builder->effects.push_back(node);
  }
  for (const int input : inferred.writes) {
    Memory& memory = *symbols[input].impl().symbol->memory;
    if (memory.is_real && builder == nullptr && inferred.outputs.empty()) {
      fail(ErrorKind::kRuntime,
           "{}: outside a module, a graph cannot write to a real tensor; use the form that returns "
           "a result, or write to sym.capture(tensor).copy()",
           call.function->name());
    }
    memory.last_write = node;
    if (memory.outlasts_call && builder != nullptr) builder->effects.push_back(node);
  }
}

}  // namespace

bool is_symbol(const Tensor& x) { return has_no_values(x); }

Tensor var(const std::string& name, const Shape& shape, DType dtype) {
  check_name("sym.var", name);
  const ValueType type = {dtype, shape};
  return naming_errors("sym.var", [&] {
    return make_symbol(type, std::make_shared<Memory>(Memory{.outlasts_call = true}),
                       std::make_shared<Node>(Node::Variable{name, type}));
  });
}

Tensor named(const Tensor& x, const std::string& name) {
  check_name("sym.named", name);
  return wants_node(x) ? labelled(x, {nullptr, name}) : x;
}

Tensor capture(const Tensor& x) {
  if (x.impl().symbol) return x;
  GraphBuilder* builder = GraphBuilder::current();
  if (builder == nullptr || !x.is_leaf()) return capture_anew(x);
  Tensor& known = builder->captured[&x.impl()];
  if (!known.defined()) known = capture_anew(x);
  return known;
}

TensorList add_node(const DeclaredFunction& function, Argument::List arguments,
                    const TensorList& inputs) {
  function.check();
  TensorList symbols;
  std::vector<ValueType> types;
  for (const Tensor& input : inputs) types.push_back(type_of(symbols.emplace_back(capture(input))));
  Call call = {&function, std::move(arguments), !is_grad_enabled(), autocast_dtype()};
  if (!call.autocast && is_in_autocast_scope()) call.autocast = float32;
  const Inferred inferred = call.infer(types);

  const auto node = std::make_shared<Node>(Node::Computation{std::move(call), inferred});
  if (const GraphBuilder* builder = GraphBuilder::current()) {
    node->only_when_training = builder->training;
  }
  for (const Tensor& symbol : symbols) add_input(*node, symbol);
  note_effects(node, symbols);
  TensorList results;
  for (int i = 0; i < std::ssize(inferred.outputs); ++i) {
    const int alias = inferred.aliases[i];
    results.push_back(make_symbol(
        inferred.outputs[i],
        alias < 0 ? std::make_shared<Memory>() : symbols[alias].impl().symbol->memory, node, i));
  }
  return results;
}

}  // namespace plait::sym
