// Forward and backward each stream through memory twice: once to sum the columns, and once to
// write a result that is linear in the operands, with coefficients for each channel.

#include <algorithm>
#include <optional>
#include <span>

#include "backend/cpu/columns.h"
#include "core/element.h"
#include "operator/normalization/batch_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/normalization/batch_norm_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "operator/normalization/channel_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::RowBlock;

/// A gate needs the forward pass's very bits, so there is only one copy of this code.
template <class T>
HWY_NOINLINE void set_normalization(const ChannelMap<T>& map, const Buffer& weight,
                                    const Buffer& bias, std::span<const Moments<T>> moments,
                                    double eps) {
  for (std::int64_t c = 0; c < std::ssize(moments); ++c) {
    map.set(c, Coefficients::normalizing(moments[c], eps, element_or<T>(weight, c, 1),
                                         element_or<T>(bias, c, 0)));
  }
}

template <class T>
void forward(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Buffer& mean = call.inputs[3];
  const Buffer& variance = call.inputs[4];
  const std::int64_t channels = input.size(1);
  auto* moments = call.outputs[1].data<Moments<T>>();
  if (mean.present()) {
    for (std::int64_t c = 0; c < channels; ++c) {
      moments[c] = {.mean = Values<T>(mean)[c], .remainder = 0, .variance = Values<T>(variance)[c]};
    }
  } else {
    measure<T>(input, input.numel() / channels, channels, moments);
  }
  const auto [eps, relu, ceiling] = call.attrs<BatchNormAttrs>();
  const ChannelMap<T> map(channels);
  set_normalization<T>(map, call.inputs[1], call.inputs[2], {moments, moments + channels}, eps);
  const std::optional<T> clamp = relu ? std::optional<T>(ceiling) : std::nullopt;
  if (const Buffer residual = call.inputs[BatchNormInput::kResidual]; residual.present()) {
    map.template apply<Second::kArray>(input, residual, call.outputs[0], input.numel(), clamp);
  } else {
    map.template apply<Second::kNothing>(input, {}, call.outputs[0], input.numel(), clamp);
  }
}

template <class T>
void backward(const KernelCall& call) {
  const auto [eps, training, wanted, relu, ceiling] = call.attrs<BatchNormBackwardAttrs>();
  const Values<T> g = call.inputs[0];
  const Values<T> x = call.inputs[1];
  const auto* moments = call.inputs[3].data<Moments<T>>();
  const std::int64_t channels = call.inputs[1].size(1);
  const std::int64_t rows = call.inputs[1].numel() / channels;

  // A frozen layer in evaluation needs no sums.
  const cpu::ColumnSums<T> columns(training || wanted.parameters ? rows : 0, channels, 2);
  const cpu::ScratchRows<T> means(1, channels);
  for (std::int64_t c = 0; c < channels; ++c) means[0][c] = moments[c].mean;
  std::optional<ChannelMap<T>> forward_map;
  Gate<T> gate;
  if (relu) {
    gate = forward_map.emplace(channels).as_gate(ceiling);
    set_normalization<T>(*forward_map, call.inputs[2],
                         call.inputs[NormalizationBackwardInput::kBias],
                         {moments, moments + channels}, eps);
  }
  columns.run([&](const RowBlock<T>& block) {
    const std::int64_t offset = block.begin * channels;
    const auto add = relu ? add_block<Second::kGated, T> : add_block<Second::kArray, T>;
    add(x + offset, g + offset, means[0], gate, block.end - block.begin, channels, block.sums);
  });

  const ChannelMap<T> map(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double inverse = moments[c].inverse_deviation(eps);
    const double remainder = moments[c].remainder;
    const double bias_gradient = columns.first(c);
    const double weight_gradient =
        rows == 0 ? 0 : (columns.second(c) - remainder * bias_gradient) * inverse;
    if (wanted.parameters) {
      call.outputs[1].data<T>()[c] = static_cast<T>(weight_gradient);
      call.outputs[2].data<T>()[c] = static_cast<T>(bias_gradient);
    }
    const double weight = element_or<T>(call.inputs[2], c, 1);
    const double share = weight / static_cast<double>(rows);
    map.set(c, training
                   ? Coefficients::differentiating(moments[c], eps, weight, share * bias_gradient,
                                                   share * weight_gradient)
                   : Coefficients{.scale = weight * inverse});
  }
  if (!wanted.input) return;
  const Buffer& result = call.outputs[0];
  if (relu) {
    map.template apply<Second::kGated>(x, g, result, result.numel(), {}, gate);
  } else if (training) {
    map.template apply<Second::kArray>(x, g, result, result.numel());
  } else {
    map.template apply<Second::kNothing>(g, {}, result, result.numel());
  }
}

void run_batch_norm(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { forward<T>(call); });
}

void run_batch_norm_backward(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { backward<T>(call); });
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_batch_norm);
HWY_EXPORT(run_batch_norm_backward);

void cpu::batch_norm_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_batch_norm)(call); }

void cpu::batch_norm_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_batch_norm_backward)(call);
}

}  // namespace plait
#endif
