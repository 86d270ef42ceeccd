#pragma once

#include <optional>

#include "operator/normalization/running_rule.cuh"
#include "plait/tensor.h"

/// The writes to a norm's running statistics. A batch whose statistics have failed, or are not all
/// finite, changes nothing: one overflow would otherwise stay in them for good.
namespace plait {

struct RunningStatistics {
  /// `(C)`, in the dtype of the batch's statistics or, if that is float32, 16-bit.
  Tensor mean;
  Tensor variance;
  /// An optional int64 scalar, which counts the batches that were taken in. It keys the stochastic
  /// rounding of 16-bit statistics. Without it the batch's own statistics do.
  Tensor batches = {};
};

struct RunningStatisticsAttrs {
  /// With none, all batches count equally, which needs their count.
  std::optional<double> momentum;
  /// The number of values that each channel had in the batch, with which the variance is made
  /// unbiased. It is not 1, and 0 changes nothing. With none, the variance is taken as it is.
  std::optional<Dim> count;

  /// For a kernel, with the address of `RunningStatistics::batches`.
  [[nodiscard]] RunningRule rule(std::int64_t* batches) const {
    const auto values = static_cast<double>(count.value_or(0).value());
    return {.momentum = momentum.value_or(0),
            .unbiasing = count ? values / (values - 1) : 1,
            .averages = !momentum,
            .batches = batches};
  }
  [[nodiscard]] bool is_empty() const { return count && count->value() == 0; }

  bool operator==(const RunningStatisticsAttrs&) const = default;
};

/// Each statistic becomes `(1 - momentum) * old + momentum * new`. `moments` is `(C, 3)`, as in
/// moments.h.
void update_running_statistics(const Tensor& moments, const RunningStatistics& running,
                               const RunningStatisticsAttrs& attrs);

}  // namespace plait
