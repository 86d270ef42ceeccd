// An optimizer's rule, applied on a key-value store.

#include <algorithm>

#include "core/fail.h"
#include "kvstore/store.h"
#include "nn/state.h"
#include "optim/rule.h"
#include "plait/optim/optimizer.h"

namespace plait {

class optim::Optimizer::OnStore final : public kvstore::Updater {
 public:
  OnStore(Optimizer& model, const TensorImpl* origin, const Tensor& share)
      : model_(group_of(model, origin)),
        model_lives_(model_.lifetime_.watch()),
        share_(share),
        own_(model.rule_, {{{share}}}, model_.hyperparameters()) {}

  void update(const Tensor& gradient) override {
    own_.param_group(0).set_from([&model = model_, lives = model_lives_] {
      if (lives.expired()) fail(ErrorKind::kRuntime, "the store's optimizer is gone");
      return model.hyperparameters();
    });
    share_.set_grad(gradient);
    own_.step();
    share_.set_grad({});
  }

  [[nodiscard]] StateDict state() override {
    StateDict own;
    for (const auto& [name, tensor] : own_.state_dict()) {
      if (name.starts_with(kPrefix)) own[name.substr(kPrefix.size())] = tensor;
    }
    return own;
  }

  void load(const StateDict& state) override {
    StateDict whole = own_.state_dict();
    for (const auto& [name, tensor] : state) whole[std::string(kPrefix) + name] = tensor;
    own_.load_state_dict(whole);
  }

 private:
  static constexpr std::string_view kPrefix = "state.0.";

  static ParamGroup& group_of(Optimizer& model, const TensorImpl* origin) {
    for (ParamGroup& group : model.groups_) {
      if (std::ranges::any_of(group.params(), [&](const Tensor& x) { return &x.impl() == origin; }))
        return group;
    }
    return model.groups_.front();
  }

  const ParamGroup& model_;
  std::weak_ptr<const void> model_lives_;
  Tensor share_;
  Optimizer own_;
};

void kvstore::KVStore::set_optimizer(optim::Optimizer& optimizer) const {
  if (optimizer.rule_.is_custom()) {
    fail(ErrorKind::kValue,
         "set_optimizer: {} has an update of its own, but a store updates flat shares of tensors "
         "with built-in rules; give the store to the optimizer as its kvstore instead",
         optimizer.rule_.name);
  }
  if (optimizer.rule_.propose != nullptr) {
    fail(ErrorKind::kValue,
         "set_optimizer: {} needs whole tensors, but a store updates flat shares of them; give the "
         "store to the optimizer as its kvstore instead",
         optimizer.rule_.name);
  }
  for (const optim::ParamGroup& group : optimizer.groups_) {
    for (const Tensor& parameter : group.params()) {
      if (num_workers() == 1 || store_->has_model_of(parameter)) continue;
      // Python finds its own modules.
      if (const nn::NamedTensors rest = nn::other_model_state({parameter}); !rest.empty())
        store_->add_model({parameter}, rest);
    }
  }
  store_->set_updaters([&optimizer, lives = optimizer.lifetime_.watch()](const TensorImpl* origin,
                                                                         const Tensor& share) {
    if (lives.expired()) fail(ErrorKind::kRuntime, "the store's optimizer is gone");
    // This gives it a node, so that a compiled function can set its gradient.
    share.set_requires_grad().set_requires_grad(false);
    return std::make_unique<optim::Optimizer::OnStore>(optimizer, origin, share);
  });
}

}  // namespace plait
