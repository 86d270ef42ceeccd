#include "plait/nn/functional/likelihood.h"

#include <cmath>
#include <numbers>

#include "operator/elementwise/straight_through.h"
#include "operator/elementwise/widened_float.h"
#include "operator/indexing/checked.h"
#include "operator/loss/loss_reduction.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/activation.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/autocast.h"

namespace plait::nn::functional {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

/// Reduces `losses(input, target)`, which gets both in at least float32.
template <class Losses>
Tensor wide_loss(std::string_view caller, const Tensor& input, const Tensor& target,
                 std::string_view reduction, const Losses& losses) {
  const Tensor loss = reduced_losses(caller, reduction, [&] {
    // Broadcasting `(N)` against `(N, 1)` would compare every sample with every other.
    if (input.shape() != target.shape()) {
      fail(ErrorKind::kValue, "the input and the target need one shape; received {}, {}",
           describe(input), describe(target));
    }
    const Tensor wide = widened_float(input);
    return losses(wide, target.astype(wide.dtype()));
  });
  return loss.astype(autocast(input.dtype(), Autocast::kFloat32));
}

Tensor variances_for(const Tensor& means, const Operand& var) {
  if (!var.is_tensor()) return full({}, var.scalar(), {means.dtype(), means.device()});
  const Tensor given = var.tensor().astype(means.dtype());
  return given.ndim() == means.ndim() - 1 ? expand_dims(given, -1) : given;
}

}  // namespace

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Operand& var, bool full,
                         double eps, std::string_view reduction) {
  PLAIT_FUNCTION_IN(kFunctional, gaussian_nll_loss,
                    "gaussian_nll_loss(input, target, var, full=False, eps=1e-6, reduction='mean')",
                    "The negative log-likelihood of `target`, for the mean `input` and a variance "
                    "of at least `eps`. `full` adds the constant term.",
                    input, target, var, full, eps, reduction);
  return wide_loss(
      "gaussian_nll_loss", input, target, reduction, [&](const Tensor& x, const Tensor& y) {
        const Tensor given = broadcast_to(variances_for(x, var), x.shape());
        const Tensor valid =
            checked(given, ~(given < 0), "gaussian_nll_loss: a variance is negative");
        // A variance that is held at `eps` still gets the gradient that would raise it.
        const Tensor variance = straight_through(clip(valid, eps, {}), valid);
        return 0.5 * (log(variance) + square(x - y) / variance + (full ? std::log(kTwoPi) : 0));
      });
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full,
                        double eps, std::string_view reduction) {
  PLAIT_FUNCTION_IN(
      kFunctional, poisson_nll_loss,
      "poisson_nll_loss(input, target, log_input=True, full=False, *, eps=1e-8, reduction='mean')",
      "The negative log-likelihood of the counts `target`, for a rate or its logarithm. `full` "
      "adds Stirling's approximation of the constant term.",
      input, target, log_input, full, eps, reduction);
  return wide_loss(
      "poisson_nll_loss", input, target, reduction, [&](const Tensor& x, const Tensor& y) {
        Tensor losses = log_input ? exp(x) - y * x : x - y * log(x + eps);
        if (!full) return losses;
        const Tensor count = clip(y, 1, {});
        return losses + where(y > 1, count * (log(count) - 1) + 0.5 * log(kTwoPi * count), 0);
      });
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, std::string_view reduction) {
  PLAIT_FUNCTION_IN(
      kFunctional, soft_margin_loss, "soft_margin_loss(input, target, *, reduction='mean')",
      "log(1 + exp(-target * input)), for a target of 1 or -1.", input, target, reduction);
  return wide_loss("soft_margin_loss", input, target, reduction,
                   [](const Tensor& x, const Tensor& y) { return -logsigmoid(x * y); });
}

}  // namespace plait::nn::functional
