// Users' own differentiable functions.

#include <algorithm>

#include "autograd/node.h"
#include "autograd/views.h"
#include "core/fail.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/extension/argument.h"
#include "tensor/tensor_impl.h"

namespace plait::autograd {

class FunctionNode final : public Node {
 public:
  explicit FunctionNode(std::shared_ptr<Function> function) : function_(std::move(function)) {}

  static TensorList apply(const std::shared_ptr<Function>& function, const TensorList& inputs) {
    Context context;
    Edges edges;
    std::vector<std::uint64_t> versions;
    for (const Tensor& input : inputs) {
      edges.push_back(is_grad_enabled() ? edge_of(input) : Edge());
      context.needs_input_grad_.push_back(edges.back().node != nullptr);
      versions.push_back(input.defined() ? input.impl().storage->version.load() : 0);
    }
    const NoGrad no_grad;
    TensorList results = function->forward(context, inputs);
    if (std::none_of(edges.begin(), edges.end(),
                     [](const Edge& edge) { return edge.node != nullptr; })) {
      return results;
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (edges[i].node && inputs[i].impl().storage->version != versions[i]) {
        fail(ErrorKind::kRuntime,
             "{}: forward changed input {} in place, which autograd cannot follow",
             function->name(), i);
      }
    }

    const auto node = make_node<FunctionNode>(function);
    node->inputs = std::move(edges);
    for (const Tensor& value : context.saved_) node->save(value, inputs, results);
    TensorList outputs;
    for (const Tensor& result : results) {
      // A write to an output must not reach an input, or another output, behind autograd's back.
      const auto overlaps = [&](const Tensor& other) {
        return other.defined() && may_overlap(other, result);
      };
      const bool is_alias = std::any_of(inputs.begin(), inputs.end(), overlaps) ||
                            std::any_of(outputs.begin(), outputs.end(), overlaps);
      node->attach(outputs.emplace_back(is_alias ? result.copy() : result.detach()));
    }
    return outputs;
  }

  [[nodiscard]] std::string name() const override { return function_->name(); }

  [[nodiscard]] bool may_read_values() const override { return true; }

  TensorList backward(const TensorList& grads, const Needs& needs) override {
    Context context;
    context.needs_input_grad_.assign(needs.begin(), needs.end());
    for (const Saved& saved : saved_) {
      const Edge edge =
          saved.output < 0 ? saved.edge : Edge{.node = shared_from_this(), .output = saved.output};
      context.saved_.push_back(saved.value.unpack(*this, edge));
    }
    TensorList complete;
    for (std::size_t i = 0; i < grads.size(); ++i) {
      // Copies, as other nodes may hold the same gradient and `backward` may write to it.
      complete.push_back(grads[i].defined() ? grads[i].copy() : outputs[i].zeros());
    }
    const AutocastMode as_in_forward(autocast_dtype_);
    TensorList results = function_->backward(context, complete);
    if (results.size() != inputs.size()) {
      fail(ErrorKind::kValue, "{}: backward returned {} gradients for {} inputs", name(),
           results.size(), inputs.size());
    }
    return results;
  }

  void release() override {
    for (Saved& saved : saved_) saved.value.release();
  }

 private:
  /// A saved value, and its history: an edge from before the call, or one of this node's outputs.
  struct Saved {
    SavedValue value;
    Edge edge;
    int output = -1;
  };

  void save(const Tensor& value, const TensorList& arguments, const TensorList& results) {
    const auto is_value = [&](const Tensor& other) { return other.is(value); };
    const auto result = std::find_if(results.begin(), results.end(), is_value);
    if (result == results.end() || std::any_of(arguments.begin(), arguments.end(), is_value)) {
      saved_.push_back({.value = SavedValue(value), .edge = edge_of(value)});
    } else {
      saved_.push_back({.value = SavedValue(value),
                        .edge = {},
                        .output = static_cast<int>(result - results.begin())});
    }
  }

  std::shared_ptr<Function> function_;
  std::vector<Saved> saved_;
  std::optional<DType> autocast_dtype_ = autocast_dtype();
};

TensorList apply(const std::shared_ptr<Function>& function, const TensorList& inputs) {
  if (sym::wants_node(inputs)) {
    fail(ErrorKind::kRuntime,
         "{}: a graph holds no code, so it cannot hold a custom backward or a backward hook; write "
         "it with operators, or use compile",
         function->name());
  }
  return FunctionNode::apply(function, inputs);
}

}  // namespace plait::autograd
