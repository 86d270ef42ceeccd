#include <algorithm>
#include <array>

#include "backend/cpu/bfloat16_gemm.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/threads.h"
#include "backend/strided_loop.h"
#include "core/element.h"
#include "operator/elementwise/fused.h"
#include "operator/linalg/matmul.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

/// Up to this many multiplications take less time than a call into a library.
constexpr std::int64_t kFewProducts = 128;
/// GEMM does about this many multiplications in the time that an elementwise loop takes for one.
constexpr std::int64_t kProductsPerElement = 8;

/// The leading axes of an operand.
Buffer batch_of(const Buffer& x) { return x.axes(0, x.ndim() - 2); }

template <class T>
Matrix<T> first_matrix(const Buffer& x) {
  return {x.data<T>(), x.size(-2), x.size(-1), x.stride(-2), x.stride(-1)};
}

template <class T>
Matrix<T> moved(Matrix<T> x, std::int64_t offset) {
  x.data += offset;
  return x;
}

/// The number of multiplications, or a number too great for the difference to matter.
std::int64_t product_count(std::int64_t results, std::int64_t depth) {
  constexpr std::int64_t kPlenty = 1 << 30;
  return std::min(results, kPlenty) * std::clamp<std::int64_t>(depth, 1, kPlenty);
}

template <class T>
void multiply_by_loops(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  // Unsigned arithmetic wraps where signed would overflow.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                 std::conditional_t<std::is_same_v<T, double>, double, float>>;
  for (std::int64_t row = 0; row < c.rows; ++row) {
    for (std::int64_t column = 0; column < c.columns; ++column) {
      Sum sum = 0;
      for (std::int64_t i = 0; i < a.columns; ++i) {
        sum += convert<Sum>(a(row, i)) * convert<Sum>(b(i, column));
      }
      c(row, column) = convert<T>(sum);
    }
  }
}

template <class T>
void multiply(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  if (product_count(c.rows * c.columns, a.columns) <= kFewProducts) {
    multiply_by_loops(a, b, c);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    bfloat16_gemm(a, b, c, nullptr);
  } else if constexpr (std::is_floating_point_v<T>) {
    gemm(a, b, c);
  } else {
    parallel_for(c.rows, grain_for(product_count(c.columns, a.columns)),
                 [&](std::int64_t begin, std::int64_t end) {
                   multiply_by_loops(a.row_range(begin, end - begin), b,
                                     c.row_range(begin, end - begin));
                 });
  }
}

/// The rows or the columns of `c` are contiguous, and it starts `offset` elements into the output.
template <class T>
void multiply_and_finish(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                         const BoundFormula& epilogue, std::int64_t offset) {
  if (c.column_stride != 1)
    return multiply_and_finish(b.transposed(), a.transposed(), c.transposed(), epilogue, offset);
  const auto apply_epilogue = [&](const Part& part) {
    epilogue.run_rows(offset + part.row * c.row_stride + part.column, part.columns, part.rows,
                      c.row_stride);
  };
  const FinishPart finish = apply_epilogue;
  gemm_and_finish<T>(a, b, c, nullptr, &finish);
}

/// True if the rows of matrices `stride` apart are evenly spaced throughout.
template <class T>
bool rows_continue(const Matrix<T>& x, std::int64_t stride) {
  return x.rows == 1 || stride == x.rows * x.row_stride;
}

template <class T>
void stack(Matrix<T>& x, std::int64_t count, std::int64_t stride) {
  if (x.rows == 1) x.row_stride = stride;
  x.rows *= count;
}

