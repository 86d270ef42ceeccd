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

#include "backend/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::RowPair;

constexpr std::int64_t kCostOfElement = 2;

/// Normalises a row as `(x - mean) * scale + shift`.
template <class T>
struct RowMap {
  RowMap(const Moments<T>& moments, double eps)
      : mean(moments.mean),
        scale(static_cast<T>(moments.inverse_deviation(eps))),
        shift(-moments.remainder * scale) {}

  /// Lanes past the end are finite wherever the others are.
  template <class At>
  HWY_INLINE Vector<T> load(At at, const T* x) const {
    return hn::MulAdd(hn::Sub(at.load(x, mean), splat(mean)), splat(scale), splat(shift));
  }

  T mean;
  T scale;
  T shift;
};

template <class T>
HWY_INLINE Moments<T> measure_row(const T* x, std::int64_t width) {
  const double sum = sum_terms<T>(width, [&](auto at) HWY_ATTR { return at.load(x); });
  const auto origin = static_cast<T>(sum / static_cast<double>(width));
  const SumPair sums = sum_pair<T>(width, [&](auto at, auto& first, auto& second) HWY_ATTR {
    const auto shifted = hn::Sub(at.load(x, origin), splat(origin));
    first = hn::Add(first, shifted);
    second = hn::MulAdd(shifted, shifted, second);
  });
  return Moments<T>::from_sums(origin, sums.first, sums.second, width);
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void forward_row(const T* x, const T* weight, const T* bias,
                                          std::int64_t width, double eps, T* y,
                                          Moments<T>& moments) {
  moments = measure_row(x, width);
  const RowMap<T> normalized(moments, eps);
  for_each_vector<T>(0, width, [&](auto at) HWY_ATTR {
    at.store(hn::MulAdd(normalized.load(at, x), at.load(weight), at.load(bias)), y);
  });
}

/// Adds the row's terms of the weight's and the bias's gradients to `sums`. `addend` and `result`
/// may be null.
template <class T>
HWY_NOINLINE HWY_FLATTEN void backward_row(const T* g, const T* x, const T* weight,
                                           std::int64_t width, RowMap<T> normalized,
                                           RowPair<T> sums, const T* addend, T* result) {
  const SumPair totals = sum_pair<T>(width, [&](auto at, auto& first, auto& second) HWY_ATTR {
    const auto gradient = at.load(g);
    const auto product = hn::Mul(gradient, normalized.load(at, x));
    first = hn::MulAdd(gradient, at.load(weight), first);
    second = hn::MulAdd(product, at.load(weight), second);
    const Whole<T> padded = {at.offset};
    padded.store(hn::Add(padded.load(sums.first), product), sums.first);
    padded.store(hn::Add(padded.load(sums.second), gradient), sums.second);
  });
  if (result == nullptr) return;
  const auto offset = splat(static_cast<T>(totals.first / static_cast<double>(width)));
  const auto slope = splat(static_cast<T>(totals.second / static_cast<double>(width)));
  for_each_vector<T>(0, width, [&](auto at) HWY_ATTR {
    const auto centred = hn::MulSub(at.load(g), at.load(weight), offset);
    const auto gradient =
        hn::Mul(hn::NegMulAdd(normalized.load(at, x), slope, centred), splat(normalized.scale));
    at.store(addend != nullptr ? hn::Add(gradient, at.load(addend)) : gradient, result);
  });
}

template <class T>
void forward(const KernelCall& call) {
  const auto& attrs = call.attrs<LayerNormAttrs>();
  const std::int64_t width = attrs.normalized_shape.numel().value();
  const cpu::ScratchRows<T> spare(2, width);
  const T* x = call.inputs[0].data<T>();
  const T* weight = cpu::values_or<T>(call.inputs[1], 1, spare[0], width);
  const T* bias = cpu::values_or<T>(call.inputs[2], 0, spare[1], width);
  T* y = call.outputs[0].data<T>();
  auto* moments = call.outputs[1].data<Moments<T>>();
  cpu::parallel_for(call.outputs[1].numel() / kMomentCount, cpu::grain_for(kCostOfElement * width),
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t row = begin; row < end; ++row) {
                        forward_row(x + row * width, weight, bias, width, attrs.eps,
                                    y + row * width, moments[row]);
                      }
                    });
}

template <class T>
void backward(const KernelCall& call) {
  const auto& attrs = call.attrs<LayerNormBackwardAttrs>();
  const std::int64_t width = attrs.normalized_shape.numel().value();
  const cpu::ScratchRows<T> spare(1, width);
  const T* g = call.inputs[0].data<T>();
  const T* x = call.inputs[1].data<T>();
  const T* weight = cpu::values_or<T>(call.inputs[2], 1, spare[0], width);
  const auto* moments = call.inputs[3].data<Moments<T>>();
  const T* addend = call.inputs[NormalizationBackwardInput::kAddend].data<T>();
  T* result = call.outputs[0].data<T>();
  const cpu::ColumnSums<T> columns(call.inputs[3].numel() / kMomentCount, width, kCostOfElement);
  columns.run([&](const cpu::RowBlock<T>& block) {
    for (std::int64_t row = block.begin; row < block.end; ++row) {
      backward_row(g + row * width, x + row * width, weight, width,
                   RowMap<T>(moments[row], attrs.eps), block.sums,
                   addend != nullptr ? addend + row * width : nullptr,
                   attrs.wanted.input ? result + row * width : nullptr);
    }
  });
  if (!attrs.wanted.parameters) return;
  for (std::int64_t column = 0; column < width; ++column) {
    call.outputs[1].data<T>()[column] = static_cast<T>(columns.first(column));
    call.outputs[2].data<T>()[column] = static_cast<T>(columns.second(column));
  }
}

void run_layer_norm(const KernelCall& call) {
  visit_float(call.inputs[0].dtype, [&]<class T>() { forward<T>(call); });
}

void run_layer_norm_backward(const KernelCall& call) {
  visit_float(call.inputs[0].dtype, [&]<class T>() { backward<T>(call); });
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_layer_norm);
HWY_EXPORT(run_layer_norm_backward);

void cpu::layer_norm_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_layer_norm)(call); }

void cpu::layer_norm_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_layer_norm_backward)(call);
}

}  // namespace plait
#endif
