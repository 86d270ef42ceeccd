#include "backend/cpu/gemm.h"

#include <cblas.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "backend/cpu/copy.h"
#include "backend/cpu/openblas.h"
#include "backend/cpu/packed_gemm.h"
#include "backend/cpu/threads.h"
#include "core/fail.h"

namespace plait::cpu {
namespace {

/// OpenBLAS takes `int`s. oneDNN takes 64-bit integers, but narrows some of them inside.
constexpr std::int64_t kLongest = std::numeric_limits<int>::max();
/// The libraries keep running sums, which in float32 are 1% out after two million terms. Sums
/// longer than this are made in halves.
constexpr std::int64_t kLongestSum = 8192;
/// The libraries would share out fewer multiplications than this, which takes longer than it saves.
constexpr double kProductsWorthThreads = 1 << 19;

/// The distance between rows, if the matrix is row-major as BLAS understands that.
template <class T>
std::optional<std::int64_t> leading_dimension(const Matrix<T>& x) {
  if (x.columns > 1 && x.column_stride != 1) return std::nullopt;
  if (x.rows == 1) return x.columns;
  if (x.row_stride < x.columns || x.row_stride > kLongest) return std::nullopt;
  return x.row_stride;
}

/// A row-major matrix of scratch memory.
template <class T>
struct ScratchMatrix {
  ScratchMatrix(std::int64_t rows, std::int64_t columns)
      : memory((Dim(rows * columns) * itemsize(dtype_of<T>())).value()),
        matrix{memory.data<T>(), rows, columns} {}

  Scratch memory;
  Matrix<T> matrix;
};

/// A factor as BLAS takes it.
template <class T>
struct Factor {
  explicit Factor(const Matrix<const T>& x) : data(x.data) {
    if (const auto between_rows = leading_dimension(x)) {
      leading = *between_rows;
    } else if (const auto between_columns = leading_dimension(x.transposed())) {
      leading = *between_columns;
      is_transposed = true;
    } else {
      const Matrix<T>& dense = packed.emplace(x.rows, x.columns).matrix;
      copy(as_buffer(x), as_buffer(dense));
      data = dense.data;
      leading = x.columns;
    }
  }

  const T* data;
  std::int64_t leading = 0;
  bool is_transposed = false;
  std::optional<ScratchMatrix<T>> packed;
};

void call_library(const Factor<float>& a, const Factor<float>& b, const Matrix<float>& c,
                  std::int64_t depth, std::int64_t c_leading, float alpha, float beta) {
  const dnnl_status_t status =
      dnnl_sgemm(a.is_transposed ? 'T' : 'N', b.is_transposed ? 'T' : 'N', c.rows, c.columns, depth,
                 alpha, a.data, a.leading, b.data, b.leading, beta, c.data, c_leading);
  if (status != dnnl_success) {
    fail(status == dnnl_out_of_memory ? ErrorKind::kMemory : ErrorKind::kRuntime,
         "oneDNN could not multiply ({}, {}) by ({}, {}): status {}", c.rows, depth, depth,
         c.columns, static_cast<int>(status));
  }
}

void call_library(const Factor<double>& a, const Factor<double>& b, const Matrix<double>& c,
                  std::int64_t depth, std::int64_t c_leading, double alpha, double beta) {
  static const auto kDgemm =
      reinterpret_cast<decltype(&cblas_dgemm)>(openblas_function("cblas_dgemm"));
  const auto narrow = [](std::int64_t length) { return static_cast<blasint>(length); };
  kDgemm(CblasRowMajor, a.is_transposed ? CblasTrans : CblasNoTrans,
         b.is_transposed ? CblasTrans : CblasNoTrans, narrow(c.rows), narrow(c.columns),
         narrow(depth), alpha, a.data, narrow(a.leading), b.data, narrow(b.leading), beta, c.data,
         narrow(c_leading));
}

template <class T>
void scale(const Matrix<T>& c, T beta) {
  for (std::int64_t row = 0; row < c.rows; ++row) {
    for (std::int64_t column = 0; column < c.columns; ++column) {
      c(row, column) = beta == 0 ? 0 : beta * c(row, column);
    }
  }
}

template <class T>
void add_to(const Matrix<T>& c, const Matrix<T>& added) {
  parallel_for(c.rows, grain_for(c.columns), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::int64_t column = 0; column < c.columns; ++column)
        c(row, column) += added(row, column);
    }
  });
}

/// The rows of `c` are contiguous.
template <class T>
void multiply_by_library(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                         T alpha, T beta) {
  const auto call = [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    call_library(Factor<T>(a), Factor<T>(b), c, a.columns, *leading_dimension(c), alpha, beta);
  };
  const double products = static_cast<double>(c.rows * c.columns) * static_cast<double>(a.columns);
  products < kProductsWorthThreads ? parallel_for(1, 1, call) : call(0, 1);
}

