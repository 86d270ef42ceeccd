// Saving and restoring an optimizer.

#include <algorithm>

#include "core/element.h"
#include "core/fail.h"
#include "engine/host.h"
#include "kvstore/partition.h"
#include "nn/pending_load.h"
#include "optim/rule.h"
#include "optim/state_reader.h"
#include "plait/ops/creation.h"
#include "plait/optim/optimizer.h"
#include "tensor/deferred.h"
#include "tensor/tensor_impl.h"

namespace plait::optim {
namespace {

std::string group_key(std::size_t group, std::string_view name) {
  return fmt::format("param_groups.{}.{}", group, name);
}

std::string state_key(std::size_t parameter, std::string_view name) {
  return fmt::format("state.{}.{}", parameter, name);
}

/// A tensor that is still in a checkpoint goes into the memory of `held` if that fits.
Tensor loaded_moment(const Tensor& parameter, const kvstore::Share* share, const Tensor& held,
                     const Tensor& saved) {
  const DType dtype = compute_dtype(parameter.dtype());
  const bool fits = nn::is_placeholder(saved) && held.defined() && held.dtype() == dtype &&
                    held.device() == parameter.device();
  if (!fits && share == nullptr) return copy_for(parameter, saved, dtype);
  Tensor target = fits ? held : share->zeros(dtype);
  nn::load_into(target, saved);
  return target;
}

/// Gives `held` the value of `loaded`, where undefined means zeros, and keeps its identity.
void replace(Tensor& held, const Tensor& loaded) {
  if (!held.defined()) {
    held = loaded;
  } else if (loaded.defined()) {
    held.set_data(loaded);
  } else {
    // New memory, so that an earlier `state_dict` can still take the load back.
    held.set_data(deferred_zeros(held.shape(), held.dtype(), held.device(), memory_order(held)));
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
  /// `places` has the number under which each parameter was saved.
  Load(ParamGroup& group, std::size_t number, std::span<const std::size_t> places,
       StateReader& reader)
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
    const std::size_t used = group.rule_.moments_in(group.values_with(hyperparameters_));
    for (std::size_t i = 0; i < group.params_.size(); ++i) {
      if (group.rule_.is_custom()) {
        custom_states_.push_back(read_custom_state(group.params_[i], places[i], reader));
      } else {
        states_.push_back(read_state(i, places[i], used, reader));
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

  ParamGroup::State read_state(std::size_t index, std::size_t number, std::size_t used,
                               StateReader& reader) const {
    const Tensor& parameter = group_.params_[index];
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
          loaded_moment(parameter, group_.shares_[index].get(), group_.states_[index].moments[m],
                        reader.take(state_key(number, names[m]), parameter.shape()));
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
    // Python keeps its groups' other keys there.
    reader.take_all_under("group_keys.");
    std::size_t saved_groups = 0;
    while (reader.has(group_key(saved_groups, "size"))) ++saved_groups;
    if (saved_groups > 0 && saved_groups != group_count()) {
      fail(ErrorKind::kValue, "the state has {} parameter groups, but the optimizer has {}",
           saved_groups, group_count());
    }
    TensorList all;
    for (const ParamGroup& group : groups_)
      all.insert(all.end(), group.params().begin(), group.params().end());
    const std::vector<std::size_t> places = nn::saved_positions(all);
    std::size_t first_parameter = 0;
    for (std::size_t g = 0; g < group_count(); ++g) {
      loads.emplace_back(groups_[g], g, std::span(places).subspan(first_parameter), reader);
      first_parameter += groups_[g].params().size();
    }
    reader.finish();
  });
  const engine::Uninterruptible all_or_nothing;
  for (const Load& load : loads) load.commit();
}

}  // namespace plait::optim
