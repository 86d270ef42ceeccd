// The initialisers whose elements depend on each other.

#include <cmath>

#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/nn/init.h"
#include "plait/ops/creation.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/rearranging.h"
#include "plait/ops/sorting.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::init {
namespace {

/// Overwrites a tensor of `fewest` to `most` axes with what `make` returns on the CPU.
template <class Make>
Tensor fill_with(std::string_view caller, const Tensor& tensor, int fewest, int most,
                 const Make& make) {
  naming_errors(caller, [&] {
    if (!is_floating(tensor.dtype()) || tensor.ndim() < fewest || tensor.ndim() > most) {
      fail(is_floating(tensor.dtype()) ? ErrorKind::kValue : ErrorKind::kType,
           "needs a floating tensor with {} to {} axes; received {}", fewest, most,
           describe(tensor));
    }
    const NoGrad no_grad;
    if (tensor.size() != 0) tensor.assign(make().to(tensor.device()));
  });
  return tensor;
}

}  // namespace

Tensor orthogonal_(const Tensor& tensor, double gain) {
  return fill_with("orthogonal_", tensor, 2, kMaxAxes, [&] {
    const Tensor drawn = flatten(normal_(zeros(tensor.shape(), {.dtype = float64})), 1);
    const bool is_wide = drawn.shape(0) < drawn.shape(1);
    const auto [q, r] = linalg::qr(is_wide ? drawn.T() : drawn);
    // With the signs that LAPACK chooses, not all matrices would be equally likely.
    const Tensor columns = where(diagonal(r) < 0, -q, q) * gain;
    return (is_wide ? columns.T() : columns).reshape(tensor.shape());
  });
}

Tensor sparse_(const Tensor& tensor, double sparsity, double std) {
  return fill_with("sparse_", tensor, 2, 2, [&] {
    if (!(sparsity >= 0 && sparsity <= 1)) {
      fail(ErrorKind::kValue, "sparsity must lie in [0, 1]; received {}", sparsity);
    }
    const Tensor values = normal_(zeros(tensor.shape(), {.dtype = float64}), 0, std);
    const Tensor order = argsort(uniform_(zeros_like(values)), 0);
    return where(order < std::ceil(sparsity * static_cast<double>(tensor.shape(0).value())), 0,
                 values);
  });
}

Tensor eye_(const Tensor& tensor) {
  return fill_with("eye_", tensor, 2, 2, [&] { return eye(tensor.shape(0), tensor.shape(1)); });
}

Tensor dirac_(const Tensor& tensor, std::int64_t groups) {
  return fill_with("dirac_", tensor, 3, 5, [&] {
    if (groups < 1 || tensor.shape(0).value() % groups != 0) {
      fail(ErrorKind::kValue, "groups={} must divide the first axis of {}", groups,
           describe(tensor));
    }
    std::vector<Index> centre = {ellipsis};
    for (int axis = 2; axis < tensor.ndim(); ++axis) centre.emplace_back(tensor.shape(axis) / 2);
    Tensor values = zeros(tensor.shape());
    index_assign(values, centre, tile(eye(tensor.shape(0) / groups, tensor.shape(1)), {groups, 1}));
    return values;
  });
}

}  // namespace plait::nn::init
