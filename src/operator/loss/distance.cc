#include "plait/nn/functional/distance.h"

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/widened_float.h"
#include "operator/loss/loss_reduction.h"
#include "operator/normalization/normalization.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/loss.h"
#include "plait/nn/functional/sample_norm.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {
namespace {

using expr::Expr;
using X = const Expr&;

const Elementwise kHuber("huber_term", Typing::kFloating, [](X x, X target, X delta, X scale) {
  const Expr slope = maximum(minimum(x - target, delta), -delta);
  return scale * slope * (x - target - 0.5 * slope);
});

constexpr double kLowestLog = -100;
Expr log_if_positive(X x) { return maximum(log(x), kLowestLog); }
Expr log_if_negative(X x) { return maximum(log1p(-x), kLowestLog); }

// The floor under the divisor lets a certain and wrong prediction recover.
const Elementwise kProbabilityTerm(
    "binary_cross_entropy_term", Typing::kFloating,
    [](X x, X target) { return (target - 1) * log_if_negative(x) - target * log_if_positive(x); },
    [](X x, X target, X, X g) { return g * (x - target) / maximum(x * (1 - x), 1e-12); },
    [](X x, X, X, X g) { return g * (log_if_negative(x) - log_if_positive(x)); });

const Elementwise kDivergence("kl_div_term", Typing::kFloating, [](X x, X target) {
  return target * select(target == 0, 0, log(select(target == 0, 1, target)) - x);
});

const Elementwise kLogDivergence("kl_div_log_term", Typing::kFloating, [](X x, X target) {
  return exp(target) * select(exp(target) == 0, 0, target - x);
});

template <class... Settings>
Tensor compare(const Elementwise& term, const Tensor& input, const Tensor& target,
               Settings... settings) {
  if (input.shape() != target.shape()) {
    fail(ErrorKind::kValue, "neither input nor target is broadcast; received {}, {}",
         describe(input), describe(target));
  }
  return term(widened_float(input), target, settings...);
}

/// Reduces what `losses()` returns, and names `caller` in its errors.
template <class Losses>
Tensor reduced(std::string_view caller, std::string_view reduction, const Losses& losses) {
  const LossReduction parsed = parse_loss_reduction(caller, reduction);
  return reduce_losses(naming_errors(caller, losses), parsed);
}

/// Broadcasting `(N)` against `(N, 1)` would compare every sample with every other.
void check_equal_ndim(const Tensor& a, const Tensor& b, const Tensor& c) {
  if (a.ndim() != b.ndim() || a.ndim() != c.ndim()) {
    fail(ErrorKind::kValue, "all three must have the same number of axes; received {}, {}, {}",
         describe(a), describe(b), describe(c));
  }
}

Tensor hinge(const Tensor& x) { return clip(x, 0, {}); }

}  // namespace

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, std::int64_t dim, double eps) {
  PLAIT_FUNCTION_IN(
      kFunctional, cosine_similarity, "cosine_similarity(x1, x2, dim=1, eps=1e-8)",
      "The cosine of the angle between vectors along `dim`. A length counts as at least `eps`.", x1,
      x2, dim, eps);
  return naming_errors("cosine_similarity", [&] {
    const Shape shape = broadcast_shapes(x1.shape(), x2.shape());
    const int axis = resolve_axis(dim, shape.ndim());
    // Only `axis` is broadcast first, so that all pairs of two sets cost one product.
    const auto direction = [&](const Tensor& x) {
      Shape line(shape.ndim() - axis, 1);
      line[0] = shape[axis];
      return normalize(broadcast_to(widened_float(x), broadcast_shapes(x.shape(), line)), 2,
                       axis - shape.ndim(), eps);
    };
    const Tensor first = direction(x1);
    return sum(first * direction(x2), axis).astype(promote_types(x1.dtype(), x2.dtype()));
  });
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
  PLAIT_FUNCTION_IN(kFunctional, pairwise_distance,
                    "pairwise_distance(x1, x2, p=2.0, eps=1e-6, keepdim=False)",
                    "The `p`-norm of x1 - x2 + eps along the last axis.", x1, x2, p, eps, keepdim);
  return naming_errors("pairwise_distance", [&] {
    check_eps(eps);
    return linalg::vector_norm(widened_float(x1) - x2 + eps, -1, keepdim, p)
        .astype(promote_types(x1.dtype(), x2.dtype()));
  });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, std::string_view reduction,
                  double delta) {
  PLAIT_FUNCTION_IN(kFunctional, huber_loss,
                    "huber_loss(input, target, reduction='mean', delta=1.0)",
                    "Half the squared difference within `delta` of 0, and its tangents beyond.",
                    input, target, reduction, delta);
  return reduced("huber_loss", reduction, [&] {
    if (!(delta > 0)) fail(ErrorKind::kValue, "delta must be positive, but is {}", delta);
    return compare(kHuber, input, target, delta, 1.0);
  });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction,
                      double beta) {
  PLAIT_FUNCTION_IN(
      kFunctional, smooth_l1_loss, "smooth_l1_loss(input, target, reduction='mean', beta=1.0)",
      "`huber_loss` over `beta`, which is its `delta`. With a `beta` of 0 it is `l1_loss`.", input,
      target, reduction, beta);
  return reduced("smooth_l1_loss", reduction, [&] {
    if (!(beta >= 0)) fail(ErrorKind::kValue, "beta must not be negative, but is {}", beta);
    return beta == 0 ? l1_loss(input, target, "none")
                     : compare(kHuber, input, target, beta, 1 / beta);
  });
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                            std::string_view reduction) {
  PLAIT_FUNCTION_IN(kFunctional, binary_cross_entropy,
                    "binary_cross_entropy(input, target, weight=None, reduction='mean')",
                    "The loss of probabilities, of which one outside [0, 1] gives NaN. Logarithms "
                    "count as at least -100. `binary_cross_entropy_with_logits` is more precise.",
                    input, target, weight, reduction);
  return reduced("binary_cross_entropy", reduction, [&] {
    Tensor losses = compare(kProbabilityTerm, input, target);
    if (!weight.defined()) return losses;
    naming_errors("weight", [&] { check_assignable(weight.shape(), input.shape()); });
    return losses * weight;
  });
}

