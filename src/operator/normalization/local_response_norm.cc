#include "plait/nn/functional/local_response_norm.h"

#include "operator/elementwise/widened_float.h"
#include "plait/extension/function.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/matrices.h"
#include "plait/ops/rearranging.h"
#include "plait/ops/reduction.h"

namespace plait::nn::functional {

Tensor local_response_norm(const Tensor& input, std::int64_t size, double alpha, double beta,
                           double k) {
  PLAIT_FUNCTION_IN(kFunctional, local_response_norm,
                    "local_response_norm(input, size, alpha=1e-4, beta=0.75, k=1.0)",
                    "input / (k + alpha * m) ** beta, where m is the mean square of `size` "
                    "neighbouring channels.",
                    input, size, alpha, beta, k);
  return naming_errors("local_response_norm", [&] {
    if (input.ndim() < 3 || size < 1) {
      fail(ErrorKind::kValue, "needs at least 3 axes and a positive size; received {} and {}",
           describe(input), size);
    }
    const Tensor x = widened_float(input);
    Shape widths(2 * x.shape().size(), 0);
    widths[2] = size / 2;
    widths[3] = (size - 1) / 2;
    const Tensor mean_square = mean(sliding_windows(pad(square(x), widths), size, 1, 1), -1);
    return (x * pow(k + alpha * mean_square, -beta)).astype(input.dtype());
  });
}

}  // namespace plait::nn::functional
