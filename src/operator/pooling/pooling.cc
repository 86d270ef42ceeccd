#include "operator/pooling/pooling.h"

#include <algorithm>

#include "core/fail.h"
#include "plait/extension/invoke.h"

namespace plait {
namespace {

using Setting = std::int64_t Size2::*;

Tensor scatter_to_winners(const GradientCall& call, const Tensor& positions);
Tensor gather_winners(const GradientCall& call);
TensorList spread_average(const GradientCall& call);
TensorList average_again(const GradientCall& call);

std::int64_t reach_along(const PoolingAttrs& attrs, Setting axis) {
  return (attrs.kernel.*axis - 1) * attrs.dilation.*axis + 1;
}

Dim output_length(Dim input, const PoolingAttrs& attrs, Setting axis) {
  if (input.matches(0)) fail(ErrorKind::kValue, "the images must not be empty");
  if (attrs.adaptive_size) return *attrs.adaptive_size.*axis;
  const std::int64_t reach = reach_along(attrs, axis);
  const std::int64_t padding = attrs.padding.*axis;
  const std::int64_t stride = attrs.stride.*axis;
  if (2 * padding > reach) {
    fail(ErrorKind::kValue, "padding {} is more than half of a window that spans {}", padding,
         reach);
  }
  // How far beyond the input's length the last window may start, counting from the first window.
  std::int64_t beyond = 2 * padding - reach;
  if (attrs.ceil_mode) beyond = std::min(beyond + stride - 1, padding - 1);
  const Dim length = (input + beyond) / stride + 1;
  if (!length.is_symbolic() && length < 1) {
    fail(ErrorKind::kValue, "the window spans {} along an axis where the padded input has only {}",
         reach, input + 2 * padding);
  }
  return length;
}

/// Checks the settings, and adds the pooled images as a result. Returns their shape.
Shape add_pooled(Inference& call) {
  const auto& attrs = call.attrs<PoolingAttrs>();
  const DType dtype = call.common_float_dtype({0});
  if (attrs.adaptive_size) check_setting("output_size", *attrs.adaptive_size, 0);
  check_setting("kernel_size", attrs.kernel, 1);
  check_setting("stride", attrs.stride, 1);
  check_setting("padding", attrs.padding, 0);
  check_setting("dilation", attrs.dilation, 1);
  if (attrs.divisor == 0) fail(ErrorKind::kValue, "divisor_override must not be 0");
  const Shape& input = call.shape(0);
  Shape shape = {input[0], input[1], output_length(input[2], attrs, &Size2::height),
                 output_length(input[3], attrs, &Size2::width)};
  call.require_layout(0, channels_last());
  call.add_output(shape, dtype, channels_last());
  return shape;
}

void infer_average(Inference& call) { add_pooled(call); }

DType position_dtype(const PoolingAttrs& attrs, DType values) {
  constexpr std::int64_t kByteValues = 256;
  if (attrs.adaptive_size || attrs.returns_indices || values == float64) return int64;
  const std::int64_t most_rows = kByteValues / reach_along(attrs, &Size2::width);
  return reach_along(attrs, &Size2::height) <= most_rows ? uint8 : int64;
}

void infer_maximum(Inference& call) {
  const Shape shape = add_pooled(call);
  call.add_output(shape, position_dtype(call.attrs<PoolingAttrs>(), call.dtype(0)),
                  channels_last());
  call.keep_output(1);
}

/// For operators that only gradient rules call, whose inputs are known to fit.
void add_linear_map(Inference& call, const Shape& shape) {
  for (int i = 0; i < call.input_count(); ++i) call.require_layout(i, channels_last());
  call.add_output(shape, call.common_float_dtype({0}), channels_last());
  if (call.input_count() > 1) call.keep_input(1);
}

void infer_input_gradient(Inference& call) {
  add_linear_map(call, call.attrs<PoolingAttrs>().input_shape);
}

OperatorSpec maximum(std::string_view name) {
  return {.name = name,
          .infer = infer_maximum,
          .cpu = {.run = cpu::max_pool2d_kernel, .widens_halves = true, .takes_bfloat16 = true},
          .gradient = [](const GradientCall& call) -> TensorList {
            return {scatter_to_winners(call, call.output(1))};
          }};
}

OperatorSpec average(std::string_view name) {
  return {.name = name,
          .infer = infer_average,
          .cpu = {.run = cpu::avg_pool2d_kernel, .widens_halves = true, .takes_bfloat16 = true},
          .gradient = spread_average};
}

const Operator kScatter({
    .name = "max_pool2d_scatter",
    .infer = infer_input_gradient,
    .cpu = {.run = cpu::max_pool2d_scatter_kernel, .widens_halves = true, .takes_bfloat16 = true},
    .gradient = [](const GradientCall& call) -> TensorList { return {gather_winners(call)}; },
});

const Operator kGather({
    .name = "max_pool2d_gather",
    .infer = [](Inference& call) { add_linear_map(call, call.shape(1)); },
    .cpu = {.run = cpu::max_pool2d_gather_kernel, .widens_halves = true, .takes_bfloat16 = true},
    .gradient = [](const GradientCall& call) -> TensorList {
      return {scatter_to_winners(call, call.input(1))};
    },
});

const Operator kAvgPoolGradient({
    .name = "avg_pool2d_gradient",
    .infer = infer_input_gradient,
    .cpu = {.run = cpu::avg_pool2d_gradient_kernel, .widens_halves = true, .takes_bfloat16 = true},
    .gradient = average_again,
});

PoolingAttrs with_input_shape(const GradientCall& call) {
  PoolingAttrs attrs = call.attrs<PoolingAttrs>();
  attrs.input_shape = call.input_shape(0);
  return attrs;
}

Tensor scatter_to_winners(const GradientCall& call, const Tensor& positions) {
  return invoke(kScatter, {call.grad(), positions}, with_input_shape(call))[0];
}

Tensor gather_winners(const GradientCall& call) {
  return invoke(kGather, {call.grad(), call.input(1)}, call.attributes())[0];
}

TensorList spread_average(const GradientCall& call) {
  return {invoke(kAvgPoolGradient, {call.grad()}, with_input_shape(call))[0]};
}

TensorList average_again(const GradientCall& call) {
  const Operator& op = call.attrs<PoolingAttrs>().adaptive_size ? kAdaptiveAvgPool : kAvgPool;
  return {invoke(op, {call.grad()}, call.attributes())[0]};
}

}  // namespace

const Operator kMaxPool(maximum("max_pool2d"));
const Operator kAdaptiveMaxPool(maximum("adaptive_max_pool2d"));
const Operator kAvgPool(average("avg_pool2d"));
const Operator kAdaptiveAvgPool(average("adaptive_avg_pool2d"));

IndexRange PoolingAxis::span(std::int64_t index) const {
  if (!is_adaptive) {
    const std::int64_t begin = index * stride - padding;
    return {.begin = begin, .end = begin + reach};
  }
  // `index * input` might overflow.
  const std::int64_t whole = input / output;
  const std::int64_t rest = input % output;
  return {.begin = index * whole + index * rest / output,
          .end = (index + 1) * whole + ceil_div((index + 1) * rest, output)};
}

PoolingGeometry pooling_geometry(const PoolingAttrs& attrs, const Buffer& input,
                                 const Buffer& output) {
  const auto along = [&](int axis, Setting setting) -> PoolingAxis {
    return {.input = input.size(axis),
            .output = output.size(axis),
            .is_adaptive = attrs.adaptive_size.has_value(),
            .reach = reach_along(attrs, setting),
            .stride = attrs.stride.*setting,
            .padding = attrs.padding.*setting,
            .dilation = attrs.dilation.*setting};
  };
  return {.batch = input.size(0),
          .channels = input.size(1),
          .rows = along(2, &Size2::height),
          .columns = along(3, &Size2::width)};
}

}  // namespace plait
