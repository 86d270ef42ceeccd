#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "plait/nn/functional/convolution.h"
#include "plait/nn/module.h"

/// Each layer is the function of the same name with parameters of its own.
namespace plait::nn {

template <class Size, class Padding>
struct BasicConvOptions {
  Size stride = 1;
  Padding padding = 0;
  Size dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// "zeros", "reflect", "replicate" or "circular".
  std::string padding_mode = "zeros";
  Device device = {};
  DType dtype = float32;
};
using ConvOptions = BasicConvOptions<functional::Sizes, functional::PaddingSizes>;
using Conv2dOptions = BasicConvOptions<functional::Size2, functional::ConvPadding>;

template <int kAxes>
class ConvNd : public Module {
 public:
  using Options = std::conditional_t<kAxes == 2, Conv2dOptions, ConvOptions>;

  ConvNd(std::int64_t in_channels, std::int64_t out_channels,
         const decltype(Options::stride)& kernel_size, const Options& options = {});

  /// Draws both parameters uniformly within `1 / sqrt(fan_in)` of zero.
  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// `(out_channels, in_channels / groups, kernel_size...)`, channels-last in memory.
  Tensor& weight;
  Tensor& bias;  ///< `(out_channels)`, or undefined

 private:
  Options options_;
};
using Conv1d = ConvNd<1>;
using Conv3d = ConvNd<3>;
class Conv2d : public ConvNd<2> {
 public:
  using ConvNd::ConvNd;
};

struct ConvTransposeOptions {
  functional::Sizes stride = 1;
  functional::Sizes padding = 0;
  functional::Sizes output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  functional::Sizes dilation = 1;
  Device device = {};
  DType dtype = float32;
};

template <int kAxes>
class ConvTransposeNd : public Module {
 public:
  ConvTransposeNd(std::int64_t in_channels, std::int64_t out_channels,
                  const functional::Sizes& kernel_size, const ConvTransposeOptions& options = {});

  /// As for the convolution that has this weight.
  void reset_parameters() const;
  Tensor forward(const Tensor& input) override;

  /// `(in_channels, out_channels / groups, kernel_size...)`, channels-last in memory.
  Tensor& weight;
  Tensor& bias;  ///< `(out_channels)`, or undefined

 private:
  ConvTransposeOptions options_;
};
using ConvTranspose1d = ConvTransposeNd<1>;
using ConvTranspose2d = ConvTransposeNd<2>;
using ConvTranspose3d = ConvTransposeNd<3>;

}  // namespace plait::nn
