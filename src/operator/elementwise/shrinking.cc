#include "plait/nn/functional/shrinking.h"

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/ops/elementwise.h"

namespace plait::nn::functional {

Tensor threshold(const Tensor& input, double threshold, double value) {
  PLAIT_COMPOSITE_IN(kFunctional, functional::threshold, "threshold(input, threshold, value)",
                     "`input` where it exceeds `threshold`, and otherwise `value`.");
  return where(input <= threshold, value, input);
}

Tensor hardshrink(const Tensor& input, double lambd) {
  PLAIT_COMPOSITE_IN(kFunctional, hardshrink, "hardshrink(input, lambd=0.5)",
                     "0 within `lambd` of 0, and otherwise `input`.");
  return where(abs(input) <= lambd, 0, input);
}

Tensor softshrink(const Tensor& input, double lambd) {
  PLAIT_COMPOSITE_IN(kFunctional, softshrink, "softshrink(input, lambd=0.5)",
                     "Moves `input` towards 0 by at most `lambd`.");
  if (!(lambd >= 0))
    fail(ErrorKind::kValue, "softshrink: lambd must not be negative; received {}", lambd);
  return input - clip(input, -lambd, lambd);
}

Tensor tanhshrink(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, tanhshrink, "tanhshrink(input)", "input - tanh(input).");
  return input - tanh(input);
}

}  // namespace plait::nn::functional
