#pragma once

#include "plait/extension/kernel.h"

namespace plait {

struct AlongAxisAttrs {
  int axis;

  bool operator==(const AlongAxisAttrs&) const = default;
};

namespace cpu {

/// Inputs: a table, and int64 indices with as many axes, in any layouts. Output: row-major, with
/// the elements that the indices pick along the axis. It calls `fail_out_of_range` for a bad index.
void gather_along_kernel(const KernelCall& call);
void check_indices_along(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
