#include "plait/ops/sampling.h"

#include <cmath>

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/straight_through.h"
#include "operator/elementwise/widened_float.h"
#include "operator/indexing/checked.h"
#include "operator/random/variates.h"
#include "operator/shape/positions_along.h"
#include "plait/autograd.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/nn/functional/gumbel_softmax.h"
#include "plait/nn/functional/softmax.h"
#include "plait/ops/bits.h"
#include "plait/ops/cumulative.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/random.h"
#include "plait/ops/rearranging.h"
#include "plait/ops/reduction.h"
#include "plait/ops/sorting.h"
#include "plait/ops/special.h"
#include "tensor/autocast.h"

namespace plait {
namespace {

const Elementwise kIsProbability("is_probability", DTypeRule(Typing::kComparison).inner(),
                                 [](const expr::Expr& p) { return select(p >= 0, p <= 1, 0); });

/// Uniform in (0, 1), so that every logarithm of it is finite and not 0.
Tensor open_uniform_like(const Tensor& x, DType dtype) {
  return clip(rand_like(x, dtype), finfo(dtype).smallest_normal, {});
}

/// Inverts each row's cumulative distribution. As integers with an offset for each row, all the
/// rows make one rising vector, which one search covers.
Tensor draw_with_replacement(const Tensor& rows, Dim count) {
  constexpr std::int64_t kResolution = std::int64_t{1} << 36;
  constexpr std::int64_t kMostRows = std::int64_t{1} << 26;
  if (rows.shape(0).value_or(0) > kMostRows) {
    fail(ErrorKind::kValue, "it takes at most {} rows; received {}", kMostRows, describe(rows));
  }
  Tensor weights = rows.astype(float64);
  if (rows.dtype() == float64) {
    // The sum of huge weights would overflow. A power of two scales them without rounding.
    weights = weights * where(max(weights, 1, true) > 0x1p960, 0x1p-64, 1.0);
  }
  const Tensor totals = cumulative_sum(weights, 1);
  const Tensor shares = totals / slice(totals, 1, {.start = -1});
  const Tensor row = positions_along(rows, 0);
  const auto on_one_line = [&](const Tensor& fractions) {
    return (fractions * kResolution).astype(int64) + row * kResolution;
  };
  const Tensor draws =
      rand_like(broadcast_to(slice(shares, 1, {.stop = 1}), {rows.shape(0), count}));
  return searchsorted(flatten(on_one_line(shares)), on_one_line(draws), "right") -
         row * sym::length_of(rows.shape(1), rows.device());
}

/// The winners of a race between exponential clocks, whose rates are the weights.
Tensor draw_without_replacement(const Tensor& rows, Dim count) {
  if ((rows.shape(1) - count).value_or(0) < 0) {
    fail(ErrorKind::kValue, "without replacement, it cannot draw {} of {}", count, rows.shape(1));
  }
  const Tensor has_enough = sum(rows > 0, 1) >= sym::length_of(count, rows.device());
  const Tensor weights = checked(
      rows, has_enough, "multinomial: without replacement, each sample needs a weight above 0");
  return topk(log(weights.astype(float64)) - log(-log(open_uniform_like(rows, float64))), count)
      .second;
}

OperatorSpec variates(std::string_view name, void (*kernel)(const KernelCall&)) {
  return {.name = name,
          .infer =
              [](Inference& call) {
                for (int i = 0; i < call.input_count(); ++i) call.require_layout(i);
                call.add_output(call.shape(0), float64);
                call.set_can_fail();
              },
          .cpu = {.run = kernel}};
}

const Operator kGamma(variates("standard_gamma", cpu::gamma_kernel));
const Operator kPoisson(variates("poisson", cpu::poisson_kernel));
const Operator kBinomial(variates("binomial", cpu::binomial_kernel));

/// The result is float64, on the parameters' device.
Tensor draw_on_host(const Operator& op, const TensorList& parameters) {
  const Device device = parameters[0].device();
  const Device host = device.is_cpu() ? device : Device();
  TensorList inputs;
  naming_errors(op.name, [&] {
    for (const Tensor& each : broadcast_arrays(parameters)) {
      inputs.push_back(widened_float(each.detach()).to(host).astype(float64));
    }
  });
  inputs.insert(inputs.begin(), rand_like(inputs[0]));
  return invoke(op, inputs)[0].to(device);
}

/// How a gamma variate `x` moves with the concentration `a` at a fixed quantile. That is `x` times
/// the integral of `exp(a s - x expm1(s)) (log(x) + s - digamma(a))` from 0 to either infinity. It
/// takes the side away from the mode, by the trapezoid rule on double-exponential nodes.
Tensor gamma_slope(const Tensor& concentration, const Tensor& variate) {
  constexpr double kStep = 0.125;
  const Tensor t = arange(-3.5, 4.0, kStep, {float64, variate.device()});
  const Tensor nodes = exp(t - exp(-t));
  const Tensor weights = kStep * nodes * (1 + exp(-t));
  const Tensor a = expand_dims(concentration, -1);
  const Tensor x = expand_dims(variate, -1);
  const Tensor decay = abs(a - x) + sqrt(x);
  const Tensor scale = where(x < a + 1, -1 / minimum(a, decay), 1 / decay);
  const Tensor s = scale * nodes;
  const Tensor terms = exp(a * s - x * expm1(s)) * (s + (log(x) - digamma(a)));
  return squeeze(x * scale, -1) * sum(terms * weights, -1);
}

}  // namespace

Tensor bernoulli(const Tensor& probabilities) {
  PLAIT_FUNCTION_IN(kPlait, bernoulli, "bernoulli(probabilities)",
                    "1 with each probability, and otherwise 0, in the same dtype.", probabilities);
  const Tensor p =
      naming_errors("bernoulli", [&] { return widened_float(probabilities.detach()); });
  return checked(rand_like(p) < p, kIsProbability(p), "bernoulli: a probability is not in [0, 1]")
      .astype(probabilities.dtype());
}

Tensor multinomial(const Tensor& weights, Dim num_samples, bool replacement) {
  PLAIT_FUNCTION_IN(kPlait, multinomial, "multinomial(weights, num_samples, replacement=False)",
                    "int64 positions along the last axis, with chances in proportion to `weights`.",
                    weights, num_samples, replacement);
  return naming_errors("multinomial", [&] {
    if (weights.ndim() == 0 || weights.shape(-1).matches(0) || num_samples.is_negative()) {
      fail(ErrorKind::kValue, "cannot draw {} samples from {}", num_samples, describe(weights));
    }
    Shape shape = weights.shape().slice(0, weights.ndim() - 1);
    const Tensor given =
        widened_float(weights.detach()).reshape({shape.numel(), weights.shape(-1)});
    const Tensor largest = max(given, 1);
    const Tensor rows =
        checked(given, (min(given, 1) >= 0) & (largest > 0) & isfinite(largest),
                "multinomial: the weights must be finite, not negative, and not all 0");
    shape.push_back(num_samples);
    const bool is_independent = replacement || num_samples.matches(1);
    return (is_independent ? draw_with_replacement : draw_without_replacement)(rows, num_samples)
        .reshape(shape);
  });
}

Tensor poisson(const Tensor& rate) {
  PLAIT_FUNCTION_IN(kPlait, poisson, "poisson(rate)",
                    "A Poisson count for each rate, in the same dtype. It draws on the CPU.", rate);
  return draw_on_host(kPoisson, {rate}).astype(rate.dtype());
}

Tensor binomial(const Tensor& count, const Tensor& probability) {
  PLAIT_FUNCTION_IN(kPlait, binomial, "binomial(count, probability)",
                    "The number of successes in `count` trials. Both are floating, and they "
                    "broadcast. It draws on the CPU.",
                    count, probability);
  return draw_on_host(kBinomial, {count, probability})
      .astype(promote_types(count.dtype(), probability.dtype()));
}

Tensor standard_gamma(const Tensor& concentration) {
  PLAIT_FUNCTION_IN(kPlait, standard_gamma, "standard_gamma(concentration)",
                    "Gamma variates of scale 1, whose gradient holds each one's quantile fixed. It "
                    "draws on the CPU.",
                    concentration);
  const DType dtype = concentration.dtype();
  const Tensor drawn = draw_on_host(kGamma, {concentration});
  const Tensor x = clip(drawn, finfo(dtype).smallest_normal, {});
  if (!is_grad_enabled() || !concentration.requires_grad()) return x.astype(dtype);
  const Tensor a = concentration.astype(float64);
  return straight_through(x, a * gamma_slope(a.detach(), x)).astype(dtype);
}

Tensor nn::functional::gumbel_softmax(const Tensor& logits, double tau, bool hard,
                                      std::int64_t dim) {
  PLAIT_FUNCTION_IN(kFunctional, gumbel_softmax,
                    "gumbel_softmax(logits, tau=1.0, hard=False, *, dim=-1)",
                    "The softmax of `logits` plus Gumbel noise, over the temperature `tau`. With "
                    "`hard` the result is one-hot, and keeps the gradient of the softmax.",
                    logits, tau, hard, dim);
  return naming_errors("gumbel_softmax", [&] {
    if (!(tau > 0)) fail(ErrorKind::kValue, "tau must be positive; received {}", tau);
    const int axis = resolve_axis(dim, logits.ndim());
    const Tensor wide = widened_float(logits);
    const Tensor scores = wide - log(-log(open_uniform_like(wide, wide.dtype())));
    Tensor sample = softmax(scores / tau, axis);
    if (hard) {
      const Tensor wins = positions_along(scores, axis) == argmax(scores, axis, true);
      sample = straight_through(wins.astype(sample.dtype()), sample);
    }
    return sample.astype(autocast(logits.dtype(), Autocast::kFloat32));
  });
}

}  // namespace plait
