#pragma once

#include "backend/line_extents.h"
#include "plait/extension/kernel.h"

namespace plait {

struct CumulativeAttrs {
  int axis;
  bool multiplies = false;

  bool operator==(const CumulativeAttrs&) const = default;
};

inline LineExtents cumulative_extents(const KernelCall& call) {
  return extents_along(call.outputs[0], call.attrs<CumulativeAttrs>().axis);
}

namespace cpu {
/// The input is floating or int64, and the output has its dtype, shape and dense layout. Totals are
/// kept in float64 or wrapping int64, in an order that is the same on every run.
void cumulative_kernel(const KernelCall& call);
}  // namespace cpu

}  // namespace plait