Tensor kl_div(const Tensor& input, const Tensor& target, std::string_view reduction,
              bool log_target) {
  PLAIT_FUNCTION_IN(
      kFunctional, kl_div, "kl_div(input, target, reduction='mean', log_target=False)",
      "target * (log(target) - input). `input` holds log-probabilities, as does `target` with "
      "`log_target`. The reduction 'batchmean' divides the sum by the batch's size, and so gives "
      "the mean divergence; 'mean' divides by the number of elements.",
      input, target, reduction, log_target);
  const bool is_batch_mean = reduction == "batchmean";
  Tensor loss = reduced("kl_div", is_batch_mean ? "sum" : reduction, [&] {
    return compare(log_target ? kLogDivergence : kDivergence, input, target);
  });
  return is_batch_mean && input.ndim() > 0 ? loss / input.shape(0).value_or(1) : loss;
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             double margin, std::string_view reduction) {
  PLAIT_FUNCTION_IN(
      kFunctional, cosine_embedding_loss,
      "cosine_embedding_loss(input1, input2, target, margin=0.0, reduction='mean')",
      "1 - cosine where `target` is 1, max(cosine - margin, 0) where it is -1, and 0 elsewhere.",
      input1, input2, target, margin, reduction);
  return reduced("cosine_embedding_loss", reduction, [&] {
    if (target.ndim() > 1 || input1.ndim() != target.ndim() + 1 || input2.ndim() != input1.ndim()) {
      fail(ErrorKind::kValue,
           "needs inputs of (N, D) and a target of (N), or all without N; received {}, {}, {}",
           describe(input1), describe(input2), describe(target));
    }
    const Tensor a = widened_float(input1);
    const Tensor b = widened_float(input2);
    const auto inverse_length = [](const Tensor& x) { return rsqrt(sum(square(x), -1) + 1e-12); };
    const Tensor cosine = sum(a * b, -1) * inverse_length(a) * inverse_length(b);
    const Tensor sign = target.astype(cosine.dtype());
    return where(sign == 1, 1 - cosine, where(sign == -1, hinge(cosine - margin), 0));
  });
}

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           double margin, std::string_view reduction) {
  PLAIT_FUNCTION_IN(kFunctional, margin_ranking_loss,
                    "margin_ranking_loss(input1, input2, target, margin=0.0, reduction='mean')",
                    "max(margin - target * (input1 - input2), 0).", input1, input2, target, margin,
                    reduction);
  return reduced("margin_ranking_loss", reduction, [&] {
    check_equal_ndim(input1, input2, target);
    return hinge(margin - target * (widened_float(input1) - input2));
  });
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin, double p, double eps, bool swap,
                           std::string_view reduction) {
  PLAIT_FUNCTION_IN(
      kFunctional, triplet_margin_loss,
      "triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2.0, eps=1e-6, swap=False, "
      "reduction='mean')",
      "max(margin + d(anchor, positive) - d(anchor, negative), 0), where d is `pairwise_distance`. "
      "With `swap`, the negative's distance is to the nearer of the two.",
      anchor, positive, negative, margin, p, eps, swap, reduction);
  return reduced("triplet_margin_loss", reduction, [&] {
    if (!(margin > 0)) fail(ErrorKind::kValue, "margin must be positive, but is {}", margin);
    check_equal_ndim(anchor, positive, negative);
    const auto distance = [&](const Tensor& from, const Tensor& to) {
      return pairwise_distance(widened_float(from), to, p, eps);
    };
    Tensor to_negative = distance(anchor, negative);
    if (swap) to_negative = minimum(to_negative, distance(positive, negative));
    return hinge(margin + distance(anchor, positive) - to_negative);
  });
}

}  // namespace plait::nn::functional
