// A convolution and its two gradients are the three partial derivatives of one trilinear form, so
// each one's gradients are the other two.

#include "operator/convolution/convolution.h"

#include "core/fail.h"
#include "plait/extension/invoke.h"
#include "plait/ops/reduction.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

Tensor convolve(const Tensor& input, const Tensor& weight, const ConvolutionAttrs& attrs);
Tensor weight_gradient(const Tensor& output_grad, const Tensor& input, ConvolutionAttrs attrs,
                       const Shape& weight_shape);

Dim output_length(Dim input, Dim kernel, const ConvolutionAttrs& attrs,
                  std::int64_t Size2::* axis) {
  const Dim padded = input + attrs.padding_before.*axis + attrs.padding_after.*axis;
  const Dim reach = (kernel - 1) * attrs.dilation.*axis + 1;
  const Dim room = padded - reach;
  if (!room.is_symbolic() && room < 0) {
    fail(ErrorKind::kValue, "the kernel spans {} along an axis where the padded input has only {}",
         reach, padded);
  }
  return room / attrs.stride.*axis + 1;
}

void check_channels(const Shape& input, const Shape& weight, std::int64_t groups) {
  if (groups < 1) fail(ErrorKind::kValue, "groups must be positive, got {}", groups);
  if (weight[0].value() % groups != 0) {
    fail(ErrorKind::kValue, "{} output channels do not divide into {} groups", weight[0], groups);
  }
  if (!input[1].matches(weight[1] * groups)) {
    fail(ErrorKind::kValue, "with groups={}, the weight takes {} channels, but the input has {}",
         groups, weight[1] * groups, input[1]);
  }
}

/// Each of the three operators is a product of its first two inputs.
void add_product(Inference& call, const Shape& shape, DType dtype) {
  for (const int factor : {0, 1}) {
    call.require_layout(factor, channels_last());
    if (call.needs_gradient(1 - factor)) call.keep_input(factor);
  }
  call.add_output(shape, dtype, channels_last());
}

void infer_convolution(Inference& call) {
  const auto& attrs = call.attrs<ConvolutionAttrs>();
  const DType dtype = call.common_float_dtype({0, 1, 2});
  const Shape& input = call.shape(0);
  const Shape& weight = call.shape(1);
  if (weight.ndim() != 4) {
    fail(ErrorKind::kValue,
         "the weight must be (out_channels, in_channels / groups, height, width)");
  }
  check_setting("the kernel's size", {weight[2].value(), weight[3].value()}, 1);
  check_setting("stride", attrs.stride, 1);
  check_setting("dilation", attrs.dilation, 1);
  check_setting("padding", attrs.padding_before, 0);
  check_channels(input, weight, attrs.groups);
  if (call.has_input(2) && call.shape(2) != Shape{weight[0]}) {
    fail(ErrorKind::kValue, "the bias must have shape {}", Shape{weight[0]});
  }
  call.require_layout(2);
  add_product(call,
              {input[0], weight[0], output_length(input[2], weight[2], attrs, &Size2::height),
               output_length(input[3], weight[3], attrs, &Size2::width)},
              dtype);
}

void infer_gradient(Inference& call) {
  add_product(call, call.attrs<ConvolutionAttrs>().result_shape, call.common_float_dtype({0, 1}));
}

/// Several operators read the gradient, and each would otherwise make its own copy.
Tensor channels_last_grad(const GradientCall& call) {
  const Tensor grad = call.grad();
  return is_dense(grad, channels_last()) ? grad : copy_as(grad, grad.dtype(), channels_last());
}

