#include "operator/normalization/running_statistics.h"

#include <cmath>

#include "core/element.h"
#include "core/fail.h"
#include "operator/normalization/moments.h"
#include "operator/normalization/normalization.h"
#include "plait/autograd.h"
#include "plait/extension/invoke.h"

namespace plait {
namespace {

enum Input : std::uint8_t { kMoments, kMean, kVariance, kBatches };

void infer_update(Inference& call) {
  if (const auto momentum = call.attrs<RunningStatisticsAttrs>().momentum) {
    check_momentum(*momentum);
  } else if (!call.has_input(kBatches)) {
    fail(ErrorKind::kValue, "with no momentum, the batches must be counted");
  }
  const Shape channels = {call.shape(kMoments)[0]};
  call.require_layout(kMoments);
  for (const int index : {kMean, kVariance}) {
    if (call.shape(index) != channels) {
      fail(ErrorKind::kValue, "the running statistics must have the shape {}, not {}", channels,
           call.shape(index));
    }
    if (compute_dtype(call.dtype(index)) != call.dtype(kMoments)) {
      fail(ErrorKind::kType,
           "{} running statistics cannot follow a {} batch; convert one with astype",
           call.dtype(index), call.dtype(kMoments));
    }
    call.require_layout(index);
    call.mutate(index);
  }
  if (!call.has_input(kBatches)) return;
  if (call.dtype(kBatches) != int64 || !call.shape(kBatches).numel().matches(1)) {
    fail(ErrorKind::kValue, "the count of batches must be one int64, not {} {}",
         call.dtype(kBatches), call.shape(kBatches));
  }
  call.mutate(kBatches);
}

template <class Real>
void follow(const RunningRule& rule, const Moments<Real>* moments, const Buffer& running,
            int stream, const auto& batch_at) {
  const auto follow_as = [&]<class T>(T* elements) {
    for (std::int64_t c = 0; c < running.numel(); ++c) {
      Real value = rule.moved(convert<Real>(elements[c]), batch_at(c));
      if constexpr (std::is_class_v<T>) {
        value = rule.narrowed<std::is_same_v<T, Float16>>(
            static_cast<float>(value), static_cast<float>(moments[c].variance), c, stream);
      }
      elements[c] = convert<T>(value);
    }
  };
  if (running.dtype == float16) return follow_as(running.data<Float16>());
  if (running.dtype == bfloat16) return follow_as(running.data<BFloat16>());
  follow_as(running.data<Real>());
}

template <class Real>
void update(const KernelCall& call, const RunningRule& rule) {
  const auto* moments = call.inputs[kMoments].data<Moments<Real>>();
  const auto mean_at = [&](std::int64_t c) {
    return static_cast<double>(moments[c].mean) + moments[c].remainder;
  };
  const auto variance_at = [&](std::int64_t c) { return moments[c].variance * rule.unbiasing; };
  const auto fits = [](double value) { return std::isfinite(static_cast<Real>(value)); };
  for (std::int64_t c = 0; c < call.inputs[kMoments].size(0); ++c) {
    if (!fits(mean_at(c)) || !fits(variance_at(c))) return;
  }
  follow(rule, moments, call.inputs[kMean], 0, mean_at);
  follow(rule, moments, call.inputs[kVariance], 1, variance_at);
  if (rule.batches != nullptr) ++*rule.batches;
}

void update_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<RunningStatisticsAttrs>();
  if (attrs.is_empty()) return;
  const RunningRule rule = attrs.rule(call.inputs[kBatches].data<std::int64_t>());
  visit_float(call.inputs[kMoments].dtype, [&]<class Real>() { update<Real>(call, rule); });
}

// It is apart from `batch_norm` so that recomputing that never repeats the write.
const Operator kUpdate({
    .name = "batch_norm_update",
    .infer = infer_update,
    .cpu = {.run = update_kernel},
    .skips_on_failure = true,
});

}  // namespace

void update_running_statistics(const Tensor& moments, const RunningStatistics& running,
                               const RunningStatisticsAttrs& attrs) {
  const NoGrad no_grad;
  invoke(kUpdate, {moments, running.mean, running.variance, running.batches}, attrs);
}

}  // namespace plait
