#pragma once

#include "core/stochastic_rounding.cuh"

namespace plait {

/// How a running statistic follows a batch's. The host and CUDA kernels both compile this.
struct RunningRule {
  /// `Real` is the type of the arithmetic, and `batches` may be null unless `averages`.
  template <class Real>
  [[nodiscard]] Real moved(Real running, double batch) const {
    if (averages)
      return running + (static_cast<Real>(batch) - running) / static_cast<Real>(*batches + 1);
    return static_cast<Real>((1 - momentum) * running + momentum * batch);
  }

  /// For a 16-bit statistic. It saturates, because a variance easily exceeds float16's range, and
  /// an infinity would never decay. `stream` tells the mean from the variance. With no count, the
  /// key comes from `value` and the batch's variance: a mean of 16-bit inputs repeats too often.
  template <bool kIsFloat16>
  [[nodiscard]] float narrowed(float value, float batch_variance, long channel, int stream) const {
    using stochastic::bits_of;
    constexpr float kLargest = kIsFloat16 ? 0x1.ffcp15F : 0x1.fep127F;
    const float held = value > kLargest ? kLargest : value < -kLargest ? -kLargest : value;
    const unsigned long step =
        batches != nullptr ? *batches
                           : bits_of(value) + stochastic::scrambled(bits_of(batch_variance));
    return stochastic::rounded<kIsFloat16>(
        held, stochastic::noise_at(stochastic::key_of(step, stream), channel));
  }

  double momentum;
  double unbiasing;
  bool averages;
  long* batches;
};

}  // namespace plait
