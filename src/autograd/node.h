#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "core/recycling.h"
#include "plait/tensor.h"
#include "tensor/loss_term.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait::autograd {

class Node;
struct Hooks;

/// One output of a node. With no node, it stands for an input that is not tracked.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

using Edges = SmallVector<Edge, 3>;

/// What a gradient for some value must look like.
struct ValueInfo {
  explicit ValueInfo(const Tensor& value)
      : shape(value.shape()), dtype(value.dtype()), device(value.device()) {}

  [[nodiscard]] Tensor zeros() const;

  Shape shape;
  DType dtype;
  Device device;
};

/// For each input of a node, whether its gradient is wanted.
using Needs = SmallVector<bool, 8>;

/// One recorded step. Nodes point at older nodes and never at tensors with a history, so the tape
/// has no cycles.
class Node : public std::enable_shared_from_this<Node> {
 public:
  Node();
  virtual ~Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  static void* operator new(std::size_t bytes) {
    return allocate_recycled(bytes);
  }  // NOLINT(misc-new-delete-overloads)
  static void operator delete(void* node, std::size_t bytes) { recycle(node, bytes); }

  [[nodiscard]] virtual std::string name() const = 0;
  /// Turns the outputs' gradients, undefined where there is none, into the inputs'.
  virtual TensorList backward(const TensorList& grads, const Needs& needs) = 0;
  /// Frees what `backward` needs, after its last call.
  virtual void release() {}

  /// If its only output is a part of its only input, the same part of `whole`, as a view.
  [[nodiscard]] virtual Tensor same_part_of(const Tensor& /*whole*/) const { return {}; }
  /// True if it discards its first input's values. `backward` then leaves that gradient undefined,
  /// and it counts as zeros.
  [[nodiscard]] virtual bool discards_first_input() const { return false; }

  /// True if `backward` must run eagerly, as users' code must.
  [[nodiscard]] virtual bool may_read_values() const { return false; }

  /// Makes `value` this node's next output. It becomes tracked if it is floating.
  void attach(const Tensor& value);

  /// The number that the next node will have.
  static std::uint64_t next_sequence();

  /// Later nodes have higher numbers.
  const std::uint64_t sequence;
  /// Set if a compiled function made it.
  std::shared_ptr<BackwardCompiler> compiler;
  /// Set if the node's first output is a term of a loss.
  std::unique_ptr<LossTerm> term;
  /// Null until a user attaches a hook or retains a gradient.
  std::shared_ptr<Hooks> hooks;
  Edges inputs;
  SmallVector<ValueInfo, 1> outputs;
};

/// Deletes a node without recursion, however long the chain that it alone keeps alive.
void delete_node(Node* node);

template <class Derived, class... Args>
std::shared_ptr<Derived> make_node(Args&&... args) {
  return {new Derived(std::forward<Args>(args)...), delete_node, RecyclingAllocator<Derived>()};
}

/// The same elements as `value`, as a tensor whose gradient goes to `edge`.
Tensor with_history(const Tensor& value, const Edge& edge);

/// Throws because an earlier backward pass has freed what `owner` saved.
[[noreturn]] void fail_released(const Node& owner);

/// A tensor kept for the backward pass, without its history.
class SavedValue {
 public:
  SavedValue() = default;
  explicit SavedValue(const Tensor& value);

  /// The value, connected to `edge` if the pass is being recorded. Throws, naming `owner`, if it
  /// has been written to or released. An undefined tensor comes back undefined.
  [[nodiscard]] Tensor unpack(const Node& owner, const Edge& edge) const;
  void release();

 private:
  Tensor value_;
  std::uint64_t version_ = 0;
  bool released_ = false;
};

}  // namespace plait::autograd
