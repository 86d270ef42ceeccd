#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "plait/nn/functional/loss.h"
#include "plait/nn/module.h"

/// Each layer calls its function in `plait/nn/functional/loss.h`. A loss of three tensors takes
/// them as a `TensorList`, and returns a list of one.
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

class HuberLoss : public Module {
 public:
  explicit HuberLoss(std::string reduction = "mean", double delta = 1)
      : reduction_(std::move(reduction)), delta_(delta) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return functional::huber_loss(input, target, reduction_, delta_);
  }

 private:
  std::string reduction_;
  double delta_;
};

class SmoothL1Loss : public Module {
 public:
  explicit SmoothL1Loss(std::string reduction = "mean", double beta = 1)
      : reduction_(std::move(reduction)), beta_(beta) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return functional::smooth_l1_loss(input, target, reduction_, beta_);
  }

 private:
  std::string reduction_;
  double beta_;
};

class KLDivLoss : public Module {
 public:
  explicit KLDivLoss(std::string reduction = "mean", bool log_target = false)
      : reduction_(std::move(reduction)), log_target_(log_target) {}

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return functional::kl_div(input, target, reduction_, log_target_);
  }

 private:
  std::string reduction_;
  bool log_target_;
};

struct BCELossOptions {
  Tensor weight = {};
  std::string reduction = "mean";
};

/// `binary_cross_entropy`. The weight becomes a buffer.
class BCELoss : public Module {
 public:
  explicit BCELoss(const BCELossOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& target) override {
    return functional::binary_cross_entropy(input, target, weight, reduction_);
  }

  Tensor& weight;

 private:
  std::string reduction_;
};

/// It takes `{input1, input2, target}`.
class CosineEmbeddingLoss : public Module {
 public:
  explicit CosineEmbeddingLoss(double margin = 0, std::string reduction = "mean")
      : margin_(margin), reduction_(std::move(reduction)) {}

  TensorList forward(const TensorList& inputs) override;

 private:
  double margin_;
  std::string reduction_;
};

/// It takes `{input1, input2, target}`.
class MarginRankingLoss : public Module {
 public:
  explicit MarginRankingLoss(double margin = 0, std::string reduction = "mean")
      : margin_(margin), reduction_(std::move(reduction)) {}

  TensorList forward(const TensorList& inputs) override;

 private:
  double margin_;
  std::string reduction_;
};

struct TripletMarginLossOptions {
  double margin = 1;
  double p = 2;
  double eps = 1e-6;
  bool swap = false;
  std::string reduction = "mean";
};

/// It takes `{anchor, positive, negative}`.
class TripletMarginLoss : public Module {
 public:
  explicit TripletMarginLoss(TripletMarginLossOptions options = {})
      : options_(std::move(options)) {}

  TensorList forward(const TensorList& inputs) override;

 private:
  TripletMarginLossOptions options_;
};

}  // namespace plait::nn
