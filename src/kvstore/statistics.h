#pragma once

#include <string>
#include <unordered_set>

#include "plait/tensor.h"

/// Norms' statistics over the samples of all ranks.
namespace plait::kvstore {

class World;

/// The running statistics of the models that backward passes have gone through since the last step
/// of any optimizer.
class ChangedStatistics {
 public:
  void add(const TensorList& statistics);
  [[nodiscard]] bool contains(const Tensor& x) const { return known_.contains(&x.impl()); }
  /// Gives each its mean over the ranks, weighted by their samples. If the reduction fails, they
  /// stay as they were.
  void average(World& world);

 private:
  TensorList statistics_;
  std::unordered_set<const TensorImpl*> known_;
};

/// The sum of `x` over the ranks of the job. Its gradient is that of all their losses.
Tensor differentiable_sum_over_ranks(const Tensor& x, const std::string& subject);

}  // namespace plait::kvstore
