#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "plait/nn/functional/normalization.h"
#include "plait/nn/normalization.h"

/// Each layer is the function of the same name with parameters of its own.
namespace plait::nn {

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
