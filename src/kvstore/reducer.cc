#include "kvstore/reducer.h"

#include <algorithm>
#include <bit>

#include "core/element.h"
#include "core/fail.h"
#include "engine/engine.h"
#include "engine/host.h"
#include "operator/update/multi_tensor.h"
#include "plait/autocast.h"
#include "plait/autograd.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/rank_draws.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait::kvstore {
namespace {

using autograd::Leaf;

/// The first bucket is small, so that reduction starts early in the backward pass.
constexpr std::int64_t kFirstBucketBytes = std::int64_t{1} << 20;
constexpr std::int64_t kBucketBytes = std::int64_t{8} << 20;

/// All ranks make them in one order.
std::atomic<std::int64_t> reducers_made = 0;

Tensor flattened(const Tensor& x, const AxisOrder& order) {
  return permute_dims(x, order).reshape({x.size()});
}

/// A view of `flat` with the shape and layout of `model`.
Tensor unflattened(const Tensor& flat, const Tensor& model) {
  const AxisOrder order = memory_order(model);
  Shape in_memory;
  for (const std::int64_t axis : order) in_memory.push_back(model.shape(axis));
  return permute_dims(flat.reshape(in_memory), inverse_permutation(order)).detach();
}

}  // namespace

class GradientReducer::Pass final : public Round {
 public:
  Pass(std::shared_ptr<GradientReducer> reducer, const std::vector<int>& reached,
       const autograd::PassWeights& weights)
      : reducer_(std::move(reducer)),
        rank_weight_(weights.of_rank),
        batches_(weights.batches),
        members_(reducer_->members_),
        has_backlog_(reducer_->backlog_->grad().defined()),
        sums_(members_.size()),
        bucket_of_(members_.size(), -1) {
    if (reducer_->defers_) return;
    if (static_tracer() == nullptr) reducer_->check_drift();
    make_buckets();
    for (const int leaf : reached) {
      if (bucket_of_[leaf] >= 0) ++buckets_[bucket_of_[leaf]].awaited;
    }
  }

  void add(int leaf, Tensor gradient) override {
    if (gradient.defined()) sums_[leaf] = weighted(gradient);
    if (bucket_of_[leaf] >= 0) --buckets_[bucket_of_[leaf]].awaited;
  }

  bool advance() override {
    while (sent_ < buckets_.size() && buckets_[sent_].awaited == 0) send(sent_++);
    return sent_ == buckets_.size();
  }

  void finish() override {
    while (sent_ < buckets_.size()) send(sent_++);
    if (reducer_->defers_) return keep_for_later();
    if (has_backlog_) reducer_->forget();
    for (const Bucket& bucket : buckets_) deliver(bucket);
  }

 private:
  /// Its tensor has each member's elements, and then for each the number of ranks that used it.
  struct Bucket {
    Device device;
    DType dtype;
    std::vector<int> members = {};
    std::int64_t bytes = 0;
    int awaited = 0;
    std::vector<bool> was_used = {};
    Tensor flat = {};
  };
  struct Weight {
    Tensor value;
    Tensor is_zero;
  };

  /// They depend only on which parameters are trained, and on their types. The last layers come
  /// first, as their gradients do.
  void make_buckets() {
    for (int index = static_cast<int>(members_.size()) - 1; index >= 0; --index) {
      const Tensor& parameter = members_[index].parameter;
      if (!parameter.requires_grad() || members_[index].leaf->sync_place().sync != reducer_)
        continue;
      const DType dtype = compute_dtype(parameter.dtype());
      const auto open = std::find_if(buckets_.rbegin(), buckets_.rend(), [&](const Bucket& bucket) {
        return bucket.dtype == dtype && bucket.device == parameter.device();
      });
      int place = static_cast<int>(buckets_.rend() - open) - 1;
      if (place < 0 || buckets_[place].bytes >= (place == 0 ? kFirstBucketBytes : kBucketBytes)) {
        place = static_cast<int>(buckets_.size());
        buckets_.push_back({parameter.device(), dtype});
      }
      buckets_[place].members.push_back(index);
      buckets_[place].bytes += parameter.size().value() * itemsize(dtype);
      bucket_of_[index] = place;
    }
    // Odd sizes go last, so that the others stay aligned for vector loads.
    constexpr std::int64_t kAlignment = 16;
    for (Bucket& bucket : buckets_) {
      std::ranges::stable_partition(bucket.members, [&](int index) {
        return members_[index].parameter.size().value() % kAlignment == 0;
      });
    }
  }

  /// A rank with no samples adds zeros, even if its mean over nothing has made NaN.
  Tensor weighted(const Tensor& gradient) {
    const DType dtype = compute_dtype(gradient.dtype());
    auto weight = std::ranges::find_if(weights_, [&](const Weight& each) {
      return each.value.dtype() == dtype && each.value.device() == gradient.device();
    });
    if (weight == weights_.end()) {
      const Tensor value = rank_weight_.to(gradient.device()).astype(dtype);
      weight = weights_.insert(weight, {value, value == 0});
    }
    return where(weight->is_zero, 0, gradient * weight->value);
  }

