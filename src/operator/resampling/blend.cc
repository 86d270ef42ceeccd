#include "operator/resampling/blend.h"

#include <numeric>

#include "core/element.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"

namespace plait {
namespace {

struct BlendAttrs {
  int axis;
  Taps taps;

  bool operator==(const BlendAttrs&) const = default;
};

const Operator kBlend({
    .name = "blend",
    .infer =
        [](Inference& call) {
          const auto& [axis, taps] = call.attrs<BlendAttrs>();
          Shape shape = call.shape(0);
          shape[axis] = taps.result_length();
          call.require_layout(0);
          call.add_output(std::move(shape), call.common_float_dtype({0}));
        },
    .cpu = {.run = cpu::blend_kernel, .widens_halves = true},
    .gradient = [](const GradientCall& call) -> TensorList {
      const auto& [axis, taps] = call.attrs<BlendAttrs>();
      return {blend(call.grad(), axis, taps.transposed())};
    },
});

}  // namespace

Taps Taps::transposed() const {
  Taps other = {.source_length = result_length(),
                .starts = std::vector<std::int64_t>(source_length + 1),
                .places = places,
                .shares = shares};
  for (const std::int64_t place : places) ++other.starts[place + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  std::vector<std::int64_t> next = other.starts;
  for (std::int64_t i = 0; i < result_length(); ++i) {
    for (std::int64_t tap = starts[i]; tap < starts[i + 1]; ++tap) {
      const std::int64_t slot = next[places[tap]]++;
      other.places[slot] = i;
      other.shares[slot] = shares[tap];
    }
  }
  return other;
}

Tensor blend(const Tensor& x, int axis, Taps taps) {
  std::vector<std::int64_t> integers = taps.starts;
  integers.insert(integers.end(), taps.places.begin(), taps.places.end());
  const TensorList inputs = {
      x, asarray(integers, {.device = x.device()}),
      asarray(taps.shares, {.dtype = compute_dtype(x.dtype()), .device = x.device()})};
  return invoke(kBlend, inputs, BlendAttrs{axis, std::move(taps)})[0];
}

BlendExtents blend_extents(const KernelCall& call) {
  const int axis = call.attrs<BlendAttrs>().axis;
  const Ints& sizes = call.inputs[0].sizes;
  return {.outer = product({sizes.begin(), sizes.begin() + axis}),
          .source = sizes[axis],
          .result = call.outputs[0].size(axis),
          .inner = product({sizes.begin() + axis + 1, sizes.end()})};
}

}  // namespace plait
