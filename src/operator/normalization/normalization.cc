#include "operator/normalization/normalization.h"

#include <cmath>

#include "core/element.h"
#include "core/fail.h"
#include "plait/extension/invoke.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait {

void check_eps(double eps) {
  if (!std::isfinite(eps) || eps < 0) {
    fail(ErrorKind::kValue, "eps must be finite and not negative, but is {}", eps);
  }
}

void check_momentum(double momentum) {
  if (std::isnan(momentum) || momentum < 0 || momentum > 1) {
    fail(ErrorKind::kValue, "momentum must be between 0 and 1, but is {}", momentum);
  }
}

void check_parameter(std::string_view name, const Tensor& parameter, const Tensor& input,
                     const Shape& shape) {
  if (!parameter.defined()) return;
  if (parameter.shape() != shape) {
    fail(ErrorKind::kValue, "{} must have the shape {} to go with {}; received {}", name, shape,
         describe(input), describe(parameter));
  }
  if (parameter.dtype() != input.dtype() && parameter.dtype() != compute_dtype(input.dtype())) {
    fail(ErrorKind::kType, "{} is {}, which does not go with {}; convert one with astype", name,
         parameter.dtype(), describe(input));
  }
}

void require_parameter(Inference& call, int index, std::string_view name, const Shape& shape) {
  if (!call.has_input(index)) return;
  if (call.shape(index) != shape) {
    fail(ErrorKind::kValue, "{} must have the shape {}, not {}", name, shape, call.shape(index));
  }
  if (call.dtype(index) != call.dtype(0) && call.dtype(index) != compute_dtype(call.dtype(0))) {
    fail(ErrorKind::kType, "a {} {} does not go with a {} input; convert one with astype",
         call.dtype(index), name, call.dtype(0));
  }
  call.require_layout(index);
}

void keep_for_normalization_gradient(Inference& call) {
  call.keep_input(0);
  call.keep_input(1);
  call.keep_output(1);
}

void require_like_first(Inference& call, int index, const AxisOrder& order) {
  if (!call.has_input(index)) return;
  call.common_float_dtype({0, index});
  if (call.shape(index) != call.shape(0)) {
    fail(ErrorKind::kValue, "input {} must have the shape {}", index, call.shape(0));
  }
  call.require_layout(index, order);
}

TensorList normalization_gradients(const Operator& backward, const GradientCall& call,
                                   const Attributes& attributes) {
  const Outputs gradients =
      invoke(backward, {call.grad(), call.input(0), call.input(1), call.output(1), {}, {}, {}},
             attributes);
  return {gradients.begin(), gradients.end()};
}

void infer_normalization_backward(Inference& call, WantedGradients wanted, const AxisOrder& order,
                                  const Shape& parameter_shape) {
  const DType dtype = call.common_float_dtype({0, 1});
  call.require_layout(0, order);
  call.require_layout(1, order);
  call.require_layout(2);
  call.require_layout(3);
  require_like_first(call, NormalizationBackwardInput::kAddend, order);
  call.require_layout(NormalizationBackwardInput::kBias);
  require_like_first(call, NormalizationBackwardInput::kReluResult, order);
  const Shape unwanted = {0};
  call.add_output(wanted.input ? call.shape(1) : unwanted, dtype,
                  wanted.input ? order : row_major());
  call.add_output(wanted.parameters ? parameter_shape : unwanted, compute_dtype(dtype));
  call.add_output(wanted.parameters ? parameter_shape : unwanted, compute_dtype(dtype));
}

ComposedMoments ComposedMoments::of(const Tensor& input, const Ints& axes) {
  const Tensor wide = input.astype(compute_dtype(input.dtype()));
  // Any constant would do for the first part, so the gradient flows through the remainder alone.
  const Tensor rounded_mean = plait::mean(wide.detach(), axes, true);
  const Tensor shifted = wide - rounded_mean;
  const Tensor remainder = plait::mean(shifted, axes, true);
  return {.mean = rounded_mean,
          .remainder = remainder,
          .variance = plait::mean(square(shifted - remainder), axes, true)};
}

TensorList composed_normalization(const Tensor& input, const ComposedMoments& moments,
                                  const Tensor& weight, const Tensor& bias, double eps,
                                  const Shape& group_shape) {
  Tensor result = (input - moments.mean - moments.remainder) * rsqrt(moments.variance + eps);
  if (weight.defined()) result = result * weight;
  if (bias.defined()) result = result + bias;
  TensorList fields = {moments.mean, moments.remainder, moments.variance};
  for (Tensor& field : fields) field = field.detach().reshape(group_shape);
  return {result.astype(input.dtype()), stack(fields, -1)};
}

}  // namespace plait
