#pragma once

#include "plait/extension/kernel.h"

namespace plait::cpu {

/// The inputs are `input` of (..., in), `weight` of (out, in) and an optional `bias` of (out), of
/// one floating dtype. The bias is contiguous. The others have any strides, except that
/// `reshaped_strides` can show `input` as a matrix of (rows, in). The output is the row-major
/// (..., out). `in` may be 0, which gives the bias, or zeros.
void linear_kernel(const KernelCall& call);
/// The same, with an epilogue (operator/elementwise/fused.h).
void fused_linear_kernel(const KernelCall& call);

std::int64_t linear_workspace(const KernelCall& call, Device device);

}  // namespace plait::cpu
