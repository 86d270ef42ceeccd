// The formulas of the schedules.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "optim/range.h"
#include "plait/optim/lr_scheduler.h"

namespace plait::optim::lr_scheduler {
namespace {

using Settings = std::map<std::string, std::vector<double>>;

void check_setting(const Settings& settings, const std::string& name, Range range) {
  for (const double value : settings.at(name)) check_range(name, value, range);
}

/// `values`, or its only one, for each group.
template <class T>
std::vector<T> for_each_group(const Optimizer& optimizer, std::string_view name,
                              const std::vector<T>& values) {
  if (values.size() == 1) return std::vector<T>(optimizer.group_count(), values[0]);
  if (values.size() != optimizer.group_count()) {
    fail(ErrorKind::kValue, "{} has {} entries, but the optimizer has {} groups", name,
         values.size(), optimizer.group_count());
  }
  return values;
}

/// It falls from 1 to 0 as `progress` goes from 0 to 1.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double total_steps(const OneCycleOptions& options) {
  if (options.total_steps) return static_cast<double>(*options.total_steps);
  if (!options.epochs || !options.steps_per_epoch) {
    fail(ErrorKind::kValue, "give total_steps, or both epochs and steps_per_epoch");
  }
  const auto epochs = static_cast<double>(*options.epochs);
  const auto steps_per_epoch = static_cast<double>(*options.steps_per_epoch);
  check_range("epochs", epochs, Range::kPositive);
  check_range("steps_per_epoch", steps_per_epoch, Range::kPositive);
  return epochs * steps_per_epoch;
}

Settings one_cycle_settings(const Optimizer& optimizer, const PerGroup& max_lr,
                            const OneCycleOptions& options) {
  if (options.anneal_strategy != "cos" && options.anneal_strategy != "linear") {
    fail(ErrorKind::kValue, "anneal_strategy must be 'cos' or 'linear'; received '{}'",
         options.anneal_strategy);
  }
  const auto flag = [](bool value) { return std::vector{value ? 1.0 : 0.0}; };
  return {{"max_lr", for_each_group(optimizer, "max_lr", max_lr)},
          {"total_steps", {total_steps(options)}},
          {"pct_start", {options.pct_start}},
          {"linear", flag(options.anneal_strategy == "linear")},
          {"cycle_momentum", flag(options.cycle_momentum)},
          {"base_momentum", for_each_group(optimizer, "base_momentum", options.base_momentum)},
          {"max_momentum", for_each_group(optimizer, "max_momentum", options.max_momentum)},
          {"div_factor", {options.div_factor}},
          {"final_div_factor", {options.final_div_factor}},
          {"three_phase", flag(options.three_phase)}};
}

bool has_betas(const Optimizer& optimizer) { return optimizer.defaults().contains("beta1"); }

/// Where a phase of the cycle starts or ends.
struct Knot {
  double step;
  double lr;
  double momentum;
};

std::vector<double> as_setting(const std::vector<std::int64_t>& steps) {
  return {steps.begin(), steps.end()};
}

std::size_t count_reached(const std::vector<double>& milestones, std::int64_t epoch) {
  return std::ranges::count_if(milestones,
                               [&](double step) { return step <= static_cast<double>(epoch); });
}

}  // namespace

Hyperparameters ScalingLR::at(std::int64_t epoch, std::size_t /*group*/, double base_lr) const {
  return {{"lr", base_lr * factor(epoch)}};
}

std::optional<double> ScalingLR::base_for(std::int64_t epoch, double lr) const {
  return lr / factor(epoch);
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma, std::int64_t last_epoch)
    : ScalingLR("StepLR", optimizer,
                {{"step_size", {static_cast<double>(step_size)}}, {"gamma", {gamma}}}) {
  start(last_epoch);
}

void StepLR::check(const Settings& settings) const {
  check_setting(settings, "step_size", Range::kPositive);
  check_setting(settings, "gamma", Range::kNonNegative);
}

double StepLR::factor(std::int64_t epoch) const {
  return std::pow(setting("gamma"), std::floor(static_cast<double>(epoch) / setting("step_size")));
}

MultiStepLR::MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones,
                         double gamma, std::int64_t last_epoch)
    : ScalingLR("MultiStepLR", optimizer,
                {{"milestones", as_setting(milestones)}, {"gamma", {gamma}}}) {
  start(last_epoch);
}

