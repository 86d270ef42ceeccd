#pragma once

#include "plait/extension/kernel.h"
#include "plait/extension/layout.h"
#include "plait/tensor.h"

namespace plait {

struct MatmulAttrs {
  /// The layout of the result.
  AxisOrder order;

  bool operator==(const MatmulAttrs&) const = default;
};

/// `matmul` of two tensors of one dtype and at least two axes, with the result's layout given.
Tensor matmul_in_order(const Tensor& a, const Tensor& b, const AxisOrder& order);

/// `x` as one matrix, whose rows run over all its axes but the last. It is a view if it can be.
Tensor stack_rows(const Tensor& x);

namespace cpu {
/// The inputs are `a` of (..., m, k) and `b` of (..., k, n), of any one dtype and any strides.
/// Their leading axes broadcast to those of the output, (..., m, n), which is dense in the
/// attributes' order. `k` may be 0, which gives zeros. Integers wrap, and bools give the "or" of
/// "and"s.
void matmul_kernel(const KernelCall& call);
/// The same for floating dtypes, with an epilogue (operator/elementwise/fused.h).
void fused_matmul_kernel(const KernelCall& call);
/// oneDNN, which drives a matrix unit, wants factors of one dtype.
bool gemm_may_mix_dtypes(const KernelCall& call);
std::int64_t matmul_workspace(const KernelCall& call, Device device);

}  // namespace cpu

}  // namespace plait