/// Returns false if it has left the epilogue to its caller, as it does for small or scattered
/// items.
template <class T>
bool multiply_batch(const KernelCall& call, const BoundFormula* epilogue) {
  constexpr std::int64_t kFewestFinishedAlone = 2048;
  Matrix<const T> a = first_matrix<const T>(call.inputs[0]);
  const Matrix<const T> b = first_matrix<const T>(call.inputs[1]);
  Matrix<T> c = first_matrix<T>(call.outputs[0]);
  const bool finishes = epilogue != nullptr && c.rows * c.columns >= kFewestFinishedAlone &&
                        std::min(c.rows, c.columns) > 1 &&
                        std::min(c.row_stride, c.column_stride) == 1;
  const auto multiply_at = [&](std::int64_t in_a, std::int64_t in_b, std::int64_t in_c) {
    if constexpr (std::is_floating_point_v<T>) {
      if (finishes)
        return multiply_and_finish(moved(a, in_a), moved(b, in_b), moved(c, in_c), *epilogue, in_c);
    }
    multiply(moved(a, in_a), moved(b, in_b), moved(c, in_c));
  };
  if (call.outputs[0].ndim() == 2) {
    multiply_at(0, 0, 0);
    return finishes;
  }

  const std::array batches = {batch_of(call.outputs[0]), batch_of(call.inputs[0]),
                              batch_of(call.inputs[1])};
  StridedLoop loop(std::array{batches.data(), &batches[1], &batches[2]});
  const Ints& c_strides = loop.strides[0];
  const Ints& a_strides = loop.strides[1];
  const Ints& b_strides = loop.strides[2];
  // Items that share `b` are one taller product.
  if (b_strides.back() == 0 && rows_continue(a, a_strides.back()) &&
      rows_continue(c, c_strides.back())) {
    stack(a, loop.sizes.back(), a_strides.back());
    stack(c, loop.sizes.back(), c_strides.back());
    loop.sizes.back() = 1;
  }

  const auto multiply_items = [&](std::int64_t begin, std::int64_t end) {
    Odometer in_a(loop.sizes, a_strides, begin);
    Odometer in_b(loop.sizes, b_strides, begin);
    Odometer in_c(loop.sizes, c_strides, begin);
    for (std::int64_t item = begin; item < end; ++item) {
      multiply_at(in_a.offset(), in_b.offset(), in_c.offset());
      in_a.advance();
      in_b.advance();
      in_c.advance();
    }
  };
  const std::int64_t items = product(loop.sizes);
  const std::int64_t work = product_count(c.rows * c.columns, a.columns);
  // A few large items would leave threads idle, so all threads then work on each in turn.
  constexpr std::int64_t kLargeItem = 1 << 22;
  const std::int64_t threads = thread_count();
  if (work >= kLargeItem && items < 4 * threads && items % threads != 0) {
    multiply_items(0, items);
  } else {
    parallel_for(items, grain_for(std::max(work / kProductsPerElement, kFewProducts)),
                 multiply_items);
  }
  return finishes;
}

template <class T>
std::int64_t item_workspace(const KernelCall& call) {
  return gemm_workspace(first_matrix<const T>(call.inputs[0]),
                        first_matrix<const T>(call.inputs[1]), first_matrix<T>(call.outputs[0]));
}

}  // namespace

void matmul_kernel(const KernelCall& call) {
  visit_dtype(call.outputs[0].dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, Float16>) {
      multiply_batch<T>(call, nullptr);
    }
  });
}

void fused_matmul_kernel(const KernelCall& call) {
  const Epilogue epilogue(call);
  if (call.outputs[0].dtype == bfloat16) {
    multiply_batch<BFloat16>(call, nullptr);
    return epilogue.formula()->run();
  }
  const auto run =
      call.outputs[0].dtype == float32 ? multiply_batch<float> : multiply_batch<double>;
  if (!run(call, epilogue.formula())) epilogue.formula()->run();
}

std::int64_t matmul_workspace(const KernelCall& call, Device /*device*/) {
  const DType dtype = call.outputs[0].dtype;
  if (!is_floating(dtype)) return 0;
  if (dtype == bfloat16) {
    return bfloat16_gemm_workspace(first_matrix<const BFloat16>(call.inputs[0]),
                                   first_matrix<const BFloat16>(call.inputs[1]),
                                   first_matrix<BFloat16>(call.outputs[0]), false);
  }
  return dtype == float32 ? item_workspace<float>(call) : item_workspace<double>(call);
}

}  // namespace plait::cpu