void MultiStepLR::check(const Settings& settings) const {
  check_setting(settings, "milestones", Range::kNonNegative);
  check_setting(settings, "gamma", Range::kNonNegative);
}

double MultiStepLR::factor(std::int64_t epoch) const {
  return std::pow(setting("gamma"), count_reached(all_of_setting("milestones"), epoch));
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma, std::int64_t last_epoch)
    : ScalingLR("ExponentialLR", optimizer, {{"gamma", {gamma}}}) {
  start(last_epoch);
}

void ExponentialLR::check(const Settings& settings) const {
  check_setting(settings, "gamma", Range::kNonNegative);
}

double ExponentialLR::factor(std::int64_t epoch) const { return std::pow(setting("gamma"), epoch); }

ConstantLR::ConstantLR(Optimizer& optimizer, double factor, std::int64_t total_iters,
                       std::int64_t last_epoch)
    : ScalingLR("ConstantLR", optimizer,
                {{"factor", {factor}}, {"total_iters", {static_cast<double>(total_iters)}}}) {
  start(last_epoch);
}

void ConstantLR::check(const Settings& settings) const {
  check_setting(settings, "factor", Range::kUpToOne);
  check_setting(settings, "total_iters", Range::kNonNegative);
}

double ConstantLR::factor(std::int64_t epoch) const {
  return static_cast<double>(epoch) < setting("total_iters") ? setting("factor") : 1;
}

LinearLR::LinearLR(Optimizer& optimizer, double start_factor, double end_factor,
                   std::int64_t total_iters, std::int64_t last_epoch)
    : ScalingLR("LinearLR", optimizer,
                {{"start_factor", {start_factor}},
                 {"end_factor", {end_factor}},
                 {"total_iters", {static_cast<double>(total_iters)}}}) {
  start(last_epoch);
}

void LinearLR::check(const Settings& settings) const {
  check_setting(settings, "start_factor", Range::kUpToOne);
  check_setting(settings, "end_factor", Range::kUpToOne);
  check_setting(settings, "total_iters", Range::kNonNegative);
}

double LinearLR::factor(std::int64_t epoch) const {
  const auto step = static_cast<double>(epoch);
  const double total = setting("total_iters");
  return std::lerp(setting("start_factor"), setting("end_factor"), step < total ? step / total : 1);
}

SequentialLR::SequentialLR(Optimizer& optimizer, std::vector<const LRScheduler*> schedulers,
                           const std::vector<std::int64_t>& milestones, std::int64_t last_epoch)
    : LRScheduler("SequentialLR", optimizer, {{"milestones", as_setting(milestones)}}) {
  parts_ = std::move(schedulers);
  start(last_epoch);
}

void SequentialLR::check(const Settings& settings) const {
  const std::vector<double>& milestones = settings.at("milestones");
  if (milestones.size() + 1 != parts_.size()) {
    fail(ErrorKind::kValue, "needs one more schedule than milestones; received {} and {}",
         parts_.size(), milestones.size());
  }
  check_setting(settings, "milestones", Range::kNonNegative);
  if (!std::ranges::is_sorted(milestones)) fail(ErrorKind::kValue, "the milestones must not fall");
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const LRScheduler* each = parts_[i];
    if (each == nullptr || &each->optimizer_ != &optimizer_ ||
        each->base_lrs_.size() < optimizer_.group_count()) {
      fail(ErrorKind::kValue, "schedule {} was not made for this optimizer and all its groups", i);
    }
  }
}

Hyperparameters SequentialLR::at(std::int64_t epoch, std::size_t group, double base_lr) const {
  const std::size_t turn = count_reached(all_of_setting("milestones"), epoch);
  const auto first = turn == 0 ? 0 : static_cast<std::int64_t>(setting("milestones", turn - 1));
  return parts_[turn]->at(epoch - first, group, base_lr);
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, double t_max, double eta_min,
                                     std::int64_t last_epoch)
    : LRScheduler("CosineAnnealingLR", optimizer, {{"T_max", {t_max}}, {"eta_min", {eta_min}}}) {
  start(last_epoch);
}

void CosineAnnealingLR::check(const Settings& settings) const {
  check_setting(settings, "T_max", Range::kPositive);
  check_setting(settings, "eta_min", Range::kNonNegative);
}

