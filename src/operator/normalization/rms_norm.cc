// Normalisation that divides by a norm, and subtracts no mean.

#include <limits>

#include "core/fail.h"
#include "operator/elementwise/widened_float.h"
#include "operator/normalization/layer_norm.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/nn/functional/normalization.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"

namespace plait::nn::functional {

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  PLAIT_FUNCTION_IN(kFunctional, rms_norm,
                    "rms_norm(input, normalized_shape, weight=None, eps=None)",
                    "Divides by the root of the mean square over the last axes, whose lengths are "
                    "`normalized_shape`. By default `eps` is the machine epsilon of float64 for "
                    "that dtype, and of float32 for others.",
                    input, normalized_shape, weight, eps);
  const double added =
      eps.value_or(input.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                            : double{std::numeric_limits<float>::epsilon()});
  return invoke(kRmsNorm, {input, weight, {}},
                LayerNormAttrs{normalized_shape, added, /*is_centred=*/false})[0];
}

Tensor normalize(const Tensor& input, double p, const Axes& dim, double eps) {
  PLAIT_FUNCTION_IN(kFunctional, normalize, "normalize(input, p=2.0, dim=1, eps=1e-12)",
                    "Divides by the `p`-norm along `dim`, or by `eps` if that is more.", input, p,
                    dim, eps);
  return naming_errors("normalize", [&] {
    check_eps(eps);
    const Tensor wide = widened_float(input);
    return (wide / clip(linalg::vector_norm(wide, dim, true, p), eps, {})).astype(input.dtype());
  });
}

}  // namespace plait::nn::functional