const Operator kInputGradient({
    .name = "conv2d_input_gradient",
    .infer = infer_gradient,
    .cpu = cpu::convolution_kernels<ConvolutionPass::kInputGradient>(),
    .gradient =
        [](const GradientCall& call) {
          const auto& attrs = call.attrs<ConvolutionAttrs>();
          const Tensor grad = channels_last_grad(call);
          TensorList grads(2);
          if (call.needs(0)) grads[0] = convolve(grad, call.input(1), attrs);
          if (call.needs(1)) {
            grads[1] = weight_gradient(call.input(0), grad, attrs, call.input_shape(1));
          }
          return grads;
        },
    .multiply_adds =
        [](std::span<const Shape> inputs, const Shape& /*result*/) {
          return inputs[0].numel() * inputs[1].slice(1, 4).numel();
        },
});

const Operator kWeightGradient({
    .name = "conv2d_weight_gradient",
    .infer = infer_gradient,
    .cpu = cpu::convolution_kernels<ConvolutionPass::kWeightGradient>(),
    .gradient =
        [](const GradientCall& call) {
          const auto& attrs = call.attrs<ConvolutionAttrs>();
          const Tensor grad = channels_last_grad(call);
          TensorList grads(2);
          if (call.needs(0)) grads[0] = convolve(call.input(1), grad, attrs);
          if (call.needs(1)) {
            grads[1] = conv2d_input_gradient(call.input(0), grad, attrs, call.input_shape(1));
          }
          return grads;
        },
    .multiply_adds =
        [](std::span<const Shape> inputs, const Shape& result) {
          return inputs[0].numel() * result.slice(1, 4).numel();
        },
});

Tensor convolve(const Tensor& input, const Tensor& weight, const ConvolutionAttrs& attrs) {
  return invoke(kConv2d, {input, weight, Tensor()}, attrs)[0];
}

Tensor weight_gradient(const Tensor& output_grad, const Tensor& input, ConvolutionAttrs attrs,
                       const Shape& weight_shape) {
  attrs.result_shape = weight_shape;
  return invoke(kWeightGradient, {output_grad, input}, std::move(attrs))[0];
}

}  // namespace

const Operator kConv2d({
    .name = "conv2d",
    .infer = infer_convolution,
    .cpu = cpu::convolution_kernels<ConvolutionPass::kForward>(),
    .gradient =
        [](const GradientCall& call) {
          const auto& attrs = call.attrs<ConvolutionAttrs>();
          const Tensor grad = channels_last_grad(call);
          TensorList grads(3);
          if (call.needs(2)) grads[2] = sum(grad, {0, 2, 3});
          if (call.needs(1)) {
            grads[1] = weight_gradient(grad, call.input(0), attrs, call.input_shape(1));
          }
          if (call.needs(0)) {
            grads[0] = conv2d_input_gradient(grad, call.input(1), attrs, call.input_shape(0));
          }
          return grads;
        },
    .multiply_adds =
        [](std::span<const Shape> inputs, const Shape& result) {
          return result.numel() * inputs[1].slice(1, 4).numel();
        },
    .autocast = Autocast::kLower,
});

Tensor conv2d_input_gradient(const Tensor& output_grad, const Tensor& weight,
                             ConvolutionAttrs attrs, const Shape& input_shape) {
  attrs.result_shape = input_shape;
  return invoke(kInputGradient, {output_grad, weight}, std::move(attrs))[0];
}

ConvolutionGeometry convolution_geometry(const ConvolutionAttrs& attrs, const Buffer& input,
                                         const Buffer& weight, const Buffer& output) {
  const auto along = [&](int axis, std::int64_t Size2::* setting) -> ConvolutionAxis {
    return {.input = input.size(axis),
            .kernel = weight.size(axis),
            .output = output.size(axis),
            .stride = attrs.stride.*setting,
            .padding = attrs.padding_before.*setting,
            .dilation = attrs.dilation.*setting};
  };
  return {.batch = input.size(0),
          .groups = attrs.groups,
          .in_channels = weight.size(1),
          .out_channels = weight.size(0) / attrs.groups,
          .rows = along(2, &Size2::height),
          .columns = along(3, &Size2::width)};
}

}  // namespace plait
