#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include "plait/nn/module.h"

namespace plait::optim::swa_utils {

struct AveragedModelOptions {
  /// The share of the average that each update keeps. With none, all updates count equally.
  std::optional<double> decay = {};
  /// Average the floating buffers too, instead of copying them.
  bool use_buffers = false;
};

/// Holds the average of another model's weights, and is called as that model is. Its state is
/// "n_averaged", and the model's under "module".
class AveragedModel : public nn::Module {
 public:
  /// `twin` is a second model of the same structure, whose weights the first update overwrites.
  template <std::derived_from<nn::Module> M>
  explicit AveragedModel(M twin, const AveragedModelOptions& options = {})
      : module(register_module("module", std::move(twin))),
        n_averaged(register_count()),
        options_(checked(options)) {}

  /// Takes in the present weights of `model`. It waits for no device, and may be compiled.
  void update_parameters(const nn::Module& model) const;

  Tensor forward(const Tensor& input) override { return module(input); }
  Tensor forward(const Tensor& input, const Tensor& other) override { return module(input, other); }
  TensorList forward(const TensorList& inputs) override { return module(inputs); }

  nn::Module& module;
  /// An int64 count of the updates.
  Tensor& n_averaged;

 private:
  static AveragedModelOptions checked(const AveragedModelOptions& options);
  Tensor& register_count();

  AveragedModelOptions options_;
};

}  // namespace plait::optim::swa_utils
