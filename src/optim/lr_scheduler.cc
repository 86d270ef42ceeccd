// What all schedules share: moving between steps, saving and restoring.

#include "plait/optim/lr_scheduler.h"

#include <cmath>

#include "core/fail.h"
#include "engine/host.h"
#include "optim/range.h"
#include "optim/state_reader.h"
#include "plait/ops/creation.h"
#include "tensor/tracer.h"

namespace plait::optim::lr_scheduler {
namespace {

/// Beyond it, float64 cannot count steps.
constexpr std::int64_t kMostSteps = std::int64_t{1} << 53;

void set_groups(Optimizer& optimizer, const std::vector<Hyperparameters>& changes) {
  for (const Hyperparameters& change : changes) {
    check_range("the learning rate", change.at("lr"), Range::kNonNegative);
  }
  const engine::Uninterruptible all_or_nothing;
  for (std::size_t i = 0; i < changes.size(); ++i) optimizer.param_group(i).set(changes[i]);
}

}  // namespace

LRScheduler::LRScheduler(std::string name, Optimizer& optimizer, Settings settings)
    : optimizer_(optimizer), name_(std::move(name)), settings_(std::move(settings)) {}

double LRScheduler::setting(const std::string& name, std::size_t group) const {
  return settings_.at(name).at(group);
}

void LRScheduler::start(std::int64_t last_epoch) {
  naming_errors(name_, [&] {
    check(settings_);
    if (last_epoch < -1 || last_epoch >= kMostSteps) {
      fail(ErrorKind::kValue, "last_epoch must be -1 or a count; received {}", last_epoch);
    }
    std::vector<double> initial_lrs;
    std::vector<double> base_lrs;
    for (std::size_t i = 0; i < optimizer_.group_count(); ++i) {
      const ParamGroup& group = optimizer_.param_group(i);
      if (last_epoch >= 0 && !group.initial_lr) {
        fail(ErrorKind::kValue,
             "last_epoch is {}, but group {} has no initial_lr; load the optimizer's state first",
             last_epoch, i);
      }
      initial_lrs.push_back(group.initial_lr.value_or(group.lr()));
      const bool starts_from_current = last_epoch < 0 && base_for(0, group.lr());
      base_lrs.push_back(starts_from_current ? group.lr() : initial_lrs.back());
    }
    move_to(last_epoch + 1, std::move(base_lrs));
    for (std::size_t i = 0; i < initial_lrs.size(); ++i) {
      optimizer_.param_group(i).initial_lr = initial_lrs[i];
    }
  });
}

void LRScheduler::step() {
  if (StaticTracer* tracer = static_tracer()) {
    tracer->guard([alive = lifetime_.watch()] { return !alive.expired(); }, "the schedule");
    return tracer->repeat_on_host(&optimizer_.param_group(0), [this] { step(); });
  }
  naming_errors(name_, [&] {
    if (base_lrs_.empty()) fail(ErrorKind::kRuntime, "its constructor must call start()");
    std::vector<double> base_lrs = base_lrs_;
    for (std::size_t i = 0; i < optimizer_.group_count(); ++i) {
      const double lr = optimizer_.param_group(i).lr();
      const bool is_new = i >= base_lrs_.size();
      if (!is_new && lr == last_lrs_[i]) continue;
      const std::optional<double> base = base_for(last_epoch_, lr);
      if (is_new && !base) {
        fail(ErrorKind::kValue, "it was made for {} groups, but the optimizer now has {}",
             base_lrs_.size(), optimizer_.group_count());
      }
      if (is_new) base_lrs.push_back(lr);
      // No base gives another rate at a step where the schedule touches its floor.
      if (base && std::isfinite(*base)) base_lrs[i] = *base;
    }
    move_to(last_epoch_ + 1, std::move(base_lrs));
  });
}

void LRScheduler::move_to(std::int64_t epoch, std::vector<double> base_lrs) {
  std::vector<Hyperparameters> changes;
  std::vector<double> lrs;
  lrs.reserve(base_lrs.size());
  for (std::size_t i = 0; i < base_lrs.size(); ++i) {
    const Hyperparameters& change = changes.emplace_back(at(epoch, i, base_lrs[i]));
    if (!change.contains("lr")) fail(ErrorKind::kValue, "at() must give 'lr'");
    lrs.push_back(change.at("lr"));
  }
  set_groups(optimizer_, changes);
  last_epoch_ = epoch;
  base_lrs_ = std::move(base_lrs);
  last_lrs_ = std::move(lrs);
}

std::map<std::string, const LRScheduler*> LRScheduler::with_parts() const {
  std::map<std::string, const LRScheduler*> all = {{"", this}};
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    for (const auto& [prefix, part] : parts_[i]->with_parts())
      all[fmt::format("schedules.{}.{}", i, prefix)] = part;
  }
  return all;
}

StateDict LRScheduler::state_dict() const {
  std::vector<double> current_lrs(base_lrs_.size());
  for (std::size_t i = 0; i < current_lrs.size(); ++i)
    current_lrs[i] = optimizer_.param_group(i).lr();
  StateDict saved = {{"last_epoch", full({}, last_epoch_)},
                     {"base_lrs", asarray(base_lrs_)},
                     {"last_lrs", asarray(last_lrs_)},
                     {"current_lrs", asarray(current_lrs)}};
  for (const auto& [prefix, each] : with_parts()) {
    for (const auto& [name, values] : each->settings_) saved[prefix + name] = asarray(values);
  }
  return saved;
}

void LRScheduler::load_state_dict(const StateDict& state) {
  naming_errors(name_ + ".load_state_dict", [&] {
    StateReader reader(state);
    const std::size_t groups = base_lrs_.size();
    const std::int64_t epoch = reader.take_count("last_epoch");
    std::vector<double> base_lrs = reader.take_numbers("base_lrs", groups);
    std::vector<double> last_lrs = reader.take_numbers("last_lrs", groups);
    const std::vector<double> current_lrs = reader.take_numbers("current_lrs", groups);
    std::map<const LRScheduler*, Settings> loaded;
    for (const auto& [prefix, each] : with_parts()) {
      Settings& settings = loaded[each] = each->settings_;
      for (auto& [name, values] : settings) {
        // The first release did not save those of the parts.
        if (each == this || reader.has(prefix + name))
          values = reader.take_numbers(prefix + name, values.size());
      }
      each->check(settings);
    }
    reader.finish();

    const auto swap_settings = [&] {
      for (auto& [each, settings] : loaded) each->settings_.swap(settings);
    };
    swap_settings();
    try {
      std::vector<Hyperparameters> changes;
      for (std::size_t i = 0; i < groups; ++i) {
        check_range("a base rate", base_lrs[i], Range::kAny);
        changes.emplace_back(at(epoch, i, base_lrs[i]))["lr"] = current_lrs[i];
      }
      set_groups(optimizer_, changes);
    } catch (...) {
      swap_settings();
      throw;
    }
    last_epoch_ = epoch;
    base_lrs_ = std::move(base_lrs);
    last_lrs_ = std::move(last_lrs);
  });
}

}  // namespace plait::optim::lr_scheduler
