#include "nn/spatial_support.h"

#include <algorithm>

#include "core/fail.h"
#include "nn/layer_support.h"
#include "operator/convolution/image.h"
#include "operator/convolution/spatial.h"
#include "plait/nn/functional/normalization.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait::nn {

Tensor blank_conv_weight(int axes, bool is_transposed, std::int64_t in_channels,
                         std::int64_t out_channels, const Sizes& kernel_size, std::int64_t groups,
                         Device device, DType dtype) {
  const std::string layer = fmt::format("Conv{}{}d", is_transposed ? "Transpose" : "", axes);
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail(ErrorKind::kValue, "{}: groups={} must be positive and divide both {} and {} channels",
         layer, groups, in_channels, out_channels);
  }
  const Ints kernel =
      naming_errors(layer, [&] { return for_each_axis("kernel_size", kernel_size, axes, 1); });
  Shape shape = is_transposed ? Shape{in_channels, out_channels / groups}
                              : Shape{out_channels, in_channels / groups};
  shape.append(kernel.begin(), kernel.end());
  return blank_state_in_order(layer, shape, device, dtype, channels_last(axes + 2));
}

Ints output_padding_for(const Tensor& input, const Tensor& weight, const Ints& output_size,
                        const Ints& stride, const Ints& padding, const Ints& dilation) {
  const int axes = std::max(weight.ndim() - 2, 1);
  return naming_errors(fmt::format("ConvTranspose{}d", axes), [&] {
    if (std::ssize(output_size) != axes && std::ssize(output_size) != input.ndim()) {
      fail(ErrorKind::kValue, "output_size {} must list the spatial axes of {}, or all its axes",
           output_size, describe(input));
    }
    const Tensor batch = with_batch(input, axes);
    const Ints strides = for_each_axis("stride", stride, axes, 1);
    const Ints paddings = for_each_axis("padding", padding, axes, 0);
    const Ints dilations = for_each_axis("dilation", dilation, axes, 1);
    Ints margins;
    for (int axis = 0; axis < axes; ++axis) {
      const Dim least = (batch.shape(axis + 2) - 1) * strides[axis] - 2 * paddings[axis] +
                        (weight.shape(axis + 2) - 1) * dilations[axis] + 1;
      const Dim margin = output_size[output_size.size() - axes + axis] - least;
      if (margin < 0 || margin >= strides[axis]) {
        fail(ErrorKind::kValue, "output_size {} must have from {} to {} along spatial axis {}",
             output_size, least, least + strides[axis] - 1, axis);
      }
      margins.push_back(margin.value());
    }
    return margins;
  });
}

std::int64_t checked_group_count(std::int64_t num_groups, std::int64_t num_channels) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail(ErrorKind::kValue, "GroupNorm: num_groups={} must be positive and divide {} channels",
         num_groups, num_channels);
  }
  return num_groups;
}

Tensor instance_norm_layer(int axes, const Tensor& input, const Tensor& running_mean,
                           const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                           bool training, double momentum, double eps) {
  const Tensor batch =
      naming_errors(fmt::format("InstanceNorm{}d", axes), [&] { return with_batch(input, axes); });
  return batched_like(
      input, functional::instance_norm(batch, running_mean, running_var, weight, bias,
                                       training || !running_mean.defined(), momentum, eps));
}

}  // namespace plait::nn
