#pragma once

#include "plait/extension/attributes.h"
#include "plait/extension/layout.h"
#include "plait/tensor.h"

namespace plait {

/// What a gradient rule gets: the call that was recorded, and the gradients of its outputs.
class GradientCall {
 public:
  virtual ~GradientCall() = default;

  template <class Struct>
  [[nodiscard]] const Struct& attrs() const {
    return attributes().as<Struct>();
  }
  [[nodiscard]] virtual const Attributes& attributes() const = 0;

  /// The gradient of an output; zeros if nothing used that output.
  [[nodiscard]] virtual Tensor grad(int output = 0) const = 0;
  /// False if nobody wants this input's gradient.
  [[nodiscard]] virtual bool needs(int input) const = 0;

  /// Values that the shape rule kept. An optional input that was left out is undefined. They throw
  /// if the value has been written to since.
  [[nodiscard]] virtual Tensor input(int index) const = 0;
  [[nodiscard]] virtual Tensor output(int index = 0) const = 0;

  /// These are known for every input, kept or not.
  [[nodiscard]] virtual int input_count() const = 0;
  [[nodiscard]] virtual const Shape& input_shape(int index) const = 0;
  [[nodiscard]] virtual AxisOrder input_order(int index) const = 0;
};

}  // namespace plait
