#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plait/nn/functional/pooling.h"
#include "plait/nn/module.h"

/// Each layer calls the function of the same name in `plait/nn/functional/pooling.h`.
namespace plait::nn {

struct MaxPoolOptions {
  /// The kernel's size by default.
  std::optional<functional::Sizes> stride = {};
  functional::Sizes padding = 0;
  functional::Sizes dilation = 1;
  bool ceil_mode = false;
};

template <auto kFunction>
class MaxPoolNd : public Module {
 public:
  explicit MaxPoolNd(functional::Sizes kernel_size, MaxPoolOptions options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override {
    return kFunction(input, kernel_size_, options_.stride, options_.padding, options_.dilation,
                     options_.ceil_mode);
  }

 private:
  functional::Sizes kernel_size_;
  MaxPoolOptions options_;
};
using MaxPool1d = MaxPoolNd<functional::max_pool1d>;
using MaxPool3d = MaxPoolNd<functional::max_pool3d>;

struct AvgPoolOptions {
  /// The kernel's size by default.
  std::optional<functional::Sizes> stride = {};
  functional::Sizes padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
};

template <auto kFunction>
class AvgPoolNd : public Module {
 public:
  explicit AvgPoolNd(functional::Sizes kernel_size, AvgPoolOptions options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override {
    return kFunction(input, kernel_size_, options_.stride, options_.padding, options_.ceil_mode,
                     options_.count_include_pad, options_.divisor_override);
  }

 private:
  functional::Sizes kernel_size_;
  AvgPoolOptions options_;
};
using AvgPool1d = AvgPoolNd<functional::avg_pool1d>;
using AvgPool3d = AvgPoolNd<functional::avg_pool3d>;

template <auto kFunction>
class AdaptivePoolNd : public Module {
 public:
  explicit AdaptivePoolNd(functional::Sizes output_size) : output_size_(std::move(output_size)) {}

  Tensor forward(const Tensor& input) override { return kFunction(input, output_size_); }

 private:
  functional::Sizes output_size_;
};
using AdaptiveAvgPool1d = AdaptivePoolNd<functional::adaptive_avg_pool1d>;
using AdaptiveAvgPool3d = AdaptivePoolNd<functional::adaptive_avg_pool3d>;
using AdaptiveMaxPool1d = AdaptivePoolNd<functional::adaptive_max_pool1d>;
using AdaptiveMaxPool3d = AdaptivePoolNd<functional::adaptive_max_pool3d>;

}  // namespace plait::nn
