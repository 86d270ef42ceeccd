#include "plait/optim/optimizer.h"

#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "engine/host.h"
#include "kvstore/reducer.h"
#include "kvstore/store.h"
#include "nn/state.h"
#include "optim/rule.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait::optim {
namespace {

void check_parameter(const Tensor& parameter, std::size_t number) {
  if (!parameter.defined() || !is_floating(parameter.dtype())) {
    fail(ErrorKind::kType, "parameter {} must be a floating tensor; received {}", number,
         describe(parameter));
  }
  if (!parameter.is_leaf()) {
    fail(ErrorKind::kValue,
         "parameter {}, {}, is not a leaf: an operator made it, so it never gets a gradient",
         number, describe(parameter));
  }
  if (may_overlap_itself(parameter.shape().sizes(), parameter.strides())) {
    fail(ErrorKind::kValue, "the elements of parameter {}, {}, share memory; copy it first", number,
         describe(parameter));
  }
}

/// `number` is the first one's position among all the optimizer's parameters.
void check_parameters(const Rule& rule, const TensorList& params, std::size_t number) {
  for (const Tensor& parameter : params) {
    check_parameter(parameter, number++);
    if (rule.check_parameter != nullptr) rule.check_parameter(parameter);
  }
}

Hyperparameters with_defaults(Hyperparameters overrides, const Hyperparameters& defaults) {
  overrides.insert(defaults.begin(), defaults.end());
  return overrides;
}

/// Throws if two are one tensor, or are dense and share memory: their updates would race.
void check_distinct(const TensorList& parameters) {
  std::unordered_set<const TensorImpl*> seen;
  std::vector<std::tuple<const void*, std::int64_t, std::size_t>> starts;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    if (!seen.insert(&parameter.impl()).second) {
      fail(ErrorKind::kValue, "parameter {}, {}, appears more than once", i, describe(parameter));
    }
    if (parameter.size() != 0 && is_dense(parameter, memory_order(parameter))) {
      const TensorImpl& impl = parameter.impl();
      // A new weight has no address until it is used.
      if (impl.storage->data() == nullptr) {
        starts.emplace_back(impl.storage.get(), impl.geometry.offset, i);
      } else {
        starts.emplace_back(impl.buffer().address, 0, i);
      }
    }
  }
  std::ranges::sort(starts);
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const std::size_t first = std::get<2>(starts[i - 1]);
    const std::size_t second = std::get<2>(starts[i]);
    if (may_overlap(parameters[first], parameters[second])) {
      fail(ErrorKind::kValue, "parameters {} and {} share memory", first, second);
    }
  }
}

/// False if it is certain that `check_distinct` would accept `added` beside the groups' parameters.
/// A parameter's memory can be replaced at any time, so no index of the addresses can be kept.
bool may_clash(const std::deque<ParamGroup>& groups, const TensorList& added) {
  // With more than this, sorting all the parameters is quicker than comparing pairs.
  constexpr std::size_t kMostCompared = 32;
  if (added.size() > kMostCompared) return true;
  for (auto parameter = added.begin(); parameter != added.end(); ++parameter) {
    const auto clashes = [&](const Tensor& earlier) {
      return earlier.is(*parameter) || may_overlap(earlier, *parameter);
    };
    if (std::any_of(added.begin(), parameter, clashes)) return true;
    for (const ParamGroup& group : groups) {
      if (std::ranges::any_of(group.params(), clashes)) return true;
    }
  }
  return false;
}

}  // namespace

Optimizer::Optimizer(const Rule& rule, const std::vector<GroupOptions>& groups,
                     Hyperparameters defaults, const std::optional<kvstore::KVStore>& store,
                     kvstore::Shard shard)
    : rule_(rule), defaults_(std::move(defaults)) {
  // The defaults are checked even if every group overrides them.
  naming_errors(rule.name, [&] { return ParamGroup(rule, {}, defaults_); });
  if (std::ranges::all_of(groups, &TensorList::empty, &GroupOptions::params)) {
    fail(ErrorKind::kValue, "{}: there are no parameters to optimize", rule.name);
  }
  refuse_while_static("making or extending an optimizer", "do it outside the function");
  // Not through `add_param_group`, which looks at all the earlier groups each time.
  naming_errors(rule.name, [&] {
    TensorList all;
    for (const GroupOptions& group : groups) {
      check_parameters(rule, group.params, all.size());
      all.insert(all.end(), group.params.begin(), group.params.end());
    }
    check_distinct(all);
    for (const GroupOptions& group : groups)
      groups_.emplace_back(rule, group.params, with_defaults(group.overrides, defaults_));
  });
  if (!store && shard != kvstore::Shard::kNone)
    fail(ErrorKind::kValue, "{}: shard needs a kvstore, whose ranks hold the shards", rule.name);
  if (store) connect(*store, shard);
}

