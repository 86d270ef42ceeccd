// Records operators on the tape, and runs their gradient rules.

#include "autograd/node.h"
#include "autograd/views.h"
#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/extension/invoke.h"
#include "tensor/tape.h"

namespace plait::autograd {
namespace {

bool has_bit(std::uint64_t mask, std::size_t index) {
  return index < 64 && ((mask >> index) & 1) != 0;
}

/// Stands between a value and its history, so that a nested pass can stop there.
class Boundary final : public Node {
 public:
  [[nodiscard]] std::string name() const override { return "identity"; }
  TensorList backward(const TensorList& grads, const Needs& /*needs*/) override { return grads; }
};

class OperatorNode final : public Node {
 public:
  OperatorNode(const Operator& op, Inputs operands, Attributes attributes, Kept kept,
               const Outputs& results)
      : op_(op), attributes_(std::move(attributes)) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      RecordedInput& input = operands_.emplace_back();
      if (!operands[i].defined()) continue;
      input.shape = operands[i].shape();
      input.strides = operands[i].strides();
      if (op.composed != nullptr || has_bit(kept.inputs, i)) input.value = SavedValue(operands[i]);
    }
    for (std::size_t i = 0; i < results.size() && kept.outputs != 0; ++i) {
      results_.push_back(has_bit(kept.outputs, i) ? SavedValue(results[i]) : SavedValue());
    }
  }

  [[nodiscard]] std::string name() const override { return std::string(op_.name); }

  TensorList backward(const TensorList& grads, const Needs& needs) override {
    const Call call(*this, grads, needs);
    if (op_.composed != nullptr && (is_grad_enabled() || op_.gradient == nullptr)) {
      return differentiate_composed(call, grads);
    }
    return op_.gradient(call);
  }

  [[nodiscard]] Tensor same_part_of(const Tensor& whole) const override {
    const bool selects =
        op_.is_view() && outputs.size() == 1 && outputs[0].shape.numel() < whole.size();
    return selects ? invoke(op_, {whole}, attributes_)[0] : Tensor();
  }

  void release() override {
    for (RecordedInput& input : operands_) input.value.release();
    for (SavedValue& result : results_) result.release();
  }

 private:
  struct RecordedInput {
    Shape shape;
    Ints strides;
    SavedValue value;
  };

  class Call final : public GradientCall {
   public:
    Call(OperatorNode& node, const TensorList& grads, const Needs& needs)
        : node_(node), grads_(grads), needs_(needs) {}

    [[nodiscard]] const Attributes& attributes() const override { return node_.attributes_; }
    [[nodiscard]] Tensor grad(int output) const override {
      return grads_[output].defined() ? grads_[output] : node_.outputs[output].zeros();
    }
    [[nodiscard]] bool needs(int input) const override { return needs_[input]; }
    [[nodiscard]] Tensor input(int index) const override {
      return node_.operands_[index].value.unpack(node_, node_.inputs[index]);
    }
    [[nodiscard]] Tensor output(int index) const override {
      return node_.results_[index].unpack(node_,
                                          {.node = node_.shared_from_this(), .output = index});
    }
    [[nodiscard]] int input_count() const override {
      return static_cast<int>(node_.operands_.size());
    }
    [[nodiscard]] const Shape& input_shape(int index) const override {
      return node_.operands_[index].shape;
    }
    [[nodiscard]] AxisOrder input_order(int index) const override {
      return memory_order(input_shape(index).sizes(), node_.operands_[index].strides);
    }

   private:
    OperatorNode& node_;
    const TensorList& grads_;
    const Needs& needs_;
  };

  /// Runs the composed form again and differentiates that.
  TensorList differentiate_composed(const Call& call, const TensorList& grads) {
    GradOptions options = {.create_graph = is_grad_enabled(), .allow_unused = true};
    const GradMode recording(true);
    TensorList operands;
    TensorList wanted;
    for (int i = 0; i < call.input_count(); ++i) {
      operands.push_back(call.input(i));
      if (!call.needs(i)) continue;
      // One input may depend on another, and only the direct path belongs to this node.
      const auto boundary = make_node<Boundary>();
      boundary->inputs.push_back(inputs[i]);
      operands.back() = operands.back().detach();
      boundary->attach(operands.back());
      wanted.push_back(operands.back());
    }
    const TensorList results = op_.composed(operands, attributes_);
    TensorList used;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!grads[i].defined() || !results[i].requires_grad()) continue;
      used.push_back(results[i]);
      options.grad_outputs.push_back(grads[i]);
    }
    const TensorList found = plait::grad(used, wanted, options);
    TensorList gradients;
    auto next = found.begin();
    for (int i = 0; i < call.input_count(); ++i)
      gradients.push_back(call.needs(i) ? *next++ : Tensor());
    return gradients;
  }

  const Operator& op_;
  Attributes attributes_;
  SmallVector<RecordedInput, 3> operands_;
  SmallVector<SavedValue, 1> results_;
};

class NodeTape final : public Tape {
 public:
  NodeTape() { install_tape(*this); }

  void record(const Operator& op, Inputs inputs, const Attributes& attributes, Kept kept,
              const Outputs& outputs) override {
    if (std::none_of(outputs.begin(), outputs.end(),
                     [](const Tensor& x) { return is_floating(x.dtype()); }))
      return;
    Edges edges;
    for (const Tensor& input : inputs) edges.push_back(edge_of(input));
    const auto node = make_node<OperatorNode>(op, inputs, attributes, kept, outputs);
    node->inputs = std::move(edges);
    for (const Tensor& output : outputs) node->attach(output);
  }

  void check_write(const Tensor& target) override { autograd::check_write(target); }
  void record_write(const Tensor& target, const Tensor& value) override {
    autograd::record_write(target, value);
  }
  void mark_term(const Tensor& result, LossTerm term) override {
    result.impl().history->term = std::make_unique<LossTerm>(std::move(term));
  }
};

const NodeTape* const kTape = new NodeTape;

}  // namespace
}  // namespace plait::autograd
