#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "plait/nn/functional/normalization.h"
#include "plait/nn/module.h"

namespace plait::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// With `std::nullopt` the running statistics are plain averages over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Without running statistics, evaluation uses the batch's own too.
  bool track_running_stats = true;
  Device device = {};
  DType dtype = float32;
};

/// What the batch norms share. They differ only in the inputs that they accept.
class BatchNorm : public Module {
 public:
  void reset_running_stats() const;
  /// Resets the running statistics too.
  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// Each is `(num_features)`, or undefined if the options leave it out.
  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  /// An int64 count of the training batches that were not empty.
  Tensor& num_batches_tracked;

 protected:
  BatchNorm(int spatial_axes, std::int64_t num_features, const BatchNormOptions& options);

 private:
  int spatial_axes_;
  BatchNormOptions options_;
};

/// For inputs shaped `(batch, num_features)` or `(batch, num_features, length)`.
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(1, num_features, options) {}
};

/// For inputs shaped `(batch, num_features, height, width)`.
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(2, num_features, options) {}
};

/// For inputs shaped `(batch, num_features, depth, height, width)`.
class BatchNorm3d : public BatchNorm {
 public:
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(3, num_features, options) {}
};

/// For inputs shaped `(batch, num_features, ...)`. In training it normalises by the statistics of
/// all ranks' samples, so every rank must call it.
class SyncBatchNorm : public BatchNorm {
 public:
  explicit SyncBatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  Device device = {};
  DType dtype = float32;
};

/// Normalises over the last axes, whose lengths are `normalized_shape`.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  /// A template, so that `{4}` means a shape and nothing else.
  template <std::integral Width>
  explicit LayerNorm(Width width, const LayerNormOptions& options = {})
      : LayerNorm(Shape{static_cast<std::int64_t>(width)}, options) {}

  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// Each has `normalized_shape`, or is undefined if the options leave it out.
  Tensor& weight;
  Tensor& bias;

 private:
  Shape normalized_shape_;
  double eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  Device device = {};
  DType dtype = float32;
};

class GroupNorm : public Module {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});

  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// Each is `(num_channels)`, or undefined unless `affine`.
  Tensor& weight;
  Tensor& bias;

 private:
  std::int64_t num_groups_;
  double eps_;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  /// With running statistics, evaluation uses them and not each sample's own.
  bool track_running_stats = false;
  Device device = {};
  DType dtype = float32;
};

/// It has batch norm's state, in which `num_batches_tracked` stays 0. An input may lack the batch.
template <int kAxes>
class InstanceNormNd : public BatchNorm {
 public:
  explicit InstanceNormNd(std::int64_t num_features, const InstanceNormOptions& options = {});

  Tensor forward(const Tensor& input) override;

 private:
  double momentum_;
  double eps_;
};
using InstanceNorm1d = InstanceNormNd<1>;
using InstanceNorm2d = InstanceNormNd<2>;
using InstanceNorm3d = InstanceNormNd<3>;

struct RMSNormOptions {
  std::optional<double> eps = {};
  bool elementwise_affine = true;
  Device device = {};
  DType dtype = float32;
};

class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  /// A template, so that `{4}` means a shape and nothing else.
  template <std::integral Width>
  explicit RMSNorm(Width width, const RMSNormOptions& options = {})
      : RMSNorm(Shape{static_cast<std::int64_t>(width)}, options) {}

  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// It has `normalized_shape`, or is undefined unless `elementwise_affine`.
  Tensor& weight;

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

}  // namespace plait::nn
