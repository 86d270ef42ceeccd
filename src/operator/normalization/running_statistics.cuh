#pragma once

#include "operator/normalization/normalization.cuh"
#include "operator/normalization/running_rule.cuh"

namespace plait::cuda {

/// For one block, since one channel that is not finite holds back all of them.
template <class Real, class Mean, class Variance>
__global__ void update_running_statistics(Gate gate, i64 channels, const Moments<Real>* moments,
                                          RunningRule rule, Mean* mean, Variance* variance) {
  if (is_shut(gate)) return;
  const auto mean_at = [&](i64 c) {
    return static_cast<double>(moments[c].mean) + moments[c].remainder;
  };
  const auto variance_at = [&](i64 c) { return moments[c].variance * rule.unbiasing; };
  __shared__ bool is_finite;
  if (threadIdx.x == 0) is_finite = true;
  __syncthreads();
  for (i64 c = threadIdx.x; c < channels; c += blockDim.x) {
    if (!isfinite(static_cast<Real>(mean_at(c))) || !isfinite(static_cast<Real>(variance_at(c))))
      is_finite = false;
  }
  __syncthreads();
  if (!is_finite) return;

  const auto follow = [&]<class T>(T* running, i64 c, double batch, int stream) {
    Real value = rule.moved(convert<Real>(running[c]), batch);
    if constexpr (!kIsReal<T>)
      value = rule.narrowed<kIsSame<T, Float16>>(value, moments[c].variance, c, stream);
    running[c] = convert<T>(value);
  };
  for (i64 c = threadIdx.x; c < channels; c += blockDim.x) {
    follow(mean, c, mean_at(c), 0);
    follow(variance, c, variance_at(c), 1);
  }
  __syncthreads();
  if (threadIdx.x == 0 && rule.batches != nullptr) ++*rule.batches;
}

}  // namespace plait::cuda
