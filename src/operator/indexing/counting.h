#pragma once

#include "operator/creation/broadcast_zeros.h"
#include "plait/ops/indexing.h"

namespace plait {

/// For each of `length` bins, the sum of the `weights` that the vector `places` sends there.
inline Tensor binned_sums(const Tensor& places, const Operand& weights, Dim length,
                          DType dtype = int64) {
  return scatter_add(broadcast_zeros({length}, dtype, places.device()), places, weights, 0);
}

}  // namespace plait
