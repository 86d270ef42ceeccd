#include "plait/nn/loss.h"

#include "core/fail.h"
#include "nn/layer_support.h"
#include "plait/nn/functional/loss.h"

namespace plait::nn {
namespace {

void check_count(std::string_view layer, const TensorList& inputs, std::size_t count) {
  if (inputs.size() != count) {
    fail(ErrorKind::kType, "{} takes {} tensors, not {}", layer, count, inputs.size());
  }
}

}  // namespace

CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyLossOptions& options)
    : weight(register_buffer("weight", own_handle(options.weight))),
      ignore_index_(options.ignore_index),
      reduction_(options.reduction),
      label_smoothing_(options.label_smoothing) {}
Tensor CrossEntropyLoss::forward(const Tensor& input, const Tensor& target) {
  return functional::cross_entropy(input, target, weight, ignore_index_, reduction_,
                                   label_smoothing_);
}

NLLLoss::NLLLoss(const NLLLossOptions& options)
    : weight(register_buffer("weight", own_handle(options.weight))),
      ignore_index_(options.ignore_index),
      reduction_(options.reduction) {}
Tensor NLLLoss::forward(const Tensor& input, const Tensor& target) {
  return functional::nll_loss(input, target, weight, ignore_index_, reduction_);
}

Tensor MSELoss::forward(const Tensor& input, const Tensor& target) {
  return functional::mse_loss(input, target, reduction_);
}

Tensor L1Loss::forward(const Tensor& input, const Tensor& target) {
  return functional::l1_loss(input, target, reduction_);
}

BCEWithLogitsLoss::BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options)
    : weight(register_buffer("weight", own_handle(options.weight))),
      pos_weight(register_buffer("pos_weight", own_handle(options.pos_weight))),
      reduction_(options.reduction) {}
Tensor BCEWithLogitsLoss::forward(const Tensor& input, const Tensor& target) {
  return functional::binary_cross_entropy_with_logits(input, target, weight, reduction_,
                                                      pos_weight);
}

BCELoss::BCELoss(const BCELossOptions& options)
    : weight(register_buffer("weight", own_handle(options.weight))),
      reduction_(options.reduction) {}

TensorList CosineEmbeddingLoss::forward(const TensorList& inputs) {
  check_count("CosineEmbeddingLoss", inputs, 3);
  return {functional::cosine_embedding_loss(inputs[0], inputs[1], inputs[2], margin_, reduction_)};
}

TensorList MarginRankingLoss::forward(const TensorList& inputs) {
  check_count("MarginRankingLoss", inputs, 3);
  return {functional::margin_ranking_loss(inputs[0], inputs[1], inputs[2], margin_, reduction_)};
}

TensorList TripletMarginLoss::forward(const TensorList& inputs) {
  check_count("TripletMarginLoss", inputs, 3);
  return {functional::triplet_margin_loss(inputs[0], inputs[1], inputs[2], options_.margin,
                                          options_.p, options_.eps, options_.swap,
                                          options_.reduction)};
}

TensorList CTCLoss::forward(const TensorList& inputs) {
  check_count("CTCLoss", inputs, 4);
  return {functional::ctc_loss(inputs[0], inputs[1], inputs[2], inputs[3], options_.blank,
                               options_.reduction, options_.zero_infinity)};
}

}  // namespace plait::nn
