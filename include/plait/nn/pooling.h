#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plait/nn/functional/pooling.h"
#include "plait/nn/module.h"

/// Each layer calls the function of the same name in `nn::functional`.
namespace plait::nn {

template <class Size>
struct BasicMaxPoolOptions {
  /// The kernel's size by default.
  std::optional<Size> stride = {};
  Size padding = 0;
  Size dilation = 1;
  bool ceil_mode = false;
};
using MaxPoolOptions = BasicMaxPoolOptions<functional::Sizes>;
using MaxPool2dOptions = BasicMaxPoolOptions<functional::Size2>;

template <auto kFunction, class Size = functional::Sizes>
class MaxPoolNd : public Module {
 public:
  explicit MaxPoolNd(Size kernel_size, BasicMaxPoolOptions<Size> options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override {
    return kFunction(input, kernel_size_, options_.stride, options_.padding, options_.dilation,
                     options_.ceil_mode);
  }

 private:
  Size kernel_size_;
  BasicMaxPoolOptions<Size> options_;
};
using MaxPool1d = MaxPoolNd<functional::max_pool1d>;
using MaxPool3d = MaxPoolNd<functional::max_pool3d>;
class MaxPool2d : public MaxPoolNd<functional::max_pool2d, functional::Size2> {
 public:
  using MaxPoolNd::MaxPoolNd;
};

template <class Size>
struct BasicAvgPoolOptions {
  /// The kernel's size by default.
  std::optional<Size> stride = {};
  Size padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
};
using AvgPoolOptions = BasicAvgPoolOptions<functional::Sizes>;
using AvgPool2dOptions = BasicAvgPoolOptions<functional::Size2>;

template <auto kFunction, class Size = functional::Sizes>
class AvgPoolNd : public Module {
 public:
  explicit AvgPoolNd(Size kernel_size, BasicAvgPoolOptions<Size> options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override {
    return kFunction(input, kernel_size_, options_.stride, options_.padding, options_.ceil_mode,
                     options_.count_include_pad, options_.divisor_override);
  }

 private:
  Size kernel_size_;
  BasicAvgPoolOptions<Size> options_;
};
using AvgPool1d = AvgPoolNd<functional::avg_pool1d>;
using AvgPool3d = AvgPoolNd<functional::avg_pool3d>;
class AvgPool2d : public AvgPoolNd<functional::avg_pool2d, functional::Size2> {
 public:
  using AvgPoolNd::AvgPoolNd;
};

template <auto kFunction, class Size = functional::Sizes>
class AdaptivePoolNd : public Module {
 public:
  explicit AdaptivePoolNd(Size output_size) : output_size_(std::move(output_size)) {}

  Tensor forward(const Tensor& input) override { return kFunction(input, output_size_); }

 private:
  Size output_size_;
};
using AdaptiveAvgPool1d = AdaptivePoolNd<functional::adaptive_avg_pool1d>;
using AdaptiveAvgPool3d = AdaptivePoolNd<functional::adaptive_avg_pool3d>;
using AdaptiveMaxPool1d = AdaptivePoolNd<functional::adaptive_max_pool1d>;
using AdaptiveMaxPool3d = AdaptivePoolNd<functional::adaptive_max_pool3d>;
class AdaptiveAvgPool2d
    : public AdaptivePoolNd<functional::adaptive_avg_pool2d, functional::Size2> {
 public:
  using AdaptivePoolNd::AdaptivePoolNd;
};
class AdaptiveMaxPool2d
    : public AdaptivePoolNd<functional::adaptive_max_pool2d, functional::Size2> {
 public:
  using AdaptivePoolNd::AdaptivePoolNd;
};

}  // namespace plait::nn
