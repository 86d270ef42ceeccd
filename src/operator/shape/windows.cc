#include "backend/cpu/copy.h"
#include "core/fail.h"
#include "operator/creation/broadcast_zeros.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/matrices.h"
#include "plait/ops/scattering.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

/// In the result, two axes of `count` and `size` take the place of `axis`.
struct WindowAttrs {
  int axis;
  Dim count;
  Dim size;
  std::int64_t step;
  bool operator==(const WindowAttrs&) const = default;
};

Tensor places_of(const WindowAttrs& windows, Device device) {
  const Tensor starts = arange(windows.count, {.device = device}) * windows.step;
  return expand_dims(starts, 1) + arange(windows.size, {.device = device});
}

void windows_kernel(const KernelCall& call) {
  const auto& [axis, count, size, step] = call.attrs<WindowAttrs>();
  Buffer overlapping = call.inputs[0];
  const std::int64_t stride = overlapping.strides[axis];
  overlapping.sizes = call.outputs[0].sizes;
  overlapping.strides.insert(&overlapping.strides[axis], count > 1 ? stride * step : 0);
  cpu::copy(overlapping, call.outputs[0]);
}

const Operator kWindows({
    .name = "sliding_windows",
    .infer =
        [](Inference& call) {
          const auto& [axis, count, size, step] = call.attrs<WindowAttrs>();
          Shape shape = call.shape(0);
          shape[axis] = size;
          shape.insert(&shape[axis], count);
          call.add_output(shape, call.dtype(0));
        },
    .cpu = {.run = windows_kernel},
    .gradient = [](const GradientCall& call) -> TensorList {
      const auto& windows = call.attrs<WindowAttrs>();
      const Tensor grad = call.grad();
      return {index_add(broadcast_zeros(call.input_shape(0), grad.dtype(), grad.device()),
                        places_of(windows, grad.device()), grad, windows.axis)};
    },
    .composed = [](Inputs inputs, const Attributes& attributes) -> TensorList {
      const auto& windows = attributes.as<WindowAttrs>();
      return {take(inputs[0], places_of(windows, inputs[0].device()), windows.axis)};
    },
});

}  // namespace

Tensor sliding_windows(const Tensor& x, Dim size, std::int64_t step, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kPlait, sliding_windows, "sliding_windows(x, size, step=1, axis=-1)",
                    "A copy of the windows of `size` elements that start every `step` along an "
                    "axis. That axis counts the windows, and a new last one runs within each.",
                    x, size, step, axis);
  return naming_errors("sliding_windows", [&] {
    const int along = resolve_axis(axis, x.ndim());
    const Dim spare = x.shape(along) - size;
    if (step < 1 || size.is_negative() || spare.value_or(0) < 0) {
      fail(ErrorKind::kValue, "axis {} of {} has no windows of size {} with the step {}", along,
           describe(x), size, step);
    }
    const WindowAttrs windows = {along, spare / step + 1, size, step};
    return moveaxis(invoke(kWindows, {x}, windows)[0], along + 1, -1);
  });
}

}  // namespace plait
