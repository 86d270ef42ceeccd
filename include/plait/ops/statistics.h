#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "plait/tensor.h"

/// Order statistics, counts and distances. An order statistic of an empty axis throws.
namespace plait {

/// `q` is a number or a tensor of numbers in [0, 1], whose axes come first in the result. Between
/// two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint". NaN propagates,
/// and integers give float32.
Tensor quantile(const Tensor& x, const Operand& q, const Axes& axis = {}, bool keepdims = false,
                std::string_view method = "linear");
/// The quantile at 0.5: of an even number of elements, the mean of the middle two.
Tensor median(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// These leave NaN out. Where nothing else remains, the sum is 0 and the others are NaN.
Tensor nanquantile(const Tensor& x, const Operand& q, const Axes& axis = {}, bool keepdims = false,
                   std::string_view method = "linear");
Tensor nansum(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
Tensor nanmean(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// These return elements of `x`, and their positions along the axis.
/// The middle element, or the lower of the middle two. NaN wins, unless it `skips_nan`.
std::pair<Tensor, Tensor> lower_median(const Tensor& x, std::int64_t axis = -1,
                                       bool keepdims = false, bool skips_nan = false);
/// The `k`th smallest, counted from 1.
std::pair<Tensor, Tensor> kthvalue(const Tensor& x, std::int64_t k, std::int64_t axis = -1,
                                   bool keepdims = false);
/// The smallest of the most frequent values, at its last position.
std::pair<Tensor, Tensor> mode(const Tensor& x, std::int64_t axis = -1, bool keepdims = false);
/// The extreme so far, at its last position so far. NaN wins.
std::pair<Tensor, Tensor> cummax(const Tensor& x, std::int64_t axis);
std::pair<Tensor, Tensor> cummin(const Tensor& x, std::int64_t axis);

/// `log(cumulative_sum(exp(x)))`, with no overflow on the way.
Tensor logcumsumexp(const Tensor& x, std::int64_t axis);

/// How often each integer from 0 up occurs in a vector, or the sum of its `weights`. Without a
/// `length`, the call waits for `x`, and the result has at least `minlength` counts.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, std::int64_t minlength = 0,
                std::optional<Dim> length = {});
/// The counts in equal bins from `min` to `max`, in the dtype of `x`. Other elements are left out.
/// If the bounds are equal, the extremes of `x` replace them.
Tensor histc(const Tensor& x, std::int64_t bins = 100, double min = 0, double max = 0);

/// Each row of `x` is a variable, and each column an observation.
Tensor cov(const Tensor& x, double correction = 1);
Tensor corrcoef(const Tensor& x);

/// The `p`-norm of the difference of each row of `x1` and each row of `x2`. Batches broadcast.
/// Unless `p` is 2, all the differences are in memory at once.
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2);

}  // namespace plait
