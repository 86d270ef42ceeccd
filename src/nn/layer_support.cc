#include "nn/layer_support.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "nn/sync_batch_norm.h"
#include "plait/nn/functional/normalization.h"
#include "plait/nn/init.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/collective.h"
#include "tensor/copy.h"
#include "tensor/tensor_impl.h"

namespace plait::nn {

Tensor blank_state(std::string_view layer, const Shape& shape, Device device, DType dtype) {
  return naming_errors(layer, [&] {
    if (!is_floating(dtype)) fail(ErrorKind::kType, "needs a floating dtype, not {}", dtype);
    check_shape(shape);
    return zeros(shape, {.dtype = dtype, .device = device});
  });
}

void reset_weight_and_bias(const Tensor& weight, const Tensor& bias) {
  if (weight.ndim() < 2) {
    fail(ErrorKind::kValue, "reset_parameters: a weight needs at least 2 axes; received {}",
         describe(weight));
  }
  const std::int64_t fan_in = weight.shape().slice(1, weight.ndim()).numel().value();
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

void reset_scale_and_shift(const Tensor& scale, const Tensor& shift) {
  if (scale.defined()) init::ones_(scale);
  if (shift.defined()) init::zeros_(shift);
}

void reset_running_stats(const Tensor& mean, const Tensor& variance, const Tensor& count) {
  reset_scale_and_shift(variance, mean);
  if (count.defined()) init::zeros_(count);
}

void reset_embedding(const Tensor& weight, std::optional<std::int64_t> padding_idx) {
  init::normal_(weight);
  if (padding_idx) init::zeros_(select(weight.detach(), 0, *padding_idx));
}

std::optional<std::int64_t> resolve_padding_idx(std::optional<std::int64_t> padding_idx,
                                                std::int64_t num_embeddings) {
  if (!padding_idx) return {};
  const std::int64_t rows = std::max<std::int64_t>(num_embeddings, 0);
  if (*padding_idx < -rows || *padding_idx >= rows) {
    fail(ErrorKind::kIndex, "Embedding: padding_idx {} is out of range for {} rows", *padding_idx,
         num_embeddings);
  }
  return *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
}

double checked_dropout_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail(ErrorKind::kValue, "Dropout: p must lie in [0, 1]; received {}", p);
  return p;
}

Tensor batch_norm_layer(int spatial_axes, const Tensor& input, const Tensor& running_mean,
                        const Tensor& running_var, const Tensor& num_batches_tracked,
                        const Tensor& weight, const Tensor& bias, bool training,
                        std::optional<double> momentum, double eps) {
  const bool is_1d = spatial_axes == 1;
  const bool is_synchronized = spatial_axes == kAcrossRanks;
  if (is_synchronized && input.ndim() < 2) {
    fail(ErrorKind::kValue, "SyncBatchNorm: the input must be shaped (N, C, ...); received {}",
         describe(input));
  }
  if (!is_synchronized && input.ndim() != spatial_axes + 2 && !(is_1d && input.ndim() == 2)) {
    const char* batch = spatial_axes == 3 ? "(N, C, D, H, W)" : "(N, C, H, W)";
    fail(ErrorKind::kValue, "BatchNorm{}d: the input must be shaped {}; received {}", spatial_axes,
         is_1d ? "(N, C) or (N, C, L)" : batch, describe(input));
  }
  // An empty share is part of a batch that the other ranks count.
  const bool counts =
      training && num_batches_tracked.defined() && (!input.size().matches(0) || has_other_ranks());
  // With no momentum the batch's share depends on the count, which a compiled step cannot read.
  const bool averages = counts && !momentum;
  const Tensor mean = averages ? running_mean.copy() : running_mean;
  const Tensor variance = averages ? running_var.copy() : running_var;
  const bool spans_ranks = is_synchronized && training && has_other_ranks() && !input.impl().symbol;
  Tensor output =
      spans_ranks
          ? batch_norm_over_ranks(input, mean, variance, weight, bias, momentum.value_or(1), eps)
          : functional::batch_norm(input, mean, variance, weight, bias,
                                   training || !running_mean.defined(), momentum.value_or(1), eps);
  if (averages) {
    running_mean += (mean - running_mean) / (num_batches_tracked + 1);
    running_var += (variance - running_var) / (num_batches_tracked + 1);
  }
  // Last, so that a refused input is not counted.
  if (counts) num_batches_tracked += 1;
  return output;
}

Tensor unflatten(const Tensor& input, std::int64_t dim, const Shape& sizes) {
  return naming_errors("Unflatten", [&] {
    const int axis = resolve_axis(dim, input.ndim());
    const Dim length = input.shape()[axis];
    // The -1 is worked out from the axis alone, as an empty batch would leave it open.
    Shape parts = sizes;
    Dim* unknown = std::ranges::find_if(parts, [](Dim part) { return part.matches(-1); });
    if (unknown != parts.end()) {
      *unknown = 1;
      if (const Dim known = parts.numel(); !known.matches(0)) *unknown = length / known;
    }
    const auto is_negative = [](Dim part) { return !part.is_symbolic() && part < 0; };
    if (std::ranges::any_of(parts, is_negative) || !parts.numel().matches(length)) {
      fail(ErrorKind::kValue, "axis {} of {} does not split into {}", dim, describe(input), sizes);
    }
    Shape shape = input.shape().slice(0, axis);
    shape.append(parts.begin(), parts.end());
    shape.append(input.shape().begin() + axis + 1, input.shape().end());
    return input.reshape(shape);
  });
}

}  // namespace plait::nn
