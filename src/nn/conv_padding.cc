#include "nn/conv_padding.h"

#include "core/fail.h"
#include "operator/convolution/spatial.h"
#include "plait/nn/functional/padding.h"

namespace plait::nn {

void check_padding_mode(std::string_view mode) {
  if (mode != "zeros" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail(ErrorKind::kValue,
         "Conv: padding_mode is 'zeros', 'reflect', 'replicate' or 'circular', not '{:.80}'", mode);
  }
}

Tensor padded_for_convolution(const Tensor& input, const Tensor& weight, std::string_view mode,
                              const functional::PaddingSizes& padding,
                              const functional::Sizes& stride, const functional::Sizes& dilation) {
  const int axes = weight.ndim() - 2;
  return naming_errors(fmt::format("Conv{}d", axes), [&] {
    const Ints sizes = for_each_axis("padding", padding.sizes, axes, 0);
    const Ints dilations = for_each_axis("dilation", dilation, axes, 1);
    if (padding.is_same && for_each_axis("stride", stride, axes, 1) != Ints(axes, 1)) {
      fail(ErrorKind::kValue, "padding='same' needs a stride of 1; received {}", stride.values);
    }
    Shape widths;
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Dim total =
          padding.is_same ? (weight.shape(axis + 2) - 1) * dilations[axis] : Dim(sizes[axis]) * 2;
      widths.push_back(total / 2);
      widths.push_back(total - total / 2);
    }
    return functional::pad(input, widths, mode);
  });
}

}  // namespace plait::nn
