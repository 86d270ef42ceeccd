#include "plait/nn/convolution.h"

#include <array>
#include <tuple>

#include "nn/conv_padding.h"
#include "nn/layer_support.h"
#include "nn/spatial_support.h"

namespace plait::nn {
namespace {

functional::Sizes as_sizes(functional::Size2 size) { return {size.height, size.width}; }
functional::Sizes as_sizes(functional::Sizes sizes) { return sizes; }
functional::PaddingSizes as_padding(functional::ConvPadding padding) {
  return padding.is_same ? functional::PaddingSizes("same") : as_sizes(padding.size);
}
functional::PaddingSizes as_padding(functional::PaddingSizes padding) { return padding; }

}  // namespace

template <int kAxes>
ConvNd<kAxes>::ConvNd(std::int64_t in_channels, std::int64_t out_channels,
                      const decltype(Options::stride)& kernel_size, const Options& options)
    : weight(register_parameter("weight", blank_conv_weight(kAxes, false, in_channels, out_channels,
                                                            as_sizes(kernel_size), options.groups,
                                                            options.device, options.dtype))),
      bias(register_parameter("bias", blank_state("Conv", {out_channels}, options, options.bias))),
      options_(options) {
  check_padding_mode(options.padding_mode);
  reset_parameters();
}
template <int kAxes>
void ConvNd<kAxes>::reset_parameters() const {
  reset_weight_and_bias(weight, bias);
}
template <int kAxes>
Tensor ConvNd<kAxes>::forward(const Tensor& input) {
  constexpr std::tuple kByAxes = {&functional::conv1d, &functional::conv2d, &functional::conv3d};
  const bool has_zeros = options_.padding_mode == "zeros";
  const Tensor padded =
      has_zeros ? input
                : padded_for_convolution(input, weight, options_.padding_mode,
                                         as_padding(options_.padding), as_sizes(options_.stride),
                                         as_sizes(options_.dilation));
  return std::get<kAxes - 1>(kByAxes)(padded, weight, bias, options_.stride,
                                      has_zeros ? options_.padding : 0, options_.dilation,
                                      options_.groups);
}
template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;

template <int kAxes>
ConvTransposeNd<kAxes>::ConvTransposeNd(std::int64_t in_channels, std::int64_t out_channels,
                                        const functional::Sizes& kernel_size,
                                        const ConvTransposeOptions& options)
    : weight(register_parameter(
          "weight", blank_conv_weight(kAxes, true, in_channels, out_channels, kernel_size,
                                      options.groups, options.device, options.dtype))),
      bias(register_parameter("bias",
                              blank_state("ConvTranspose", {out_channels}, options, options.bias))),
      options_(options) {
  reset_parameters();
}
template <int kAxes>
void ConvTransposeNd<kAxes>::reset_parameters() const {
  reset_weight_and_bias(weight, bias);
}
template <int kAxes>
Tensor ConvTransposeNd<kAxes>::forward(const Tensor& input) {
  constexpr std::array kByAxes = {functional::conv_transpose1d, functional::conv_transpose2d,
                                  functional::conv_transpose3d};
  return kByAxes[kAxes - 1](input, weight, bias, options_.stride, options_.padding,
                            options_.output_padding, options_.groups, options_.dilation);
}
template class ConvTransposeNd<1>;
template class ConvTransposeNd<2>;
template class ConvTransposeNd<3>;

}  // namespace plait::nn
