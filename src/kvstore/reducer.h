#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "autograd/gradient_sync.h"
#include "autograd/leaf.h"
#include "kvstore/store.h"
#include "plait/nn/module.h"

namespace plait::kvstore {

/// Makes the `grad` of one optimizer's parameters the weighted sum over all ranks, reducing them in
/// buckets while the backward pass runs.
///
/// What it carries from one pass to the next is the `grad` of leaves of its own, so that a forecast
/// leaves that as it was, as it does the parameters'.
class GradientReducer final : public autograd::GradientSync,
                              public std::enable_shared_from_this<GradientReducer> {
 public:
  explicit GradientReducer(std::shared_ptr<Store> store);

  /// Every rank gets the first one's values.
  void add_parameters(const TensorList& parameters);
  /// The same for the rest of their modules, by each tensor's name in its own.
  void add_other_state(const nn::NamedTensors& state);
  /// Follows each of the optimizer's steps, and averages running statistics. It throws if the step
  /// before was skipped for a failure that this rank has not seen.
  void finish_step();

  [[nodiscard]] bool defers() const { return defers_; }

  /// While it is on, gradients add up on this rank. The next pass with it off reduces them, or else
  /// the next read of a `grad`. Returns the setting before.
  bool set_deferring(bool is_on);
  /// Drops what was put off.
  void forget();
  /// A compiled pass cannot wait to hear whether any rank used a parameter that this one did not.
  /// It sets a `grad` all the same, and this count, which is 0 if that is to be left alone.
  /// Otherwise it is no tensor.
  [[nodiscard]] static Tensor users_of(const Tensor& parameter);

  [[nodiscard]] std::int64_t number() const override { return number_; }
  autograd::PassWeights weigh(const Provenance& loss,
                              const std::vector<const autograd::LossTerm*>& terms) override;
  std::unique_ptr<Round> begin(const std::vector<int>& reached,
                               const autograd::PassWeights& weights) override;
  void before_read() override;
  void before_replace(int leaf, bool is_dropped) override;

  /// For checkpoints: this rank's weighted sum that waits to be reduced, or no tensor.
  [[nodiscard]] static Tensor deferred_of(const Tensor& parameter);
  /// Restores it. All ranks must call it, those with no tensor too, as all join the reduction.
  static void set_deferred(const Tensor& parameter, const Tensor& sum);
  /// This rank's weight in the running statistics, if they wait for a step to average them.
  [[nodiscard]] std::optional<double> statistics_share() const;
  void set_statistics_share(double share);

 private:
  class Pass;

  struct Member {
    Tensor parameter;
    std::shared_ptr<autograd::Leaf> leaf;
    std::shared_ptr<autograd::Leaf> deferred;
    std::shared_ptr<autograd::Leaf> users;
  };

  /// Now and then, before a pass reduces, the ranks compare the size of their weights.
  void check_drift();

  std::shared_ptr<Store> store_;
  std::int64_t number_;
  std::vector<Member> members_;
  /// It has a `grad` while something is put off.
  std::shared_ptr<autograd::Leaf> backlog_;
  TensorList statistics_;
  /// These have failed if a reduction for this step has, and for the step before.
  TensorList reduced_;
  TensorList reduced_before_;
  bool defers_ = false;
  std::uint64_t passes_ = 0;
};

}  // namespace plait::kvstore
