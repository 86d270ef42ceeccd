#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "plait/nn/functional/ctc.h"
#include "plait/nn/functional/loss.h"
#include "plait/nn/module.h"

/// Call a loss as `loss(input, target)`. A loss of more tensors takes them as a `TensorList`, and
/// returns a list of one. The options mean what the arguments of the same names in `nn::functional`
/// do, and the weights among them become buffers.
namespace plait::nn {

struct CrossEntropyLossOptions {
  Tensor weight = {};
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0;
};

class CrossEntropyLoss : public Module {
 public:
  explicit CrossEntropyLoss(const CrossEntropyLossOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& target) override;

  Tensor& weight;

 private:
  std::int64_t ignore_index_;
  std::string reduction_;
  double label_smoothing_;
};

struct NLLLossOptions {
  Tensor weight = {};
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
};

class NLLLoss : public Module {
 public:
  explicit NLLLoss(const NLLLossOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& target) override;

  Tensor& weight;

 private:
  std::int64_t ignore_index_;
  std::string reduction_;
};

class MSELoss : public Module {
 public:
  explicit MSELoss(std::string reduction = "mean") : reduction_(std::move(reduction)) {}

  Tensor forward(const Tensor& input, const Tensor& target) override;

 private:
  std::string reduction_;
};

class L1Loss : public Module {
 public:
  explicit L1Loss(std::string reduction = "mean") : reduction_(std::move(reduction)) {}

  Tensor forward(const Tensor& input, const Tensor& target) override;

 private:
  std::string reduction_;
};

struct BCEWithLogitsLossOptions {
  Tensor weight = {};
  std::string reduction = "mean";
  Tensor pos_weight = {};
};

class BCEWithLogitsLoss : public Module {
 public:
  explicit BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& target) override;

  Tensor& weight;
  Tensor& pos_weight;

 private:
  std::string reduction_;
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

struct CTCLossOptions {
  std::int64_t blank = 0;
  std::string reduction = "mean";
  bool zero_infinity = false;
};

/// `ctc_loss` of the `TensorList` `{log_probs, targets, input_lengths, target_lengths}`, as a list
/// of one.
class CTCLoss : public Module {
 public:
  explicit CTCLoss(CTCLossOptions options = {}) : options_(std::move(options)) {}

  TensorList forward(const TensorList& inputs) override;

 private:
  CTCLossOptions options_;
};

}  // namespace plait::nn
