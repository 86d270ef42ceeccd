#include <algorithm>

#include "backend/cpu/bfloat16_gemm.h"
#include "backend/cpu/columns.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/threads.h"
#include "operator/elementwise/fused.h"
#include "operator/linalg/linear.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

/// A call as a matrix product.
template <class T>
struct Product {
  explicit Product(const KernelCall& call) {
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
    left = {input.data<T>(), rows, features, row_stride, input.stride(-1)};
    right = {weight.data<T>(), features, outputs, weight.stride(1), weight.stride(0)};
    result = {call.outputs[0].data<T>(), rows, outputs};
  }

  Matrix<const T> left;
  Matrix<const T> right;
  Matrix<T> result;
};

template <class T>
void apply_linear(const KernelCall& call, const BoundFormula* epilogue) {
  const Product<T> product(call);
  const std::int64_t width = product.result.columns;
  const auto apply_epilogue = [&](const Part& part) {
    epilogue->run_rows(part.row * width + part.column, part.columns, part.rows, width);
  };
  const FinishPart finish = apply_epilogue;
  gemm_and_finish<T>(product.left, product.right, product.result, call.inputs[2].data<T>(),
                     epilogue != nullptr ? &finish : nullptr);
}

void run_linear(const KernelCall& call, const BoundFormula* epilogue) {
  if (call.outputs[0].dtype == bfloat16) {
    const auto [left, right, result] = Product<BFloat16>(call);
    bfloat16_gemm(left, right, result, call.inputs[2].data<BFloat16>());
    if (epilogue != nullptr) epilogue->run();
    return;
  }
  (call.outputs[0].dtype == float32 ? apply_linear<float> : apply_linear<double>)(call, epilogue);
}

template <class T>
std::int64_t product_workspace(const KernelCall& call) {
  const auto [left, right, result] = Product<T>(call);
  return gemm_workspace(left, right, result);
}

/// Rows are added eight at a time, pairwise.
void add_up_rows(const Matrix<const float> x, float* __restrict sums) {
  std::int64_t row = 0;
  for (; row + 8 <= x.rows; row += 8) {
    for (std::int64_t i = 0; i < x.columns; ++i) {
      const auto at = [&](std::int64_t below) { return x.data[(row + below) * x.row_stride + i]; };
      sums[i] += ((at(0) + at(1)) + (at(2) + at(3))) + ((at(4) + at(5)) + (at(6) + at(7)));
    }
  }
  for (; row < x.rows; ++row) {
    for (std::int64_t i = 0; i < x.columns; ++i) sums[i] += x.data[row * x.row_stride + i];
  }
}

/// True if summing its rows needs neither float64 nor threads.
bool has_few_rows(const Buffer& grad) {
  constexpr std::int64_t kMostInFloat32 = 64;
  return grad.size(0) <= std::min(kMostInFloat32, grain_for(grad.size(1)));
}

}  // namespace

void linear_kernel(const KernelCall& call) { run_linear(call, nullptr); }

void fused_linear_kernel(const KernelCall& call) { run_linear(call, Epilogue(call).formula()); }

void bias_gradient_kernel(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Matrix<const float> grad = {input.data<float>(), input.size(0), input.size(1)};
  auto* sums = call.outputs[0].data<float>();
  if (has_few_rows(input)) {
    std::fill_n(sums, grad.columns, 0);
    return add_up_rows(grad, sums);
  }
  // Threads divide the rows, as they did when they wrote them.
  const ColumnSums<float> columns(grad.rows, grad.columns, 1);
  columns.run([&](const RowBlock<float>& block) {
    add_up_rows(grad.row_range(block.begin, block.end - block.begin), block.sums.first);
  });
  for (std::int64_t column = 0; column < grad.columns; ++column)
    sums[column] = static_cast<float>(columns.first(column));
}

std::int64_t linear_workspace(const KernelCall& call, Device /*device*/) {
  if (call.outputs[0].dtype == bfloat16) {
    const auto [left, right, result] = Product<BFloat16>(call);
    return bfloat16_gemm_workspace(left, right, result, call.inputs[2].dtype == bfloat16);
  }
  return call.outputs[0].dtype == float32 ? product_workspace<float>(call)
                                          : product_workspace<double>(call);
}

std::int64_t bias_gradient_workspace(const KernelCall& call, Device /*device*/) {
  const Buffer& grad = call.inputs[0];
  return has_few_rows(grad) ? 0 : ColumnSums<float>::workspace(grad.size(0), grad.size(1), 1);
}

}  // namespace plait::cpu
