// A row is read several times while it is in the cache, so forward and backward each stream
// through memory once.

#include <algorithm>

#include "backend/cpu/columns.h"
#include "core/element.h"
#include "operator/normalization/layer_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/normalization/layer_norm_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "operator/normalization/row_moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::RowPair;

constexpr std::int64_t kCostOfElement = 2;

template <class T>
HWY_INLINE Moments<T> measure_about_zero(Values<T> x, std::int64_t width) {
  const double squares = sum_terms<T>(width, [&](auto at) HWY_ATTR {
    const auto value = at.load(x);
    return hn::Mul(value, value);
  });
  return {
      .mean = 0, .remainder = 0, .variance = static_cast<T>(squares / static_cast<double>(width))};
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void forward_row(Values<T> x, const T* weight, const T* bias,
                                          std::int64_t width, const LayerNormAttrs& attrs,
                                          Values<T> y, Moments<T>& moments) {
  moments = attrs.is_centred ? measure_row(x, width) : measure_about_zero(x, width);
  const RowMap<T> normalized(moments, attrs.eps);
  for_each_vector<T>(0, width, [&](auto at) HWY_ATTR {
    at.store(hn::MulAdd(normalized.load(at, x), at.load(weight), at.load(bias)), y);
  });
}

/// Adds the row's terms of the weight's and the bias's gradients to `sums`. `addend` and `result`
/// may be absent.
template <class T>
HWY_NOINLINE HWY_FLATTEN void backward_row(Values<T> g, Values<T> x, const T* weight,
                                           std::int64_t width, RowMap<T> normalized,
                                           RowPair<T> sums, bool is_centred, Values<T> addend,
                                           Values<T> result) {
  const SumPair totals = sum_pair<T>(width, [&](auto at, auto& first, auto& second) HWY_ATTR {
    const auto gradient = at.load(g);
    const auto product = hn::Mul(gradient, normalized.load(at, x));
    first = hn::MulAdd(gradient, at.load(weight), first);
    second = hn::MulAdd(product, at.load(weight), second);
    const Whole<T> padded = {at.offset};
    padded.store(hn::Add(padded.load(sums.first), product), sums.first);
    padded.store(hn::Add(padded.load(sums.second), gradient), sums.second);
  });
  if (!result.present()) return;
  const auto offset =
      splat(static_cast<T>(is_centred ? totals.first / static_cast<double>(width) : 0));
  const auto slope = splat(static_cast<T>(totals.second / static_cast<double>(width)));
  for_each_vector<T>(0, width, [&](auto at) HWY_ATTR {
    const auto centred = hn::MulSub(at.load(g), at.load(weight), offset);
    const auto gradient =
        hn::Mul(hn::NegMulAdd(normalized.load(at, x), slope, centred), splat(normalized.scale));
    at.store(addend.present() ? hn::Add(gradient, at.load(addend)) : gradient, result);
  });
}

template <class T>
void forward(const KernelCall& call) {
  const auto& attrs = call.attrs<LayerNormAttrs>();
  const std::int64_t width = attrs.normalized_shape.numel().value();
  const cpu::ScratchRows<T> spare(2, width);
  const Values<T> x = call.inputs[0];
  const T* weight = cpu::values_or<T>(call.inputs[1], 1, spare[0], width);
  const T* bias = cpu::values_or<T>(call.inputs[2], 0, spare[1], width);
  const Values<T> y = call.outputs[0];
  auto* moments = call.outputs[1].data<Moments<T>>();
  cpu::parallel_for(call.outputs[1].numel() / kMomentCount, cpu::grain_for(kCostOfElement * width),
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t row = begin; row < end; ++row) {
                        forward_row(x + row * width, weight, bias, width, attrs, y + row * width,
                                    moments[row]);
                      }
                    });
}

template <class T>
void backward(const KernelCall& call) {
  const auto& attrs = call.attrs<LayerNormBackwardAttrs>();
  const std::int64_t width = attrs.normalized_shape.numel().value();
  const cpu::ScratchRows<T> spare(1, width);
  const Values<T> g = call.inputs[0];
  const Values<T> x = call.inputs[1];
  const T* weight = cpu::values_or<T>(call.inputs[2], 1, spare[0], width);
  const auto* moments = call.inputs[3].data<Moments<T>>();
  const Values<T> addend = call.inputs[NormalizationBackwardInput::kAddend];
  const Values<T> result = call.outputs[0];
  const cpu::ColumnSums<T> columns(call.inputs[3].numel() / kMomentCount, width, kCostOfElement);
  columns.run([&](const cpu::RowBlock<T>& block) {
    for (std::int64_t row = block.begin; row < block.end; ++row) {
      backward_row(g + row * width, x + row * width, weight, width,
                   RowMap<T>(moments[row], attrs.eps), block.sums, attrs.is_centred,
                   addend + row * width, attrs.wanted.input ? result + row * width : Values<T>());
    }
  });
  if (!attrs.wanted.parameters) return;
  for (std::int64_t column = 0; column < width; ++column) {
    call.outputs[1].data<T>()[column] = static_cast<T>(columns.first(column));
    call.outputs[2].data<T>()[column] = static_cast<T>(columns.second(column));
  }
}

void run_layer_norm(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { forward<T>(call); });
}

void run_layer_norm_backward(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { backward<T>(call); });
}

std::int64_t measure_layer_norm(const KernelCall& call, bool is_forward) {
  const Shape& shape = is_forward ? call.attrs<LayerNormAttrs>().normalized_shape
                                  : call.attrs<LayerNormBackwardAttrs>().normalized_shape;
  const std::int64_t width = shape.numel().value();
  std::int64_t bytes = 0;
  visit_computed(call.inputs[0].dtype, [&]<class T>() {
    bytes = cpu::Scratch::footprint(cpu::ScratchRows<T>::bytes_for(is_forward ? 2 : 1, width));
    if (is_forward) return;
    bytes +=
        cpu::ColumnSums<T>::workspace(call.inputs[3].numel() / kMomentCount, width, kCostOfElement);
  });
  return bytes;
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_layer_norm);
HWY_EXPORT(run_layer_norm_backward);
HWY_EXPORT(measure_layer_norm);

void cpu::layer_norm_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_layer_norm)(call); }

void cpu::layer_norm_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_layer_norm_backward)(call);
}

std::int64_t cpu::layer_norm_workspace(const KernelCall& call, Device /*device*/) {
  return HWY_DYNAMIC_DISPATCH(measure_layer_norm)(call, true);
}

std::int64_t cpu::layer_norm_backward_workspace(const KernelCall& call, Device /*device*/) {
  return HWY_DYNAMIC_DISPATCH(measure_layer_norm)(call, false);
}

}  // namespace plait
#endif