Hyperparameters CosineAnnealingLR::at(std::int64_t epoch, std::size_t /*group*/,
                                      double base_lr) const {
  const double height = half_cosine(static_cast<double>(epoch) / setting("T_max"));
  // The base may be negative if it was worked out from a rate below `eta_min`.
  return {{"lr", std::max(std::lerp(setting("eta_min"), base_lr, height), 0.0)}};
}

std::optional<double> CosineAnnealingLR::base_for(std::int64_t epoch, double lr) const {
  const double height = half_cosine(static_cast<double>(epoch) / setting("T_max"));
  return setting("eta_min") + (lr - setting("eta_min")) / height;
}

LambdaLR::LambdaLR(Optimizer& optimizer, const std::vector<Function>& lr_lambdas,
                   std::int64_t last_epoch)
    : LRScheduler("LambdaLR", optimizer, {}),
      functions_(for_each_group(optimizer, "LambdaLR: lr_lambda", lr_lambdas)) {
  start(last_epoch);
}

void LambdaLR::check(const Settings& /*settings*/) const {
  for (const Function& function : functions_) {
    if (!function) fail(ErrorKind::kType, "lr_lambda must be a function");
  }
}

Hyperparameters LambdaLR::at(std::int64_t epoch, std::size_t group, double base_lr) const {
  return {{"lr", base_lr * functions_[group](epoch)}};
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, const OneCycleOptions& options)
    : LRScheduler("OneCycleLR", optimizer, naming_errors("OneCycleLR", [&] {
                    const bool has_momentum =
                        has_betas(optimizer) || optimizer.defaults().contains("momentum");
                    if (options.cycle_momentum && !has_momentum)
                      fail(ErrorKind::kValue,
                           "the optimizer has no momentum; pass cycle_momentum=False");
                    return one_cycle_settings(optimizer, max_lr, options);
                  })) {
  start(options.last_epoch);
  for (std::size_t i = 0; i < optimizer.group_count(); ++i) {
    optimizer.param_group(i).initial_lr = setting("max_lr", i) / setting("div_factor");
  }
}

void OneCycleLR::check(const Settings& settings) const {
  check_setting(settings, "max_lr", Range::kNonNegative);
  check_setting(settings, "pct_start", Range::kUpToOne);
  for (const char* name : {"total_steps", "div_factor", "final_div_factor"}) {
    check_setting(settings, name, Range::kPositive);
  }
  for (const char* name : {"base_momentum", "max_momentum"}) {
    check_setting(settings, name, has_betas(optimizer_) ? Range::kBelowOne : Range::kNonNegative);
  }
}

Hyperparameters OneCycleLR::at(std::int64_t epoch, std::size_t group, double /*base_lr*/) const {
  const auto step = static_cast<double>(epoch);
  const double total = setting("total_steps");
  if (step > total) fail(ErrorKind::kValue, "step {} is beyond the total of {}", epoch, total);

  const double peak_lr = setting("max_lr", group);
  const double first_lr = peak_lr / setting("div_factor");
  const double high = setting("max_momentum", group);
  const double peak_step = setting("pct_start") * total - 1;
  std::vector<Knot> knots = {{0, first_lr, high},
                             {peak_step, peak_lr, setting("base_momentum", group)}};
  if (setting("three_phase") != 0) knots.push_back({2 * peak_step, first_lr, high});
  knots.push_back({total - 1, first_lr / setting("final_div_factor"), high});

  std::size_t next = 1;
  while (next + 1 < knots.size() && step > knots[next].step) ++next;
  const Knot& from = knots[next - 1];
  const Knot& to = knots[next];
  const double progress = to.step > from.step ? (step - from.step) / (to.step - from.step) : 1;
  // The step after the last update lies past the last knot, where a line would go below zero.
  const double left = setting("linear") != 0 ? std::max(1 - progress, 0.0) : half_cosine(progress);

  Hyperparameters values = {{"lr", std::lerp(to.lr, from.lr, left)}};
  if (setting("cycle_momentum") != 0) {
    values[has_betas(optimizer_) ? "beta1" : "momentum"] =
        std::lerp(to.momentum, from.momentum, left);
  }
  return values;
}

}  // namespace plait::optim::lr_scheduler