template <class T>
void multiply(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c, T alpha,
              T beta) {
  if (c.rows == 0 || c.columns == 0) return;
  if (a.columns == 0) return scale(c, beta);
  if (std::max({c.rows, c.columns, a.columns}) > kLongest) {
    fail(ErrorKind::kValue, "cannot multiply ({}, {}) by ({}, {}): no length may exceed {}", a.rows,
         a.columns, b.rows, b.columns, kLongest);
  }
  if (leading_dimension(c)) {
    if constexpr (std::is_same_v<T, float>) {
      if (a.columns > kLongestSum) {
        const std::int64_t half = a.columns / 2;
        const std::int64_t rest = a.columns - half;
        multiply(a.column_range(0, half), b.row_range(0, half), c, alpha, beta);
        const ScratchMatrix<T> second(c.rows, c.columns);
        multiply(a.column_range(half, rest), b.row_range(half, rest), second.matrix, alpha, T{0});
        return add_to(c, second.matrix);
      }
      if (prefers_packed_gemm(a, b)) return packed_gemm({a, b, c, c, alpha, beta}, nullptr);
    }
    multiply_by_library(a, b, c, alpha, beta);
  } else if (leading_dimension(c.transposed())) {
    multiply(b.transposed(), a.transposed(), c.transposed(), alpha, beta);
  } else {
    const ScratchMatrix<T> dense(c.rows, c.columns);
    if (beta != 0) copy(as_buffer(c), as_buffer(dense.matrix));
    multiply(a, b, dense.matrix, alpha, beta);
    copy(as_buffer(dense.matrix), as_buffer(c));
  }
}

}  // namespace

void gemm(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, float alpha, float beta) {
  multiply(a, b, c, alpha, beta);
}

void gemm(Matrix<const double> a, Matrix<const double> b, Matrix<double> c, double alpha,
          double beta) {
  multiply(a, b, c, alpha, beta);
}

template <class T>
void gemm_and_finish(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                     const T* bias, const FinishPart* finish) {
  const T beta = bias != nullptr ? 1 : 0;
  if constexpr (std::is_same_v<T, float>) {
    if (a.columns > 0 && a.columns <= kLongestSum && prefers_packed_gemm(a, b)) {
      const Matrix<const T> rows = {bias != nullptr ? bias : c.data, c.rows, c.columns, 0};
      return packed_gemm({a, b, c, rows, 1, beta}, finish);
    }
  }
  // Each band reads and packs all of the right factor, which takes as long as about 16 rows do.
  constexpr std::int64_t kFewestRows = 1024;
  constexpr std::int64_t kCachedElements = (1 << 20) / sizeof(T);
  const std::int64_t height = thread_count() * std::max(kFewestRows, kCachedElements / c.columns);
  const std::int64_t bands = finish != nullptr ? std::max<std::int64_t>(c.rows / height, 1) : 1;
  for (std::int64_t index = 0; index < bands; ++index) {
    Part band = {.row = c.rows * index / bands, .columns = c.columns};
    band.rows = c.rows * (index + 1) / bands - band.row;
    if (bias != nullptr) {
      parallel_for(band.rows, grain_for(c.columns), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row)
          std::copy_n(bias, c.columns, &c(band.row + row, 0));
      });
    }
    gemm(a.row_range(band.row, band.rows), b, c.part(band), 1, beta);
    if (finish != nullptr) (*finish)(band);
  }
}

template void gemm_and_finish(const Matrix<const float>&, const Matrix<const float>&,
                              const Matrix<float>&, const float*, const FinishPart*);
template void gemm_and_finish(const Matrix<const double>&, const Matrix<const double>&,
                              const Matrix<double>&, const double*, const FinishPart*);

template <class T>
std::int64_t gemm_workspace(Matrix<const T> a, Matrix<const T> b, Matrix<T> c) {
  const auto copy_of = [](const auto& x) {
    return engine::MemoryPool::capacity_for(x.rows * x.columns * itemsize(dtype_of<T>()));
  };
  const auto copy_for_library = [&](const auto& x) {
    return leading_dimension(x) || leading_dimension(x.transposed()) ? 0 : copy_of(x);
  };
  if (c.rows == 0 || c.columns == 0 || a.columns == 0) return 0;
  if (!leading_dimension(c) && leading_dimension(c.transposed()))
    return gemm_workspace(b.transposed(), a.transposed(), c.transposed());
  if constexpr (std::is_same_v<T, float>) {
    if (a.columns > kLongestSum) {
      a.columns = b.rows = ceil_div(a.columns, 2);
      return copy_of(c) + gemm_workspace(a, b, c);
    }
    if (prefers_packed_gemm(a, b)) return copy_for_library(c) + packed_gemm_workspace(a, b);
  }
  return copy_for_library(a) + copy_for_library(b) + copy_for_library(c);
}

template std::int64_t gemm_workspace(Matrix<const float>, Matrix<const float>, Matrix<float>);
template std::int64_t gemm_workspace(Matrix<const double>, Matrix<const double>, Matrix<double>);

}  // namespace plait::cpu
