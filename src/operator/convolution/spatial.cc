#include "operator/convolution/spatial.h"

#include <algorithm>
#include <limits>

#include "core/fail.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait {

Ints for_each_axis(std::string_view name, const Sizes& setting, int axes, std::int64_t lowest) {
  constexpr std::int64_t kHighest = std::numeric_limits<std::int32_t>::max();
  const Ints& values = setting.values;
  if (values.size() != 1 && std::ssize(values) != axes) {
    fail(ErrorKind::kValue, "{} must be one integer, or one for each of {} axes, got {}", name,
         axes, values);
  }
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  if (*least < lowest || *most > kHighest) {
    fail(ErrorKind::kValue, "{} must be from {} to {}, got {}", name, lowest, kHighest, values);
  }
  return values.size() == 1 ? Ints(axes, values[0]) : values;
}

Size2 for_images(const Ints& setting, std::int64_t neutral) {
  return {setting.size() == 1 ? neutral : setting[setting.size() - 2], setting.back()};
}

Tensor with_batch(const Tensor& input, int axes) {
  if (input.ndim() == axes + 2) return input;
  if (input.ndim() == axes + 1) return expand_dims(input, 0);
  fail(ErrorKind::kValue, "the input must have {} axes, or {} without the batch; received {}",
       axes + 2, axes + 1, describe(input));
}

Tensor as_images(const Tensor& batch) {
  const Shape& shape = batch.shape();
  if (shape.ndim() < 5) return shape.ndim() == 4 ? batch : expand_dims(batch, 2);
  // With the channels moved to the end, any copy that `reshape` makes is channels-last.
  const Shape planes = {shape[0] * shape[2], shape[3], shape[4], shape[1]};
  return moveaxis(moveaxis(batch, 1, -1).reshape(planes), -1, 1);
}

Tensor from_images(const Tensor& images, const Shape& source) {
  if (source.ndim() < 5) return source.ndim() == 4 ? images : squeeze(images, Axes(2));
  const Shape& shape = images.shape();
  return swapaxes(images.reshape({source[0], source[2], shape[1], shape[2], shape[3]}), 1, 2);
}

}  // namespace plait
