#pragma once

#include <optional>

#include "plait/dtype.h"

namespace plait {

class Mode;

/// The 16-bit dtype in which this thread runs matrix products, convolutions and attention, if any.
std::optional<DType> autocast_dtype();
/// Throws unless it is float16, bfloat16 or nothing.
void set_autocast_dtype(std::optional<DType> dtype);

/// Mixed precision for a scope. Weights and their gradients stay float32, and so do the operators
/// that need its range. `backward` follows the forward pass's dtypes wherever it is called.
class AutocastMode {
 public:
  explicit AutocastMode(std::optional<DType> dtype);
  ~AutocastMode();
  AutocastMode(const AutocastMode&) = delete;
  AutocastMode& operator=(const AutocastMode&) = delete;

 private:
  Mode* outer_;
};

}  // namespace plait
