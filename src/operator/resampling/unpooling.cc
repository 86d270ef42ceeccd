#include "plait/nn/functional/unpooling.h"

#include "core/fail.h"
#include "operator/convolution/size_arguments.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2 kernel_size,
                    std::optional<Size2> stride, Size2 padding,
                    const std::optional<Shape>& output_size) {
  PLAIT_FUNCTION_IN(
      kFunctional, max_unpool2d,
      "max_unpool2d(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
      "Zeros, with `input` at the `indices` that `max_pool2d` returned.", input, indices,
      kernel_size, stride, padding, output_size);
  return naming_errors("max_unpool2d", [&] {
    if (input.ndim() < 3 || input.shape() != indices.shape() ||
        (output_size && output_size->ndim() < 2)) {
      fail(ErrorKind::kValue,
           "needs images, indices of the same shape, and an output_size with a height and a width; "
           "received {}, {}",
           describe(input), describe(indices));
    }
    const Size2 step = stride.value_or(kernel_size);
    const Shape least = {
        (input.shape(-2) - 1) * step.height + kernel_size.height - Dim(padding.height) * 2,
        (input.shape(-1) - 1) * step.width + kernel_size.width - Dim(padding.width) * 2};
    const Shape sizes = output_size.value_or(least);
    Shape shape = input.shape().slice(0, input.ndim() - 2);
    shape.append(sizes.end() - 2, sizes.end());
    const Tensor blank = flatten(zeros(shape, {input.dtype(), input.device()}), -2);
    return scatter(blank, flatten(indices, -2), flatten(input, -2)).reshape(shape);
  });
}

}  // namespace plait::nn::functional
