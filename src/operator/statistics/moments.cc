// Statistics that are sums: counts, covariances and distances.

#include <cmath>

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/widened_float.h"
#include "operator/indexing/checked.h"
#include "operator/indexing/counting.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/linalg.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "plait/ops/statistics.h"
#include "tensor/autocast.h"

namespace plait {
namespace {

/// Each variable less its mean, as the rows of a float64 matrix.
Tensor deviations(const Tensor& x) {
  if (x.ndim() != 1 && x.ndim() != 2) {
    fail(ErrorKind::kValue, "needs a vector or a matrix; received {}", describe(x));
  }
  const Tensor rows = (x.ndim() == 1 ? expand_dims(x) : x).astype(float64);
  return rows - mean(rows, 1, true);
}

/// A single variable gives a number, and not a matrix.
Tensor as_result_for(const Tensor& x, const Tensor& matrix) {
  return (matrix.shape(0).matches(1) ? matrix.reshape({}) : matrix)
      .astype(floating_dtype(x.dtype()));
}

using X = const expr::Expr&;

/// From the squared lengths of two points, and their dot product.
const Elementwise kDistance("distance", kInnerFloating, [](X product, X first, X second) {
  constexpr double kRounding = 0x1p-50;
  const expr::Expr square = first + second - 2 * product;
  const expr::Expr coincide =
      select(square - square == 0, square <= kRounding * (first + second), 0);
  return select(coincide, 0, sqrt(select(coincide, 1, square)));
});

/// A value outside the bounds gets the bin after the last.
const Elementwise kBin("bin", kInnerFloating, [](X x, X low, X high, X bins) {
  const expr::Expr place = minimum((x - low) * bins / (high - low), bins - 1);
  return select(x >= low, select(x <= high, place, bins), bins);
});

/// By one matmul. Its terms cancel for points that lie close, which float64 has the digits for.
Tensor euclidean_distances(const Tensor& x1, const Tensor& x2) {
  const Tensor a = x1.astype(float64);
  const Tensor b = x2.astype(float64);
  return kDistance(matmul(a, b.mT()), sum(square(a), -1, true), sum(square(b), -1, true).mT());
}

}  // namespace

Tensor nansum(const Tensor& x, const Axes& axis, bool keepdims) {
  PLAIT_COMPOSITE_IN(kPlait, nansum, "nansum(x, axis=None, *, keepdims=False)",
                     "The sum of the elements that are not NaN.");
  return naming_errors("nansum", [&] { return sum(where(isnan(x), 0, x), axis, keepdims); });
}

Tensor nanmean(const Tensor& x, const Axes& axis, bool keepdims) {
  PLAIT_FUNCTION_IN(kPlait, nanmean, "nanmean(x, axis=None, *, keepdims=False)",
                    "The mean of the elements that are not NaN.", x, axis, keepdims);
  return naming_errors("nanmean", [&] {
    const Tensor total = nansum(widened(x), axis, keepdims);
    return (total / sum(~isnan(x), axis, keepdims)).astype(floating_dtype(x.dtype()));
  });
}

Tensor bincount(const Tensor& x, const Tensor& weights, std::int64_t minlength,
                std::optional<Dim> length) {
  PLAIT_FUNCTION_IN(
      kPlait, bincount, "bincount(x, weights=None, minlength=0, *, length=None)",
      "How often each integer from 0 up occurs in a vector, or the sum of its `weights`. Without "
      "a `length`, it waits for x, and so cannot be used in `compile` or a graph.",
      x, weights, minlength, length);
  return naming_errors("bincount", [&] {
    if (!is_integer(x.dtype())) fail(ErrorKind::kType, "needs integers; received {}", describe(x));
    if (x.ndim() != 1 || (weights.defined() && weights.shape() != x.shape())) {
      fail(ErrorKind::kValue, "needs a vector, and weights of the same shape; received {}{}",
           describe(x), weights.defined() ? ", " + describe(weights) : "");
    }
    if (minlength < 0) fail(ErrorKind::kValue, "minlength, {}, is negative", minlength);
    const auto needed = [&] {
      return x.size().matches(0) ? 0 : Dim(max(x).item<std::int64_t>()) + 1;
    };
    const Dim count = length ? *length : std::max<Dim>(needed(), minlength);
    constexpr std::string_view kNegative = "an element is negative";
    if (!length && !x.size().matches(0) && min(x).item<std::int64_t>() < 0)
      fail(ErrorKind::kValue, "{}", kNegative);
    const Tensor places = length ? checked(x, x >= 0, fmt::format("bincount: {}", kNegative)) : x;
    if (!weights.defined()) return binned_sums(places, 1, count);
    const DType dtype = is_floating(weights.dtype()) ? weights.dtype() : float64;
    return binned_sums(places, weights, count, dtype);
  });
}

Tensor histc(const Tensor& x, std::int64_t bins, double min, double max) {
  PLAIT_FUNCTION_IN(kPlait, histc, "histc(x, bins=100, min=0.0, max=0.0)",
                    "The counts in equal bins from `min` to `max`, in the dtype of x. If the two "
                    "are equal, the extremes of x replace them.",
                    x, bins, min, max);
  return naming_errors("histc", [&] {
    if (bins < 1 || !std::isfinite(max - min) || min > max) {
      fail(ErrorKind::kValue, "needs a bin, and finite bounds in order; received {} from {} to {}",
           bins, min, max);
    }
    const Tensor values = flatten(is_floating(x.dtype()) ? widened(x.detach()) : x.astype(float64));
    const bool is_given = min < max || values.size().matches(0);
    Tensor low = is_given ? full({}, min, {values.dtype(), x.device()}) : values.min();
    Tensor high = is_given ? full_like(low, max) : values.max();
    const Tensor is_point = low == high;
    low = checked(low - is_point, isfinite(high - low), "histc: the range of x is not finite");
    high = high + is_point;
    const Tensor places = kBin(values, low, high, bins).astype(int64);
    const Tensor counts = binned_sums(places, 1, bins + 1);
    return slice(counts, 0, {.stop = bins}).astype(x.dtype());
  });
}

Tensor cov(const Tensor& x, double correction) {
  PLAIT_FUNCTION_IN(
      kPlait, cov, "cov(x, *, correction=1.0)",
      "The covariances of the rows of x. The divisor is their length less `correction`.", x,
      correction);
  return naming_errors("cov", [&] {
    const Tensor rows = deviations(x);
    const Tensor count = sym::length_of(rows.shape(1), x.device()).astype(float64);
    return as_result_for(x, matmul(rows, rows.mT()) / clip(count - correction, 0, {}));
  });
}

Tensor corrcoef(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, corrcoef, "corrcoef(x)", "Pearson's correlations of the rows of x.", x);
  return naming_errors("corrcoef", [&] {
    const Tensor rows = deviations(x);
    const Tensor directions = rows / sqrt(sum(square(rows), 1, true));
    return as_result_for(x, clip(matmul(directions, directions.mT()), -1, 1));
  });
}

