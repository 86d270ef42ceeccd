#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "plait/nn/functional/activation.h"
#include "plait/nn/functional/softmax.h"
#include "plait/nn/module.h"

/// Each layer calls the function of the same name in `nn::functional`.
namespace plait::nn {

class ReLU : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::relu(input); }
};

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

  Tensor forward(const Tensor& input) override {
    return functional::leaky_relu(input, negative_slope_);
  }

 private:
  double negative_slope_;
};

class GELU : public Module {
 public:
  /// `approximate` is "none" or "tanh".
  explicit GELU(std::string approximate = "none") : approximate_(std::move(approximate)) {}

  Tensor forward(const Tensor& input) override { return functional::gelu(input, approximate_); }

 private:
  std::string approximate_;
};

class SiLU : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::silu(input); }
};

class Sigmoid : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::sigmoid(input); }
};

class Tanh : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::tanh(input); }
};

class Softplus : public Module {
 public:
  explicit Softplus(double beta = 1, double threshold = 20) : beta_(beta), threshold_(threshold) {}

  Tensor forward(const Tensor& input) override {
    return functional::softplus(input, beta_, threshold_);
  }

 private:
  double beta_;
  double threshold_;
};

class Softmax : public Module {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}

  Tensor forward(const Tensor& input) override { return functional::softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

class LogSoftmax : public Module {
 public:
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}

  Tensor forward(const Tensor& input) override { return functional::log_softmax(input, dim_); }

 private:
  std::int64_t dim_;
};

class ReLU6 : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::relu6(input); }
};

class Hardsigmoid : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::hardsigmoid(input); }
};

class Hardswish : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::hardswish(input); }
};

class SELU : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::selu(input); }
};

class Mish : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::mish(input); }
};

class LogSigmoid : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::logsigmoid(input); }
};

class Softsign : public Module {
 public:
  Tensor forward(const Tensor& input) override { return functional::softsign(input); }
};

class Hardtanh : public Module {
 public:
  explicit Hardtanh(double min_val = -1, double max_val = 1)
      : min_val_(min_val), max_val_(max_val) {}

  Tensor forward(const Tensor& input) override {
    return functional::hardtanh(input, min_val_, max_val_);
  }

 private:
  double min_val_;
  double max_val_;
};

class ELU : public Module {
 public:
  explicit ELU(double alpha = 1) : alpha_(alpha) {}

  Tensor forward(const Tensor& input) override { return functional::elu(input, alpha_); }

 private:
  double alpha_;
};

class CELU : public Module {
 public:
  explicit CELU(double alpha = 1) : alpha_(alpha) {}

  Tensor forward(const Tensor& input) override { return functional::celu(input, alpha_); }

 private:
  double alpha_;
};

class GLU : public Module {
 public:
  explicit GLU(std::int64_t dim = -1) : dim_(dim) {}

  Tensor forward(const Tensor& input) override { return functional::glu(input, dim_); }

 private:
  std::int64_t dim_;
};

struct PReLUOptions {
  /// The value that the slopes start with.
  double init = 0.25;
  Device device = {};
  DType dtype = float32;
};

class PReLU : public Module {
 public:
  /// `num_parameters` is 1, or the number of channels.
  explicit PReLU(std::int64_t num_parameters = 1, const PReLUOptions& options = {});

  void reset_parameters() const;
  Tensor forward(const Tensor& input) override { return functional::prelu(input, weight); }

  Tensor& weight;

 private:
  double init_;
};

}  // namespace plait::nn
