#include <algorithm>
#include <array>
#include <atomic>

#include "backend/cpu/gemm.h"
#include "backend/cpu/integer_gemm.h"
#include "backend/cpu/processor.h"
#include "backend/cpu/threads.h"
#include "backend/strided_loop.h"
#include "core/element.h"
#include "operator/elementwise/fused.h"
#include "operator/linalg/matmul.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

/// Up to this many multiplications take less time than setting up a tile.
constexpr std::int64_t kFewProducts = 128;
/// GEMM does about this many multiplications in the time that an elementwise loop takes for one.
constexpr std::int64_t kProductsPerElement = 8;

/// The leading axes of an operand.
Buffer batch_of(const Buffer& x) { return x.axes(0, x.ndim() - 2); }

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

bool has_one_dtype(const Product& item) {
  return item.a.data.dtype == item.c.data.dtype && item.b.data.dtype == item.c.data.dtype;
}

/// `count` small items, from the `places` in the result and the two factors on.
void multiply_few(const Product& first, std::array<Odometer, 3>& places, std::int64_t count) {
  visit_dtype(first.c.data.dtype, [&]<class T>() {
    auto a = typed<const T>(first.a);
    auto b = typed<const T>(first.b);
    auto c = typed<T>(first.c);
    for (; count > 0; --count) {
      c.data = first.c.data.as<T>() + places[0].offset();
      a.data = first.a.data.as<T>() + places[1].offset();
      b.data = first.b.data.as<T>() + places[2].offset();
      multiply_by_loops<T>(a, b, c);
      for (Odometer& place : places) place.advance();
    }
  });
}

void multiply(const Product& item) {
  const auto& [a, b, c, alpha, beta, bias, finish] = item;
  const DType dtype = c.data.dtype;
  const bool is_few = product_count(c.rows * c.columns, a.columns) <= kFewProducts;
  if (is_floating(dtype) && (!is_few || !has_one_dtype(item))) return gemm(item);
  // A dot product has no row for vectors to run along.
  if (!is_few && c.rows * c.columns > 1) return integer_gemm(a, b, c);
  visit_dtype(dtype, [&]<class T>() {
    multiply_by_loops<T>(typed<const T>(item.a), typed<const T>(item.b), typed<T>(item.c));
  });
}

/// True if the rows of matrices `stride` apart are evenly spaced throughout.
bool rows_continue(const AnyMatrix& x, std::int64_t stride) {
  return x.rows == 1 || stride == x.rows * x.row_stride;
}

void stack(AnyMatrix& x, std::int64_t count, std::int64_t stride) {
  if (x.rows == 1) x.row_stride = stride;
  x.rows *= count;
}

/// A call as products of matrices.
struct Items {
  explicit Items(const KernelCall& call)
      : first{first_matrix(call.inputs[0]), first_matrix(call.inputs[1]),
              first_matrix(call.outputs[0])} {
    if (call.outputs[0].ndim() == 2) return;
    const std::array batches = {batch_of(call.outputs[0]), batch_of(call.inputs[0]),
                                batch_of(call.inputs[1])};
    auto& [sizes, strides] = loop.emplace(std::array{batches.data(), &batches[1], &batches[2]});
    // Items that share `b` are one taller product.
    if (strides[2].back() == 0 && rows_continue(first.a, strides[1].back()) &&
        rows_continue(first.c, strides[0].back())) {
      stack(first.a, sizes.back(), strides[1].back());
      stack(first.c, sizes.back(), strides[0].back());
      sizes.back() = 1;
    }
    count = product(sizes);
  }

  [[nodiscard]] std::int64_t work() const {
    return product_count(first.c.rows * first.c.columns, first.a.columns);
  }
  [[nodiscard]] std::int64_t grain() const {
    return grain_for(std::max(work() / kProductsPerElement, kFewProducts));
  }
  /// A few large items would leave threads idle, so all threads then work on each in turn.
  [[nodiscard]] bool share_threads() const {
    constexpr std::int64_t kLargeItem = 1 << 22;
    const std::int64_t threads = thread_count();
    return count == 1 || (work() >= kLargeItem && count < 4 * threads && count % threads != 0);
  }

  Product first;
  /// Over the result and the factors, if there is a batch.
  std::optional<StridedLoop> loop;
  std::int64_t count = 1;
};

/// Returns false if it has left the epilogue to its caller, as it does for small or scattered
/// items.
bool multiply_batch(const KernelCall& call, const BoundFormula* epilogue) {
  constexpr std::int64_t kFewestFinishedAlone = 2048;
  const Items items(call);
  const AnyMatrix& c = items.first.c;
  const bool finishes = epilogue != nullptr && c.rows * c.columns >= kFewestFinishedAlone &&
                        std::min(c.rows, c.columns) > 1 &&
                        std::min(c.row_stride, c.column_stride) == 1;
  const auto multiply_at = [&](std::int64_t in_c, std::int64_t in_a, std::int64_t in_b) {
    Product item = items.first;
    item.a.data = item.a.data + in_a;
    item.b.data = item.b.data + in_b;
    item.c.data = item.c.data + in_c;
    if (!finishes) return multiply(item);
    if (item.c.column_stride != 1)
      item = {item.b.transposed(), item.a.transposed(), item.c.transposed()};
    with_epilogue(item, epilogue, in_c, gemm);
  };
  if (!items.loop) {
    multiply_at(0, 0, 0);
    return finishes;
  }
  const auto multiply_items = [&, &loop = *items.loop](std::int64_t begin, std::int64_t end) {
    std::array places = {Odometer(loop.sizes, loop.strides[0], begin),
                         Odometer(loop.sizes, loop.strides[1], begin),
                         Odometer(loop.sizes, loop.strides[2], begin)};
    if (items.work() <= kFewProducts && has_one_dtype(items.first))
      return multiply_few(items.first, places, end - begin);
    for (std::int64_t item = begin; item < end; ++item) {
      multiply_at(places[0].offset(), places[1].offset(), places[2].offset());
      for (Odometer& place : places) place.advance();
    }
  };
  if (items.share_threads()) {
    multiply_items(0, items.count);
  } else {
    parallel_for(items.count, items.grain(), multiply_items);
  }
  return finishes;
}

}  // namespace

void matmul_kernel(const KernelCall& call) { multiply_batch(call, nullptr); }

void fused_matmul_kernel(const KernelCall& call) {
  const Epilogue epilogue(call);
  if (!multiply_batch(call, epilogue.formula())) epilogue.formula()->run();
}

bool gemm_may_mix_dtypes(const KernelCall& /*call*/) {
  return bfloat16_unit() != Bfloat16Unit::kMatrixUnit;
}

std::int64_t matmul_workspace(const KernelCall& call, Device /*device*/) {
  if (!is_floating(call.outputs[0].dtype)) return 0;
  const Items items(call);
  if (items.share_threads()) return gemm_workspace(items.first);
  std::atomic<std::int64_t> total = 0;
  parallel_for(items.count, items.grain(), [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    total += gemm_workspace(items.first);
  });
  return total;
}

}  // namespace plait::cpu