Tensor cdist(const Tensor& x1, const Tensor& x2, double p) {
  PLAIT_FUNCTION_IN(kPlait, cdist, "cdist(x1, x2, p=2.0)",
                    "The `p`-norm of the difference of each row of x1 and each row of x2. Batches "
                    "broadcast. Unless p is 2, all the differences are in memory at once.",
                    x1, x2, p);
  return naming_errors("cdist", [&] {
    if (x1.ndim() < 2 || x2.ndim() < 2 || !x1.shape(-1).matches(x2.shape(-1))) {
      fail(ErrorKind::kValue, "needs matrices with rows of one length; received {}, {}",
           describe(x1), describe(x2));
    }
    if (!(p >= 0)) fail(ErrorKind::kValue, "p must not be negative; received {}", p);
    const DType dtype = floating_dtype(promote_types(x1.dtype(), x2.dtype()));
    // A float64 result has no digits to spare, so a few rows are subtracted one by one.
    constexpr std::int64_t kFewRows = 25;
    const bool is_exact = dtype == float64 && x1.shape(-2).value_or(0) <= kFewRows &&
                          x2.shape(-2).value_or(0) <= kFewRows;
    const Tensor distances =
        p == 2 && !is_exact
            ? euclidean_distances(x1, x2)
            : linalg::vector_norm(expand_dims(widened(x1), -2) - expand_dims(widened(x2), -3), -1,
                                  false, p);
    return distances.astype(autocast(dtype, Autocast::kFloat32));
  });
}

}  // namespace plait
