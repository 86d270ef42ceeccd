#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/resampling.h"
#include "plait/ops/manipulation.h"
#include "tensor/copy.h"
#include "tensor/symbolic/phase.h"

namespace plait::nn::functional {
namespace {

void check_images(const Tensor& input, std::int64_t factor) {
  if (input.ndim() < 3 || factor < 1) {
    fail(ErrorKind::kValue, "needs at least 3 axes and a positive factor; received {} and {}",
         describe(input), factor);
  }
}

/// A graph checks a free length when it runs.
Dim exact_quotient(const Tensor& input, int axis, Dim divisor) {
  const Dim length = input.shape(axis);
  if (!length.is_symbolic() && length.value() % divisor.value() != 0) {
    fail(ErrorKind::kValue, "axis {} must be a multiple of {}; received {}", axis, divisor,
         describe(input));
  }
  return length / divisor;
}

/// Splits each image into five `parts`, which `order` then puts as its rows, columns and channels.
Tensor rearranged(const Tensor& input, Shape parts, const Ints& order, Dim channels, Dim height,
                  Dim width) {
  Shape shape = input.shape().slice(0, input.ndim() - 3);
  parts.insert(parts.begin(), shape.numel());
  for (const Dim length : {channels, height, width}) shape.push_back(length);
  if (sym::has_no_values(input)) return sym::placeholder({input.dtype(), shape});
  const Tensor moved =
      copy_as(permute_dims(input.reshape(parts), order), input.dtype(), row_major());
  return moveaxis(moved.reshape({parts[0], height, width, channels}), -1, 1).reshape(shape);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor) {
  PLAIT_FUNCTION_IN(
      kFunctional, pixel_shuffle, "pixel_shuffle(input, upscale_factor)",
      "From (..., channels * r * r, height, width) to (..., channels, height * r, width * r).",
      input, upscale_factor);
  return naming_errors("pixel_shuffle", [&] {
    check_images(input, upscale_factor);
    const Dim factor = upscale_factor;
    const Dim channels = exact_quotient(input, -3, factor * factor);
    const Dim height = input.shape(-2);
    const Dim width = input.shape(-1);
    return rearranged(input, {channels, factor, factor, height, width}, {0, 4, 2, 5, 3, 1},
                      channels, height * factor, width * factor);
  });
}

Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor) {
  PLAIT_FUNCTION_IN(kFunctional, pixel_unshuffle, "pixel_unshuffle(input, downscale_factor)",
                    "The inverse of `pixel_shuffle`.", input, downscale_factor);
  return naming_errors("pixel_unshuffle", [&] {
    check_images(input, downscale_factor);
    const Dim factor = downscale_factor;
    const Dim channels = input.shape(-3);
    const Dim height = exact_quotient(input, -2, factor);
    const Dim width = exact_quotient(input, -1, factor);
    return rearranged(input, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3, 5},
                      channels * factor * factor, height, width);
  });
}

}  // namespace plait::nn::functional
