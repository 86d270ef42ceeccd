#pragma once

#include "operator/creation/broadcast_zeros.h"
#include "operator/indexing/along_axis.h"

namespace plait {

/// For each of `length` bins, the sum of the `weights` that the vector `places` sends there.
inline Tensor binned_sums(std::string_view caller, const Tensor& places, const Operand& weights,
                          Dim length, DType dtype = int64) {
  return scatter_along(broadcast_zeros({length}, dtype, places.device()), places, weights,
                       {caller, 0, Combining::kAdd});
}

}  // namespace plait
