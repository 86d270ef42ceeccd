#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/program.h"
#include "plait/autocast.h"
#include "plait/extension/inference.h"

namespace plait::graph {

/// All that a trace knows of a tensor whose memory differs from call to call.
struct TensorType {
  DType dtype;
  Device device;
  Shape shape;
  Ints strides;
  bool requires_grad;
  bool is_leaf;

  static TensorType of(const Tensor& x);
  [[nodiscard]] bool fits(const Tensor& x) const;
  [[nodiscard]] std::string describe() const;
};

/// The modes and the arguments that a trace was made for.
class Signature {
 public:
  explicit Signature(Inputs arguments);

  [[nodiscard]] bool fits(Inputs arguments) const;
  /// What has changed, if it does not fit.
  [[nodiscard]] std::string difference(Inputs arguments) const;

 private:
  struct Modes {
    bool grad_enabled;
    std::optional<DType> autocast;
    bool tf32;
    bool repeatable;

    static Modes current();
    friend bool operator==(const Modes&, const Modes&) = default;
  };

  Modes modes_;
  std::vector<TensorType> types_;
  std::vector<std::int64_t> aliasing_;
};

}  // namespace plait::graph
