#pragma once

#include <cstdint>

#include "plait/nn/functional/activation.h"
#include "plait/nn/module.h"

/// Each layer calls the function of the same name in `nn::functional`.
namespace plait::nn {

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
