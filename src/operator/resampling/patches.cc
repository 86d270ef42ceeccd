#include "plait/nn/functional/patches.h"

#include "core/fail.h"
#include "operator/convolution/size_arguments.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/padding.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/scattering.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {
namespace {

/// For each place in a patch, and each patch, the position along one axis of the padded image.
Tensor places_along(Dim padded, std::int64_t kernel, std::int64_t dilation, std::int64_t stride,
                    Device device) {
  if (kernel < 1 || dilation < 1 || stride < 1) {
    fail(ErrorKind::kValue,
         "kernel_size, dilation and stride must be positive; received {}, {} and {}", kernel,
         dilation, stride);
  }
  const Dim span = Dim(kernel - 1) * dilation + 1;
  if ((padded - span).value_or(0) < 0) {
    fail(ErrorKind::kValue, "a patch spans {} pixels, but the padded axis has {}", span, padded);
  }
  return expand_dims(arange(Dim(kernel), {.device = device}) * dilation, 1) +
         arange((padded - span) / stride + 1, {.device = device}) * stride;
}

struct Patches {
  Patches(Dim height, Dim width, Size2 kernel, Size2 dilation, Size2 padding, Size2 stride,
          Device device)
      : padded_height(height + Dim(padding.height) * 2),
        padded_width(width + Dim(padding.width) * 2) {
    if (padding.height < 0 || padding.width < 0) fail(ErrorKind::kValue, "the padding is negative");
    const Tensor rows =
        places_along(padded_height, kernel.height, dilation.height, stride.height, device);
    const Tensor columns =
        places_along(padded_width, kernel.width, dilation.width, stride.width, device);
    places =
        (rows.reshape({rows.shape(0), 1, rows.shape(1), 1}) * sym::length_of(padded_width, device) +
         expand_dims(columns, 1))
            .reshape({rows.shape(0) * columns.shape(0), rows.shape(1) * columns.shape(1)});
  }

  Dim padded_height;
  Dim padded_width;
  /// Row-major positions in the padded image, as (the kernel's area, patches).
  Tensor places;
};

}  // namespace

Tensor unfold(const Tensor& input, Size2 kernel_size, Size2 dilation, Size2 padding, Size2 stride) {
  PLAIT_FUNCTION_IN(kFunctional, unfold,
                    "unfold(input, kernel_size, dilation=1, padding=0, stride=1)",
                    "The patches that a convolution would read: from (batch, channels, height, "
                    "width) to (batch, channels * the kernel's area, patches).",
                    input, kernel_size, dilation, padding, stride);
  return naming_errors("unfold", [&] {
    if (input.ndim() != 3 && input.ndim() != 4) {
      fail(ErrorKind::kValue, "the input must have 3 or 4 axes; received {}", describe(input));
    }
    const Patches patches(input.shape(-2), input.shape(-1), kernel_size, dilation, padding, stride,
                          input.device());
    const Tensor padded =
        padding == 0 ? input
                     : pad(input, {padding.width, padding.width, padding.height, padding.height});
    return flatten(take(flatten(padded, -2), patches.places, -1), -3, -2);
  });
}

Tensor fold(const Tensor& input, const Shape& output_size, Size2 kernel_size, Size2 dilation,
            Size2 padding, Size2 stride) {
  PLAIT_FUNCTION_IN(
      kFunctional, fold, "fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1)",
      "Adds patches, laid out as `unfold` gives them, up into images of `output_size`.", input,
      output_size, kernel_size, dilation, padding, stride);
  return naming_errors("fold", [&] {
    if ((input.ndim() != 2 && input.ndim() != 3) || output_size.empty() || output_size.ndim() > 2) {
      fail(ErrorKind::kValue,
           "needs an input with 2 or 3 axes, and 1 or 2 lengths; received {} and {}",
           describe(input), output_size);
    }
    check_shape(output_size);
    const Patches patches(output_size[0], output_size.back(), kernel_size, dilation, padding,
                          stride, input.device());
    const Dim area = patches.places.shape(0);
    const Dim count = patches.places.shape(1);
    const Dim channels = input.shape(-2) / area;
    // A graph checks a free length when it runs.
    if ((channels * area - input.shape(-2)).value_or(0) != 0 ||
        (count - input.shape(-1)).value_or(0) != 0) {
      fail(ErrorKind::kValue,
           "these settings need (channels * {}, {}) for each sample; received {}", area, count,
           describe(input));
    }
    const auto for_each_channel = [&](std::initializer_list<Dim> lengths) {
      Shape shape = input.shape().slice(0, input.ndim() - 2);
      shape.push_back(channels);
      shape.append(lengths.begin(), lengths.end());
      return shape;
    };
    const Shape padded = for_each_channel({patches.padded_height, patches.padded_width});
    Tensor totals = index_add(flatten(zeros(padded, {input.dtype(), input.device()}), -2),
                              patches.places, input.reshape(for_each_channel({area, count})), -1)
                        .reshape(padded);
    if (padding == 0) return totals;
    return pad(totals, {-padding.width, -padding.width, -padding.height, -padding.height});
  });
}

}  // namespace plait::nn::functional
