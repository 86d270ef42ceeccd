// Distances between vectors, and the losses that compare them.

#include "core/fail.h"
#include "operator/elementwise/widened_float.h"
#include "operator/loss/loss_reduction.h"
#include "operator/normalization/normalization.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/loss.h"
#include "plait/nn/functional/normalization.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {
namespace {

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

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             double margin, std::string_view reduction) {
  PLAIT_FUNCTION_IN(
      kFunctional, cosine_embedding_loss,
      "cosine_embedding_loss(input1, input2, target, margin=0.0, reduction='mean')",
      "1 - cosine where `target` is 1, max(cosine - margin, 0) where it is -1, and 0 elsewhere.",
      input1, input2, target, margin, reduction);
  return reduced_losses("cosine_embedding_loss", reduction, [&] {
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
  return reduced_losses("margin_ranking_loss", reduction, [&] {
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
  return reduced_losses("triplet_margin_loss", reduction, [&] {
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
