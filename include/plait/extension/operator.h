#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "plait/extension/gradient_call.h"
#include "plait/extension/inference.h"
#include "plait/extension/kernel.h"

namespace plait {

class Operator;
struct ElementwiseAttrs;

/// What `autocast` does to an operator's floating inputs. It never touches float64.
enum class Autocast : std::uint8_t {
  kKeep,
  kLower,    ///< They take the 16-bit dtype.
  kFloat32,  ///< 16-bit ones become float32.
};

/// All that Plait knows about an operator, apart from its kernels for accelerators.
struct OperatorSpec {
  /// What errors, plans and profiles call it. It must last as long as the process.
  std::string_view name;
  /// The shape rule.
  void (*infer)(Inference& call) = nullptr;
  /// A view has no kernel.
  DeviceKernel cpu = {};
  /// Returns the inputs' gradients, written in operators so that they differentiate again. Those
  /// not needed may be undefined, or left off the end. Autograd sums each over broadcast axes and
  /// converts it to its input's dtype and device. With neither this nor `composed`, the results
  /// are not tracked.
  TensorList (*gradient)(const GradientCall& call) = nullptr;
  /// For a fused operator: the same results from simpler operators. Higher derivatives come from
  /// it, so `gradient` may use kernels that have no gradient themselves, and a device with no
  /// kernel runs it instead. All inputs are kept for it.
  TensorList (*composed)(Inputs inputs, const Attributes& attributes) = nullptr;
  /// Its cost, given the shapes of its inputs and first result. A graph's summary shows it, and
  /// `compile` avoids recomputing what costs much.
  Dim (*multiply_adds)(std::span<const Shape> inputs, const Shape& result) = nullptr;
  /// For an operator that is one scalar formula: that formula, which `compile` can fuse. With no
  /// output, the result goes to the first input. `source` is the dtype of the last input.
  ElementwiseAttrs (*as_formula)(const Attributes& attributes, DType source,
                                 DType result) = nullptr;
  /// Each call takes the generator's next draw, so equal calls never merge.
  bool draws_random = false;
  /// It updates lasting state, such as weights. If an input has failed, the update is skipped and
  /// that state stays valid.
  bool skips_on_failure = false;
  Autocast autocast = Autocast::kKeep;
  /// An operator whose kernels it uses on every device, in place of its own.
  const Operator* shares_kernels_with = nullptr;
};

/// Define each operator once, as a constant at namespace scope; that registers it.
class Operator : public OperatorSpec {
 public:
  explicit Operator(const OperatorSpec& spec);
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;

  /// Its `run` is null if that type of device has no kernel.
  [[nodiscard]] const DeviceKernel& kernel_on(DeviceType type) const {
    const Operator& owner = shares_kernels_with != nullptr ? *shares_kernels_with : *this;
    return owner.kernels_[static_cast<std::size_t>(type)];
  }

  [[nodiscard]] bool is_view() const { return kernel_on(DeviceType::kCpu).run == nullptr; }

 private:
  friend class KernelRegistration;

  mutable std::array<DeviceKernel, kDeviceTypeCount> kernels_ = {};
};

std::vector<const Operator*> all_operators();

/// Gives operators their kernel for an accelerator. Define it as a constant at namespace scope,
/// after the operators or in a library that is loaded later.
class KernelRegistration {
 public:
  /// Throws if no operator has one of the names.
  KernelRegistration(DeviceType type, std::initializer_list<std::string_view> operator_names,
                     const DeviceKernel& kernel);
};

}  // namespace plait
