#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/optim/optimizer.h"

/// Schedules set an optimizer's learning rates from the number of steps taken. Making one sets the
/// rates of step 0, or of the step after `last_epoch`. The optimizer must outlive it.
namespace plait::optim::lr_scheduler {

/// For a schedule of your own, subclass it, override `at`, and call `start` last in your
/// constructor. What you put in the settings goes into checkpoints.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;
  LRScheduler(LRScheduler&&) = default;

  /// Moves on by one step. Call it after the optimizer's.
  void step();
  /// The rate that it last gave each group.
  [[nodiscard]] const std::vector<double>& get_last_lr() const { return last_lrs_; }
  /// The step that those rates are for.
  [[nodiscard]] std::int64_t last_epoch() const { return last_epoch_; }

  /// Its position and its settings, functions aside.
  [[nodiscard]] StateDict state_dict() const;
  /// Also restores the optimizer's rates, so the two may be loaded in either order.
  void load_state_dict(const StateDict& state);

 protected:
  /// Each is one number, one for each group, or a list of steps.
  using Settings = std::map<std::string, std::vector<double>>;

  LRScheduler(std::string name, Optimizer& optimizer, Settings settings = {});
  /// Sets the first rates. Call it last in a constructor.
  void start(std::int64_t last_epoch = -1);
  [[nodiscard]] double setting(const std::string& name, std::size_t group = 0) const;
  [[nodiscard]] const std::vector<double>& all_of_setting(const std::string& name) const {
    return settings_.at(name);
  }

  /// Throws if the settings make no sense.
  virtual void check(const Settings& /*settings*/) const {}
  /// A group's "lr", and whatever else is scheduled, at a step. It may depend only on its arguments
  /// and on what does not change, since loading and `SequentialLR` ask for any step.
  [[nodiscard]] virtual Hyperparameters at(std::int64_t epoch, std::size_t group,
                                           double base_lr) const = 0;
  /// For a schedule that carries on from a rate set by someone else: the base that gives `lr`.
  [[nodiscard]] virtual std::optional<double> base_for(std::int64_t /*epoch*/,
                                                       double /*lr*/) const {
    return {};
  }

  Optimizer& optimizer_;

 private:
  friend class SequentialLR;

  /// This schedule and those that it follows, by the prefix of their settings' keys.
  [[nodiscard]] std::map<std::string, const LRScheduler*> with_parts() const;
  void move_to(std::int64_t epoch, std::vector<double> base_lrs);

  std::string name_;
  /// A `SequentialLR` loads those of its parts.
  mutable Settings settings_;
  std::vector<const LRScheduler*> parts_;
  std::int64_t last_epoch_ = -1;
  std::vector<double> base_lrs_;
  std::vector<double> last_lrs_;
  Lifetime lifetime_;
};

/// A schedule that multiplies the rates by a function of the step, and carries on from a rate that
/// someone else has set. So several of them can act on one optimizer together.
class ScalingLR : public LRScheduler {
 protected:
  using LRScheduler::LRScheduler;

  [[nodiscard]] virtual double factor(std::int64_t epoch) const = 0;

 private:
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t group,
                                   double base_lr) const final;
  [[nodiscard]] std::optional<double> base_for(std::int64_t epoch, double lr) const final;
};

/// Multiplies the rates by `gamma` every `step_size` steps.
class StepLR final : public ScalingLR {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1,
         std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] double factor(std::int64_t epoch) const override;
};

/// Multiplies the rates by `gamma` at each of the `milestones`.
class MultiStepLR final : public ScalingLR {
 public:
  MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma = 0.1,
              std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] double factor(std::int64_t epoch) const override;
};

/// Multiplies the rates by `gamma` at every step.
class ExponentialLR final : public ScalingLR {
 public:
  ExponentialLR(Optimizer& optimizer, double gamma, std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] double factor(std::int64_t epoch) const override;
};

/// Multiplies the rates by `factor` for the first `total_iters` steps.
class ConstantLR final : public ScalingLR {
 public:
  explicit ConstantLR(Optimizer& optimizer, double factor = 1.0 / 3, std::int64_t total_iters = 5,
                      std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] double factor(std::int64_t epoch) const override;
};

/// Multiplies the rates by a factor that goes from `start_factor` to `end_factor` in `total_iters`
/// equal steps, and stays there.
class LinearLR final : public ScalingLR {
 public:
  explicit LinearLR(Optimizer& optimizer, double start_factor = 1.0 / 3, double end_factor = 1,
                    std::int64_t total_iters = 5, std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] double factor(std::int64_t epoch) const override;
};

/// Lowers the rates to `eta_min` over `t_max` steps, along half a cosine. After that they rise.
class CosineAnnealingLR final : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, double t_max, double eta_min = 0,
                    std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t group,
                                   double base_lr) const override;
  [[nodiscard]] std::optional<double> base_for(std::int64_t epoch, double lr) const override;
};

/// Multiplies each group's initial rate by a function of the step.
class LambdaLR final : public LRScheduler {
 public:
  using Function = std::function<double(std::int64_t)>;

  /// One function for all groups, or one for each.
  LambdaLR(Optimizer& optimizer, const std::vector<Function>& lr_lambdas,
           std::int64_t last_epoch = -1);
  LambdaLR(Optimizer& optimizer, const Function& lr_lambda, std::int64_t last_epoch = -1)
      : LambdaLR(optimizer, std::vector{lr_lambda}, last_epoch) {}

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t group,
                                   double base_lr) const override;

  std::vector<Function> functions_;
};

/// Follows one schedule after another, each from its own step 0 and from the groups' initial rates.
/// Step only this one. The others must outlive it, and its saved state leaves out their settings.
class SequentialLR final : public LRScheduler {
 public:
  /// `milestones` are the steps at which each schedule but the first takes over.
  SequentialLR(Optimizer& optimizer, std::vector<const LRScheduler*> schedulers,
               const std::vector<std::int64_t>& milestones, std::int64_t last_epoch = -1);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t group,
                                   double base_lr) const override;
};

/// One number for all groups, or one for each.
struct PerGroup : std::vector<double> {
  PerGroup(double value) : vector{value} {}
  PerGroup(std::initializer_list<double> values) : vector(values) {}
  PerGroup(std::vector<double> values) : vector(std::move(values)) {}
};

struct OneCycleOptions {
  /// Give this, or the next two.
  std::optional<std::int64_t> total_steps = {};
  std::optional<std::int64_t> epochs = {};
  std::optional<std::int64_t> steps_per_epoch = {};
  /// The share of the steps over which the rate rises.
  double pct_start = 0.3;
  /// "cos" or "linear".
  std::string anneal_strategy = "cos";
  /// Move SGD's momentum, or Adam's beta1, against the rate.
  bool cycle_momentum = true;
  PerGroup base_momentum = 0.85;
  PerGroup max_momentum = 0.95;
  /// The first rate is `max_lr` over this.
  double div_factor = 25;
  /// The last rate is the first over this.
  double final_div_factor = 1e4;
  /// Fall back to the first rate as fast as it rose, and only then to the last.
  bool three_phase = false;
  std::int64_t last_epoch = -1;
};

/// Raises the rates to `max_lr`, then lowers them almost to zero. Step it after every batch; it
/// throws after more than the total.
class OneCycleLR final : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, const OneCycleOptions& options);

 private:
  void check(const Settings& settings) const override;
  [[nodiscard]] Hyperparameters at(std::int64_t epoch, std::size_t group,
                                   double base_lr) const override;
};

}  // namespace plait::optim::lr_scheduler
