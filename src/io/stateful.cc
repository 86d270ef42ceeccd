// How the built-in kinds of object take part in a checkpoint.

#include "core/fail.h"
#include "nn/pending_load.h"
#include "plait/checkpoint.h"
#include "tensor/tensor_impl.h"

namespace plait {

Stateful::Stateful(const Tensor& tensor)
    : get([tensor] { return StateDict{{"value", tensor}}; }),
      set([tensor](const StateDict& state) {
        if (state.size() != 1 || !state.contains("value") ||
            state.at("value").shape() != tensor.shape()) {
          fail(ErrorKind::kValue, "what was saved is not a tensor of shape {}", tensor.shape());
        }
        nn::load_into(tensor, state.at("value"));
      }),
      streams(every_key) {
  find_members = [tensor] {
    // A tensor that has never been trained has no node, and is data and not a parameter.
    const bool is_parameter = tensor.impl().history && tensor.is_leaf();
    return is_parameter ? Members{.parameters = {{"value", tensor}}} : Members();
  };
}

Stateful::Members Stateful::members_of(const nn::Module& module) {
  Members members = {.parameters = module.named_parameters()};
  // Only a load changes the modes, and that takes a module that can be changed.
  for (const auto& [path, each] : const_cast<nn::Module&>(module).named_modules()) {
    members.modes.push_back({path, std::bind_front(&nn::Module::training, each),
                             std::bind_front(&nn::Module::train, each)});
  }
  return members;
}

}  // namespace plait
