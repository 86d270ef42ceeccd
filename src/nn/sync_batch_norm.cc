#include "nn/sync_batch_norm.h"

#include <algorithm>

#include "core/fail.h"
#include "kvstore/statistics.h"
#include "operator/update/update.h"
#include "optim/blend.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait::nn {

Tensor batch_norm_over_ranks(const Tensor& input, const Tensor& running_mean,
                             const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                             double momentum, double eps) {
  const Shape channels = {input.shape(1)};
  for (const Tensor* x : {&running_mean, &running_var, &weight, &bias}) {
    if (x->defined() && x->shape() != channels) {
      fail(ErrorKind::kValue, "SyncBatchNorm: it has {} features; received {}", x->size(),
           describe(input));
    }
  }
  const AutocastMode full_precision(std::nullopt);
  const Tensor x = input.astype(promote_types(input.dtype(), float32));
  Ints other_axes = Axes().resolve(x.ndim());
  other_axes.erase(other_axes.begin() + 1);
  Shape along_channels(x.ndim() - 1, 1);
  along_channels[0] = channels[0];
  const auto spread = [&](const Tensor& each) {
    return each.astype(x.dtype()).reshape(along_channels);
  };

  // Squares are taken around this rank's mean, and only then moved to 0, in float64.
  const auto own_count =
      static_cast<double>(x.size().value()) / static_cast<double>(channels[0].value());
  const Tensor own_mean = (sum(x, other_axes) / std::max(own_count, 1.0)).astype(float64);
  const Tensor own_squares = sum(square(x - spread(own_mean)), other_axes).astype(float64);
  const TensorList totals = unstack(kvstore::differentiable_sum_over_ranks(
      stack({full_like(own_mean, own_count), own_mean * own_count,
             own_squares + square(own_mean) * own_count}),
      "the statistics of a SyncBatchNorm"));
  const Tensor count = maximum(totals[0].detach(), 1);
  const Tensor mean = totals[1] / count;
  const Tensor variance = maximum(totals[2] / count - square(mean), 0);

  if (running_mean.defined()) {
    const NoGrad no_grad;
    // A scale of 0 skips the update, as a failure does.
    TensorList update = {full({1}, momentum, {.dtype = float64, .device = x.device()}),
                         all(isfinite(variance)).astype(float64)};
    optim::add_blend(update, running_mean, mean);
    optim::add_blend(update, running_var, variance * count / maximum(count - 1, 1));
    blend_update(update);
  }
  const Tensor scale = weight.defined() ? weight * rsqrt(variance + eps) : rsqrt(variance + eps);
  const Tensor scaled = (x - spread(mean)) * spread(scale);
  return (bias.defined() ? scaled + spread(bias) : scaled).astype(input.dtype());
}

}  // namespace plait::nn
