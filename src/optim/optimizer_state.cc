// Saving and restoring an optimizer.

#include <algorithm>

#include "core/element.h"
#include "core/fail.h"
#include "engine/host.h"
#include "optim/rule.h"
#include "optim/state_reader.h"
#include "plait/ops/creation.h"
#include "plait/optim/optimizer.h"

namespace plait::optim {
namespace {

std::string group_key(std::size_t group, std::string_view name) {
  return fmt::format("param_groups.{}.{}", group, name);
}

std::string state_key(std::size_t parameter, std::string_view name) {
  return fmt::format("state.{}.{}", parameter, name);
}

/// Gives `held` the value of `loaded`, where undefined means zeros, and keeps its identity.
void replace(Tensor& held, const Tensor& loaded) {
  if (!held.defined()) {
    held = loaded;
  } else if (loaded.defined()) {
    held.set_data(loaded);
  } else {
    held.assign(0);
  }
}

}  // namespace

StateDict Optimizer::state_dict() {
  StateDict saved;
  std::size_t number = 0;
  for (std::size_t g = 0; g < group_count(); ++g) {
    ParamGroup& group = groups_[g];
    saved[group_key(g, "size")] = full({}, group.params_.size());
    Hyperparameters hyperparameters = group.hyperparameters();
    if (group.initial_lr) hyperparameters["initial_lr"] = *group.initial_lr;
    for (const auto& [name, value] : hyperparameters) {
      saved[group_key(g, name)] = full({}, value, {.dtype = float64});
    }
    for (std::size_t i = 0; i < group.params_.size(); ++i, ++number) {
      for (const auto& [name, x] : group.state(i)) saved[state_key(number, name)] = x;
    }
  }
  return saved;
}

/// One group's share of a saved state, checked and copied but not yet in place.
class Optimizer::Load {
 public:
  Load(ParamGroup& group, std::size_t number, std::size_t first_parameter, StateReader& reader)
      : group_(group) {
    const std::int64_t size = reader.take_count(group_key(number, "size"));
    if (size != std::ssize(group.params_)) {
      fail(ErrorKind::kValue, "group {} has {} parameters, but was saved with {}", number,
           group.params_.size(), size);
    }
    for (const HyperparameterSpec& spec : group.rule_.hyperparameters) {
      hyperparameters_.emplace(spec.name, reader.take_number(group_key(number, spec.name)));
    }
    if (const std::string key = group_key(number, "initial_lr"); reader.has(key)) {
      initial_lr_ = reader.take_number(key);
      check_range(key, *initial_lr_, Range::kNonNegative);
    }
    const std::size_t used = group.rule_.moments_used(group.values_with(hyperparameters_));
    for (const Tensor& parameter : group.params_) {
      const std::size_t place = first_parameter++;
      if (group.rule_.is_custom()) {
        custom_states_.push_back(read_custom_state(parameter, place, reader));
      } else {
        states_.push_back(read_state(parameter, place, used, reader));
      }
    }
  }

  void commit() const {
    group_.set(hyperparameters_);
    group_.initial_lr = initial_lr_;
    std::ranges::copy(custom_states_, group_.custom_states_.begin());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      ParamGroup::State& held = group_.states_[i];
      replace(held.step, states_[i].step);
      for (std::size_t m = 0; m < held.moments.size(); ++m) {
        replace(held.moments[m], states_[i].moments[m]);
      }
    }
  }

 private:
  static ParamGroup::CustomState read_custom_state(const Tensor& parameter, std::size_t number,
                                                   StateReader& reader) {
    ParamGroup::CustomState state;
    if (!reader.has(state_key(number, "step"))) return state;
    state.step = reader.take_count(state_key(number, "step"));
    for (const auto& [name, x] : reader.take_all_under(state_key(number, ""))) {
      state.tensors[name] = copy_for(parameter, x, x.dtype());
    }
    return state;
  }

  ParamGroup::State read_state(const Tensor& parameter, std::size_t number, std::size_t used,
                               StateReader& reader) const {
    const std::span<const std::string_view> names = group_.rule_.moments;
    const auto is_saved = [&](std::string_view name) {
      return reader.has(state_key(number, name));
    };
    ParamGroup::State state;
    if (!is_saved("step") && std::ranges::none_of(names, is_saved)) return state;
    state.step =
        full({}, reader.take_count(state_key(number, "step")), {.device = parameter.device()});
    for (std::size_t m = 0; m < names.size(); ++m) {
      if (m >= used && !is_saved(names[m])) continue;
      state.moments[m] =
          copy_for(parameter, reader.take(state_key(number, names[m]), parameter.shape()),
                   compute_dtype(parameter.dtype()));
    }
    return state;
  }

  ParamGroup& group_;
  Hyperparameters hyperparameters_;
  std::optional<double> initial_lr_;
  std::vector<ParamGroup::State> states_;
  std::vector<ParamGroup::CustomState> custom_states_;
};

void Optimizer::load_state_dict(const StateDict& state) {
  std::vector<Load> loads;
  naming_errors(fmt::format("{}.load_state_dict", rule_.name), [&] {
    StateReader reader(state);
    std::size_t first_parameter = 0;
    for (std::size_t g = 0; g < group_count(); ++g) {
      loads.emplace_back(groups_[g], g, first_parameter, reader);
      first_parameter += groups_[g].params().size();
    }
    reader.finish();
  });
  const engine::Uninterruptible all_or_nothing;
  for (const Load& load : loads) load.commit();
}

}  // namespace plait::optim