  Tensor take_sum(int index) {
    Tensor sum = std::move(sums_[index]);
    const Tensor earlier = has_backlog_ ? members_[index].deferred->grad() : Tensor();
    if (!earlier.defined()) return sum;
    return sum.defined() ? earlier + sum : earlier;
  }

  void keep_for_later() {
    const engine::Uninterruptible all_or_nothing;
    for (int index = 0; index < std::ssize(members_); ++index) {
      if (sums_[index].defined()) members_[index].deferred->set_grad(take_sum(index));
    }
    if (!has_backlog_) reducer_->backlog_->set_grad(zeros({}));
  }

  void send(std::size_t place) {
    Bucket& bucket = buckets_[place];
    const TensorOptions options = {.dtype = bucket.dtype, .device = bucket.device};
    TensorList pieces;
    std::string layout;
    for (const int index : bucket.members) {
      const Tensor& parameter = members_[index].parameter;
      const AxisOrder order = memory_order(parameter);
      const Tensor sum = take_sum(index);
      bucket.was_used.push_back(sum.defined());
      pieces.push_back(sum.defined() ? flattened(sum, order) : zeros({parameter.size()}, options));
      layout += fmt::format("{}{}{}", index, parameter.shape(), order);
    }
    const std::vector<std::uint8_t> flags(bucket.was_used.begin(), bucket.was_used.end());
    pieces.push_back(std::ranges::count(flags, 0) == 0 ? ones({std::ssize(flags)}, options)
                                                       : asarray(flags, options));
    bucket.flat = concat(pieces);
    const std::string subject =
        fmt::format("the gradients of optimizer {}, bucket {} of {} ({} tensors, layout {:04x})",
                    reducer_->number_, place + 1, buckets_.size(), flags.size(),
                    std::hash<std::string>()(layout) % 0x10000);
    reducer_->store_->world.all_reduce(bucket.flat, [text = subject + batches_] { return text; });
    if (static_tracer() == nullptr) {
      constexpr std::size_t kMostWatched = 4096;
      if (reducer_->reduced_.size() == kMostWatched) reducer_->reduced_.clear();
      reducer_->reduced_.push_back(select(bucket.flat, 0, -1).copy());
    }
  }

  void deliver(const Bucket& bucket) const {
    const Tensor users = slice(bucket.flat, 0, {.start = -std::ssize(bucket.members)});
    const bool may_wait = active_tracer() == nullptr;
    const std::vector<double> counts = may_wait && std::ranges::count(bucket.was_used, false) > 0
                                           ? users.to_vector<double>()
                                           : std::vector<double>();
    const engine::Uninterruptible all_or_nothing;
    std::int64_t end = 0;
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      const auto& [parameter, leaf, deferred, earlier_users] = members_[bucket.members[i]];
      const std::int64_t begin = std::exchange(end, end + parameter.size().value());
      if (!counts.empty() && counts[i] == 0) continue;
      const bool had_gradient = leaf->grad().defined();
      if (bucket.was_used[i] || may_wait) {
        earlier_users->set_grad({});
      } else if (const Tensor now = select(users, 0, static_cast<std::int64_t>(i)); !had_gradient) {
        earlier_users->set_grad(now.copy());
      } else if (const Tensor before = earlier_users->grad(); before.defined()) {
        earlier_users->set_grad(before + now);
      }
      const Tensor reduced =
          unflattened(slice(bucket.flat, 0, {begin, end}).astype(parameter.dtype()), parameter);
      had_gradient ? leaf->accumulate(reduced) : leaf->set_grad(reduced);
    }
  }

  std::shared_ptr<GradientReducer> reducer_;
  Tensor rank_weight_;
  std::string batches_;
  const std::vector<Member>& members_;
  bool has_backlog_;
  std::vector<Weight> weights_;
  /// By member: its weighted gradient, until that is sent.
  TensorList sums_;
  std::vector<int> bucket_of_;
  std::vector<Bucket> buckets_;
  std::size_t sent_ = 0;
};

GradientReducer::GradientReducer(std::shared_ptr<Store> store)
    : store_(std::move(store)),
      number_(++reducers_made),
      backlog_(autograd::make_node<Leaf>(zeros({}))) {}

void GradientReducer::add_parameters(const TensorList& parameters) {
  store_->copy_from_first_rank(parameters, "the parameters");
  for (const Tensor& parameter : parameters) {
    parameter.impl().provenance = {};
    add_parameter_shape(parameter.shape().sizes());
    // A frozen parameter may have no node yet.
    const bool is_trained = parameter.requires_grad();
    parameter.set_requires_grad().set_requires_grad(is_trained);
    const auto leaf = std::static_pointer_cast<Leaf>(parameter.impl().history);
    leaf->add_sync(shared_from_this(), static_cast<int>(members_.size()));
    members_.push_back({parameter, leaf, autograd::make_node<Leaf>(parameter),
                        autograd::make_node<Leaf>(parameter)});
  }
}

