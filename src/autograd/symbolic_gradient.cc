#include "autograd/symbolic_gradient.h"

#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "tensor/symbolic/phase.h"

namespace plait::autograd {
namespace {

TensorList infer_gradients(const TensorList& outputs, const TensorList& inputs,
                           const TensorList& grad_outputs) {
  if (!grad_outputs.empty() && grad_outputs.size() != outputs.size()) {
    fail(ErrorKind::kValue, "grad: there are {} gradients for {} outputs", grad_outputs.size(),
         outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool is_given = !grad_outputs.empty() && grad_outputs[i].defined();
    if (is_given ? grad_outputs[i].shape() != outputs[i].shape() : !outputs[i].size().matches(1)) {
      fail(ErrorKind::kValue, "grad: output {}, {}, needs a gradient of its shape to start from", i,
           describe(outputs[i]));
    }
  }
  TensorList gradients;
  for (const Tensor& input : inputs) {
    if (!is_floating(input.dtype())) {
      fail(ErrorKind::kType, "grad: only floating tensors have gradients; received {}",
           describe(input));
    }
    gradients.push_back(sym::placeholder(sym::type_of(input)));
  }
  return gradients;
}

}  // namespace

TensorList symbolic_gradient(const TensorList& outputs, const TensorList& inputs,
                             const TensorList& grad_outputs, bool create_graph, bool allow_unused) {
  PLAIT_FUNCTION_IN(kNowhere, symbolic_gradient,
                    "grad(outputs, inputs, grad_outputs, create_graph, allow_unused)", "", outputs,
                    inputs, grad_outputs, create_graph, allow_unused);
  if (sym::phase() == sym::Phase::kInferring) return infer_gradients(outputs, inputs, grad_outputs);
  // The graph's caller may differentiate its other results afterwards.
  TensorList gradients = grad(outputs, inputs,
                              {.grad_outputs = grad_outputs,
                               .retain_graph = true,
                               .create_graph = create_graph,
                               .allow_unused = allow_unused});
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  }
  return gradients;
}

}  // namespace plait::autograd
