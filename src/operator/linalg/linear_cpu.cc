
#include "backend/cpu/gemm.h"
#include "operator/elementwise/fused.h"
#include "operator/linalg/linear.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

Product as_product(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Buffer& weight = call.inputs[1];
  const std::int64_t outputs = weight.size(0);
  const std::int64_t features = weight.size(1);
  const std::int64_t rows = call.outputs[0].numel() / outputs;
  // The innermost leading axis that moves gives the distance between rows.
  std::int64_t row_stride = features;
  for (int axis = 0; axis + 1 < input.ndim(); ++axis) {
    if (input.size(axis) > 1) row_stride = input.stride(axis);
  }
  return {.a = {input, rows, features, row_stride, input.stride(-1)},
          .b = first_matrix(weight).transposed(),
          .c = {call.outputs[0], rows, outputs},
          .bias = call.inputs[2]};
}

}  // namespace

void linear_kernel(const KernelCall& call) { gemm(as_product(call)); }

void fused_linear_kernel(const KernelCall& call) {
  with_epilogue(as_product(call), Epilogue(call).formula(), 0, gemm);
}

std::int64_t linear_workspace(const KernelCall& call, Device /*device*/) {
  return gemm_workspace(as_product(call));
}

}  // namespace plait::cpu
