#include "plait/nn/normalization.h"

#include "nn/layer_support.h"
#include "nn/spatial_support.h"
#include "plait/nn/functional/normalization.h"
#include "plait/ops/creation.h"

namespace plait::nn {

BatchNorm::BatchNorm(int spatial_axes, std::int64_t num_features, const BatchNormOptions& options)
    : weight(register_parameter("weight",
                                blank_state("BatchNorm", {num_features}, options, options.affine))),
      bias(register_parameter("bias",
                              blank_state("BatchNorm", {num_features}, options, options.affine))),
      running_mean(register_buffer("running_mean", blank_state("BatchNorm", {num_features}, options,
                                                               options.track_running_stats))),
      running_var(register_buffer("running_var", blank_state("BatchNorm", {num_features}, options,
                                                             options.track_running_stats))),
      num_batches_tracked(register_buffer(
          "num_batches_tracked", options.track_running_stats
                                     ? zeros({}, {.dtype = int64, .device = options.device})
                                     : Tensor())),
      spatial_axes_(spatial_axes),
      options_(options) {
  reset_parameters();
}
void BatchNorm::reset_running_stats() const {
  nn::reset_running_stats(running_mean, running_var, num_batches_tracked);
}
void BatchNorm::reset_parameters() const {
  reset_running_stats();
  reset_scale_and_shift(weight, bias);
}
Tensor BatchNorm::forward(const Tensor& input) {
  return batch_norm_layer(spatial_axes_, input, running_mean, running_var, num_batches_tracked,
                          weight, bias, training(), options_.momentum, options_.eps);
}

SyncBatchNorm::SyncBatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : BatchNorm(kAcrossRanks, num_features, options) {}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : weight(register_parameter("weight", blank_state("LayerNorm", normalized_shape, options,
                                                      options.elementwise_affine))),
      bias(register_parameter("bias", blank_state("LayerNorm", normalized_shape, options,
                                                  options.elementwise_affine && options.bias))),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  reset_parameters();
}
void LayerNorm::reset_parameters() const { reset_scale_and_shift(weight, bias); }
Tensor LayerNorm::forward(const Tensor& input) {
  return functional::layer_norm(input, normalized_shape_, weight, bias, eps_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : weight(register_parameter("weight",
                                blank_state("GroupNorm", {num_channels}, options, options.affine))),
      bias(register_parameter("bias",
                              blank_state("GroupNorm", {num_channels}, options, options.affine))),
      num_groups_(checked_group_count(num_groups, num_channels)),
      eps_(options.eps) {
  reset_parameters();
}
void GroupNorm::reset_parameters() const { reset_scale_and_shift(weight, bias); }
Tensor GroupNorm::forward(const Tensor& input) {
  return functional::group_norm(input, num_groups_, weight, bias, eps_);
}

template <int kAxes>
InstanceNormNd<kAxes>::InstanceNormNd(std::int64_t num_features, const InstanceNormOptions& options)
    : BatchNorm(kAxes, num_features,
                {.affine = options.affine,
                 .track_running_stats = options.track_running_stats,
                 .device = options.device,
                 .dtype = options.dtype}),
      momentum_(options.momentum),
      eps_(options.eps) {}
template <int kAxes>
Tensor InstanceNormNd<kAxes>::forward(const Tensor& input) {
  return instance_norm_layer(kAxes, input, running_mean, running_var, weight, bias, training(),
                             momentum_, eps_);
}
template class InstanceNormNd<1>;
template class InstanceNormNd<2>;
template class InstanceNormNd<3>;

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : weight(register_parameter(
          "weight", blank_state("RMSNorm", normalized_shape, options, options.elementwise_affine))),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  reset_parameters();
}
void RMSNorm::reset_parameters() const { reset_scale_and_shift(weight, {}); }
Tensor RMSNorm::forward(const Tensor& input) {
  return functional::rms_norm(input, normalized_shape_, weight, eps_);
}

}  // namespace plait::nn
