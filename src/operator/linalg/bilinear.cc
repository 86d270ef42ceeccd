#include "plait/nn/functional/bilinear.h"

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/linear.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                const Tensor& bias) {
  PLAIT_COMPOSITE_IN(
      kFunctional, bilinear, "bilinear(input1, input2, weight, bias=None)",
      "For each matrix W of `weight`, `input1 @ W @ input2` over the last axes, plus the bias.");
  return naming_errors("bilinear", [&] {
    if (weight.ndim() != 3 || input1.ndim() != input2.ndim() ||
        !input1.shape(-1).matches(weight.shape(1)) || !input2.shape(-1).matches(weight.shape(2))) {
      fail(ErrorKind::kValue,
           "needs (..., m), (..., n) and a weight of (outputs, m, n); received {}, {}, {}",
           describe(input1), describe(input2), describe(weight));
    }
    return linear(flatten(expand_dims(input1, -1) * expand_dims(input2, -2), -2),
                  flatten(weight, 1), bias);
  });
}

}  // namespace plait::nn::functional
