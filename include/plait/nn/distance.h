#pragma once

#include <cstdint>

#include "plait/nn/functional/loss.h"
#include "plait/nn/module.h"

/// Distances between vectors. Each layer calls its function in `nn::functional`.
namespace plait::nn {

class CosineSimilarity : public Module {
 public:
  explicit CosineSimilarity(std::int64_t dim = 1, double eps = 1e-8) : dim_(dim), eps_(eps) {}

  Tensor forward(const Tensor& x1, const Tensor& x2) override {
    return functional::cosine_similarity(x1, x2, dim_, eps_);
  }

 private:
  std::int64_t dim_;
  double eps_;
};

class PairwiseDistance : public Module {
 public:
  explicit PairwiseDistance(double p = 2, double eps = 1e-6, bool keepdim = false)
      : p_(p), eps_(eps), keepdim_(keepdim) {}

  Tensor forward(const Tensor& x1, const Tensor& x2) override {
    return functional::pairwise_distance(x1, x2, p_, eps_, keepdim_);
  }

 private:
  double p_;
  double eps_;
  bool keepdim_;
};

}  // namespace plait::nn
