#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "plait/optim/optimizer.h"
#include "plait/state_dict.h"

namespace plait::amp {

struct GradScalerOptions {
  /// Where its state starts. The state moves to the device of the first loss that it scales.
  Device device = {};
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
  /// If false, losses pass through and every step is taken.
  bool enabled = true;
};

/// Dynamic loss scaling, which keeps float16 gradients from rounding to zero:
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
///
/// Its state is tensors that change in place, and none of those calls waits for a device, except
/// `step` with an optimizer of your own. Use one from one thread at a time.
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});
  GradScaler(GradScaler&&) = default;

  /// `loss` times the scale, in float32 at least.
  [[nodiscard]] Tensor scale(const Tensor& loss);
  /// Divides the optimizer's gradients by the scale, in place, so that they can be clipped.
  void unscale_(optim::Optimizer& optimizer);
  /// Steps on the unscaled gradients, unless one is infinite or NaN.
  void step(optim::Optimizer& optimizer);
  /// For a caller that steps the optimizer itself: the `grad_scale` to pass.
  [[nodiscard]] Tensor begin_step(optim::Optimizer& optimizer);
  /// For a caller whose step takes no `grad_scale`: unscales the gradients unless that has been
  /// done, waits for them, and returns whether to take the step.
  [[nodiscard]] bool begin_unscaled_step(optim::Optimizer& optimizer);
  /// Ends an iteration. The scale shrinks if a step was skipped, and grows after `growth_interval`
  /// iterations with none skipped. Gradients that descend from a failure leave it as it is.
  void update(std::optional<double> new_scale = {});

  /// It waits for the device.
  [[nodiscard]] double get_scale() const { return enabled_ ? scale_.item() : 1; }
  [[nodiscard]] bool is_enabled() const { return enabled_; }

  /// The scale, the count towards its growth and the settings, or nothing if it is not enabled.
  /// They share memory with its own.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies `state` in, or throws and changes nothing.
  void load_state_dict(const StateDict& state);

  /// For Plait's own use, as are the two below: what has happened to an optimizer in this
  /// iteration.
  struct Turn {
    Tensor is_finite;
    bool has_stepped = false;
  };
  using Turns = std::map<const optim::Optimizer*, Turn>;
  [[nodiscard]] const Turns& turns() const { return turns_; }
  void set_turns(Turns turns);

 private:
  /// Runs `step`. If that throws, the optimizer may start its iteration again.
  void take_turn(const optim::Optimizer& optimizer, const std::function<void()>& step);
  [[nodiscard]] Tensor all_finite(const TensorList& gradients) const;
  void replace_unless_failed(const Tensor& scale, const Tensor& clean_steps) const;

  bool enabled_;
  bool is_placed_ = false;
  // These are float64 scalars.
  Tensor scale_;
  Tensor clean_steps_;
  Tensor growth_factor_;
  Tensor backoff_factor_;
  Tensor growth_interval_;
  /// The hyperparameters of plain SGD at a rate of 1.
  Tensor unit_rate_;
  Turns turns_;
};

}  // namespace plait::amp
