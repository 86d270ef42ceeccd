// What Python's modules and layers have in common with those of C++.

#include "bindings/binding.h"
#include "nn/conv_padding.h"
#include "nn/layer_support.h"
#include "nn/spatial_support.h"
#include "nn/state.h"

namespace plait::python {
namespace {

using MaybeTensor = const std::optional<Tensor>&;

void bind_state(py::module_& root) {
  root.def(
      "load_state",
      [](const nn::NamedTensors& targets,
         const std::vector<std::pair<std::string, std::optional<Tensor>>>& entries, bool strict) {
        nn::NamedTensors state;
        for (const auto& [key, value] : entries) state.emplace_back(key, or_undefined(value));
        const nn::IncompatibleKeys keys = nn::load_state(targets, state, strict);
        return std::pair(keys.missing_keys, keys.unexpected_keys);
      });
  root.def("convert_state", nn::convert_state);
  root.def("reset_grads", nn::reset_grads);
}

void bind_construction(py::module_& root) {
  root.def("blank_state", [](std::string_view layer, const Shape& shape,
                             std::optional<Device> device, std::optional<DType> dtype) {
    return nn::blank_state(layer, shape, device.value_or(Device()), dtype.value_or(float32));
  });
  root.def("reset_weight_and_bias", [](const Tensor& weight, MaybeTensor bias) {
    nn::reset_weight_and_bias(weight, or_undefined(bias));
  });
  root.def("reset_scale_and_shift", [](MaybeTensor scale, MaybeTensor shift) {
    nn::reset_scale_and_shift(or_undefined(scale), or_undefined(shift));
  });
  root.def("reset_running_stats", [](MaybeTensor mean, MaybeTensor variance, MaybeTensor count) {
    nn::reset_running_stats(or_undefined(mean), or_undefined(variance), or_undefined(count));
  });
  root.def("reset_embedding", nn::reset_embedding);
  root.def("resolve_padding_idx", nn::resolve_padding_idx);
  root.def("checked_dropout_probability", nn::checked_dropout_probability);
}

void bind_spatial_support(py::module_& root) {
  root.def("blank_conv_weight", [](int axes, bool is_transposed, std::int64_t in_channels,
                                   std::int64_t out_channels, const Ints& kernel_size,
                                   std::int64_t groups, std::optional<Device> device,
                                   std::optional<DType> dtype) {
    return nn::blank_conv_weight(axes, is_transposed, in_channels, out_channels, kernel_size,
                                 groups, device.value_or(Device()), dtype.value_or(float32));
  });
  root.def("check_padding_mode", nn::check_padding_mode);
  root.def(
      "padded_for_convolution", [](const Tensor& input, const Tensor& weight, std::string_view mode,
                                   const std::variant<std::string_view, Ints>& padding,
                                   const Ints& stride, const Ints& dilation) {
        const auto as_sizes = [](const auto& given) { return nn::functional::PaddingSizes(given); };
        return nn::padded_for_convolution(input, weight, mode, std::visit(as_sizes, padding),
                                          stride, dilation);
      });
  root.def("output_padding_for", nn::output_padding_for);
  root.def("checked_group_count", nn::checked_group_count);
  root.def("instance_norm_layer",
           [](int axes, const Tensor& input, MaybeTensor mean, MaybeTensor variance,
              MaybeTensor weight, MaybeTensor bias, bool training, double momentum, double eps) {
             return nn::instance_norm_layer(axes, input, or_undefined(mean), or_undefined(variance),
                                            or_undefined(weight), or_undefined(bias), training,
                                            momentum, eps);
           });
}

const Binding kBinding([](Modules& modules) {
  bind_state(modules.root);
  bind_construction(modules.root);
  bind_spatial_support(modules.root);
  modules.root.def("batch_norm_layer", [](int spatial_axes, const Tensor& input, MaybeTensor mean,
                                          MaybeTensor variance, MaybeTensor count,
                                          MaybeTensor weight, MaybeTensor bias, bool training,
                                          std::optional<double> momentum, double eps) {
    return nn::batch_norm_layer(spatial_axes, input, or_undefined(mean), or_undefined(variance),
                                or_undefined(count), or_undefined(weight), or_undefined(bias),
                                training, momentum, eps);
  });
  modules.root.def("unflatten", nn::unflatten);
});

}  // namespace
}  // namespace plait::python