void GradientReducer::add_other_state(const nn::NamedTensors& state) {
  TensorList tensors;
  for (const auto& [name, x] : state) tensors.push_back(x);
  std::ranges::copy(running_statistics_in(state), std::back_inserter(statistics_));
  store_->copy_from_first_rank(tensors, "the model's other state");
}

void GradientReducer::finish_step() {
  if (static_tracer() != nullptr) return;
  store_->world.statistics().average(store_->world);
  // The last step's reductions are over by now, so this hardly waits.
  for (const Tensor& reduced : std::exchange(reduced_before_, std::exchange(reduced_, {}))) {
    Storage& storage = *reduced.impl().storage;
    if (!storage.has_no_data()) engine::engine().wait_for_unseen_failure(storage.var);
  }
}

autograd::PassWeights GradientReducer::weigh(const Provenance& loss,
                                             const std::vector<const autograd::LossTerm*>& terms) {
  if (is_grad_enabled()) {
    fail(ErrorKind::kRuntime,
         "backward: gradients that are reduced over ranks cannot keep a history; use grad with "
         "create_graph");
  }
  using Kind = Weighing::Pass;
  const Kind ending = backlog_->grad().defined() ? Kind::kEndsAccumulation : Kind::kAlone;
  return store_->world.weighing().weigh(loss, terms, defers_ ? Kind::kAccumulates : ending);
}

void GradientReducer::check_drift() {
  // Often at first, since a mistake in the script shows then.
  constexpr std::uint64_t kPeriod = 256;
  ++passes_;
  if (!std::has_single_bit(passes_) && passes_ % kPeriod != 0) return;
  // Outside the trace, so that a compiled step is the same with a check and without.
  const TracerScope really(nullptr);
  const NoGrad no_grad;
  Tensor total = zeros({}, {.dtype = float64});
  for (const Member& member : members_) {
    if (member.parameter.size() != 0)
      total += sum_of_squares({member.parameter.detach()}).to(Device());
  }
  store_->world.require_close(
      total, fmt::format("the weights of optimizer {}", number_),
      "have drifted apart; load weights, change hyperparameters and set .grad alike on all ranks, "
      "and draw any noise for them with randn_like");
}

bool GradientReducer::set_deferring(bool is_on) { return std::exchange(defers_, is_on); }

void GradientReducer::forget() {
  backlog_->set_grad({});
  for (const Member& member : members_) member.deferred->set_grad({});
}

Tensor GradientReducer::users_of(const Tensor& parameter) {
  const auto [sync, index] = static_cast<Leaf&>(*parameter.impl().history).sync_place();
  return sync ? static_cast<GradientReducer&>(*sync).members_[index].users->grad() : Tensor();
}

std::unique_ptr<GradientReducer::Round> GradientReducer::begin(
    const std::vector<int>& reached, const autograd::PassWeights& weights) {
  if (static_tracer() == nullptr) store_->world.statistics().add(statistics_);
  return std::make_unique<Pass>(shared_from_this(), reached, weights);
}

void GradientReducer::before_read() {
  if (defers_ || !backlog_->grad().defined()) return;
  const NoGrad no_grad;
  const AutocastMode full_precision(std::nullopt);
  Pass(shared_from_this(), {}, {}).finish();
}

void GradientReducer::before_replace(int leaf, bool is_dropped) {
  members_[leaf].deferred->set_grad({});
  // What is made from a gradient that only stands for none, as by clipping it, does so too.
  if (is_dropped) members_[leaf].users->set_grad({});
}

Tensor GradientReducer::deferred_of(const Tensor& parameter) {
  const auto [sync, index] = static_cast<Leaf&>(*parameter.impl().history).sync_place();
  return sync ? static_cast<GradientReducer&>(*sync).members_[index].deferred->grad() : Tensor();
}

void GradientReducer::set_deferred(const Tensor& parameter, const Tensor& sum) {
  const auto [sync, index] = static_cast<Leaf&>(*parameter.impl().history).sync_place();
  if (!sync) return;
  const auto& self = static_cast<GradientReducer&>(*sync);
  self.members_[index].deferred->set_grad(sum);
  if (!self.backlog_->grad().defined()) self.backlog_->set_grad(zeros({}));
}

std::optional<double> GradientReducer::statistics_share() const {
  if (statistics_.empty() || !store_->world.statistics().contains(statistics_[0])) return {};
  return store_->world.weighing().last_share();
}

void GradientReducer::set_statistics_share(double share) {
  store_->world.statistics().add(statistics_);
  store_->world.weighing().set_last_share(share);
}

}  // namespace plait::kvstore