void Optimizer::connect(const kvstore::KVStore& store, kvstore::Shard shard) {
  if (reducer_) fail(ErrorKind::kRuntime, "{}: it has a kvstore already", rule_.name);
  kvstore::Group& ranks = store.impl()->group;
  if (shard != kvstore::Shard::kNone) {
    require_shardable(rule_, "leave out shard");
    if (ranks.is_part_of_job()) {
      fail(ErrorKind::kValue,
           "{}: a checkpoint takes one shard from each rank of the job, so a store from split "
           "cannot shard",
           rule_.name);
    }
  }
  if (store.num_workers() == 1) return;
  auto reducer =
      std::make_shared<kvstore::GradientReducer>(ranks, store.impl()->compression, shard);
  naming_errors(rule_.name, [&] { share_groups(*reducer, 0); });
  reducer_ = std::move(reducer);
}

void Optimizer::share_groups(kvstore::GradientReducer& reducer, std::size_t first) {
  TensorList added;
  for (std::size_t g = first; g < groups_.size(); ++g)
    added.insert(added.end(), groups_[g].params().begin(), groups_[g].params().end());
  const auto shares = reducer.add_parameters(added);
  TensorList weights;
  const nn::NamedTensors rest = nn::other_model_state(added, &weights);
  reducer.add_other_state(rest, weights);
  auto next = shares.begin();
  for (std::size_t g = first; g < groups_.size(); ++g) {
    for (auto& share : groups_[g].shares_) share = *next++;
  }
}

Accumulation::Accumulation(std::shared_ptr<kvstore::GradientReducer> reducer)
    : reducer_(std::move(reducer)), was_on_(reducer_ && reducer_->set_deferring(true)) {}

Accumulation::~Accumulation() {
  if (reducer_) reducer_->set_deferring(was_on_);
}

ParamGroup& Optimizer::add_param_group(const TensorList& params, const Hyperparameters& overrides) {
  refuse_while_static("making or extending an optimizer", "do it outside the function");
  naming_errors(rule_.name, [&] {
    std::size_t count = 0;
    for (const ParamGroup& group : groups_) count += group.params().size();
    check_parameters(rule_, params, count);
    if (may_clash(groups_, params)) {
      TensorList all;
      for (const ParamGroup& group : groups_) {
        all.insert(all.end(), group.params().begin(), group.params().end());
      }
      all.insert(all.end(), params.begin(), params.end());
      check_distinct(all);
    }
    groups_.emplace_back(rule_, params, with_defaults(overrides, defaults_));
    if (reducer_) share_groups(*reducer_, groups_.size() - 1);
  });
  return groups_.back();
}

ParamGroup& Optimizer::param_group(std::size_t index) {
  if (index >= groups_.size()) {
    fail(ErrorKind::kIndex, "{}: there is no group {} among {}", rule_.name, index, groups_.size());
  }
  return groups_[index];
}

void Optimizer::set_lr(double lr) {
  const engine::Uninterruptible all_or_nothing;
  for (std::size_t i = 0; i < group_count(); ++i) param_group(i).set_lr(lr);
}

void Optimizer::guard_groups() const {
  StaticTracer* tracer = static_tracer();
  if (tracer == nullptr) return;
  tracer->guard([this, alive = lifetime_.watch(),
                 count = groups_.size()] { return !alive.expired() && groups_.size() == count; },
                "an optimizer's groups");
}

void Optimizer::zero_grad(bool set_to_none) const {
  guard_groups();
  if (reducer_) reducer_->drop_deferred();
  for (const ParamGroup& group : groups_) nn::reset_grads(group.params(), set_to_none);
}

}  // namespace plait::optim
