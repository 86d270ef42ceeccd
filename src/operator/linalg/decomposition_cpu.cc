#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <string>

#include "backend/cpu/lapack.h"
#include "backend/cpu/lu.h"
#include "backend/cpu/threads.h"
#include "core/fail.h"
#include "operator/linalg/decomposition.h"

namespace plait::cpu {
namespace {

template <class T>
class Array {
 public:
  explicit Array(std::int64_t count) {
    if (count > std::ssize(few_)) memory_.emplace(count * static_cast<std::int64_t>(sizeof(T)));
  }

  [[nodiscard]] T* data() const { return memory_ ? memory_->data<T>() : few_.data(); }

 private:
  /// Threads with many small problems would queue for the pool.
  mutable std::array<T, 256> few_;
  std::optional<Scratch> memory_;
};

/// One item of an operand's batch. A vector is one column, and a number one element.
struct Matrix {
  double* data;
  int rows;
  int columns;

  [[nodiscard]] std::int64_t size() const { return std::int64_t{rows} * columns; }
  double& operator()(int row, int column) const { return data[row + std::int64_t{column} * rows]; }

  void fill(double value) const { std::fill_n(data, size(), value); }
  void copy_to(double* target) const { std::copy_n(data, size(), target); }
  void make_identity() const {
    fill(0);
    for (int i = 0; i < std::min(rows, columns); ++i) (*this)(i, i) = 1;
  }
};

enum class Part : std::uint8_t { kWhole, kLower, kUpper };

bool is_finite(const Matrix& a, Part part) {
  for (int column = 0; column < a.columns; ++column) {
    const int end = part == Part::kUpper ? column + 1 : a.rows;
    // The sum is NaN unless all are finite.
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int row = part == Part::kLower ? column : 0; row < end; ++row) sum += a(row, column) * 0;
    if (sum != 0) return false;
  }
  return true;
}

/// The operands at one position of the batch.
class Problem {
 public:
  Problem(const KernelCall& call, std::int64_t position) : call_(call), position_(position) {}

  [[nodiscard]] Matrix input(int index) const { return item_of(call_.inputs[index]); }
  [[nodiscard]] Matrix output(int index) const { return item_of(call_.outputs[index]); }

  void give_nan() const {
    for (const Buffer& output : call_.outputs)
      item_of(output).fill(std::numeric_limits<double>::quiet_NaN());
  }

  /// Throws "the matrix `complaint`", with its place in the batch.
  [[noreturn]] void refuse(std::string_view complaint) const {
    Ints place(batch_axes(), 0);
    std::int64_t rest = position_;
    for (int axis = batch_axes() - 1; axis >= 0; --axis) {
      place[axis] = rest % call_.inputs[0].size(axis);
      rest /= call_.inputs[0].size(axis);
    }
    fail(ErrorKind::kValue, "the {} by {} matrix{} {}", input(0).rows, input(0).columns,
         place.empty() ? "" : fmt::format(" at {} in the batch", place), complaint);
  }

 private:
  [[nodiscard]] int batch_axes() const { return call_.inputs[0].ndim() - 2; }

  [[nodiscard]] Matrix item_of(const Buffer& operand) const {
    const auto rows =
        operand.ndim() > batch_axes() ? static_cast<int>(operand.size(batch_axes())) : 1;
    const auto columns = operand.ndim() > batch_axes() + 1 ? static_cast<int>(operand.size(-1)) : 1;
    return {operand.data<double>() + position_ * rows * columns, rows, columns};
  }

  const KernelCall& call_;
  std::int64_t position_;
};

/// Threads share a batch, and OpenBLAS has them for a lone matrix.
void for_each_problem(const KernelCall& call, Part read, FunctionRef<void(const Problem&)> solve) {
  const Buffer& a = call.inputs[0];
  const std::int64_t count = product({a.sizes.begin(), a.sizes.end() - 2});
  const auto solve_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t position = begin; position < end; ++position) {
      const Problem problem(call, position);
      is_finite(problem.input(0), read) ? solve(problem) : problem.give_nan();
    }
  };
  if (count == 1) return solve_range(0, 1);
  parallel_for(count, grain_for(64 * a.size(-1) * a.size(-2)), solve_range);
}

/// `routine(work, size)` is called twice: to query the size of its workspace, and then to run.
int with_workspace(FunctionRef<int(double*, int)> routine) {
  double wanted = 0;
  routine(&wanted, -1);
  const int size = std::max(static_cast<int>(wanted), 1);
  return routine(Array<double>(size).data(), size);
}

/// The power of two that brings a magnitude to between 1 and 2, as far as float64 reaches.
double scale_for(double magnitude) {
  const std::uint64_t exponent = std::bit_cast<std::uint64_t>(magnitude) >> 52;
  return std::bit_cast<double>((2046 - std::clamp<std::uint64_t>(exponent, 1, 2045)) << 52);
}

/// Estimating the condition number costs about as much as the factors. One solution for a vector
/// of no pattern is a lower bound, which is seldom a thousand times too low.
void refuse_if_nearly_singular(const Problem& problem, const Matrix& factors, int* pivots,
                               double norm, double* work) {
  static const LapackRoutine gecon("dgecon");
  constexpr double kWellConditioned = 1e7;
  const int n = factors.rows;
  std::uint32_t noise = 1;
  for (int i = 0; i < n; ++i)
    work[i] = static_cast<std::int32_t>(noise = noise * 2654435761U + 1) * 0x1p-31;
  solve_lu(n, factors.data, pivots, work, 1);
  if (std::all_of(work, work + n, [&](double x) { return std::abs(x) * norm < kWellConditioned; }))
    return;
  double inverse_condition = 0;
  gecon('1', n, factors.data, n, norm, &inverse_condition, work, pivots + n);
  if (inverse_condition < std::numeric_limits<double>::epsilon() / 2) {
    problem.refuse(fmt::format("is singular within rounding: its condition number is about {:.0e}",
                               1 / inverse_condition));
  }
}

/// Rows and columns are first scaled to like sizes, by powers of two. A matrix that only mixes
/// large and small units is then not taken for a singular one.
void solve_system(const Problem& problem) {
  const Matrix a = problem.input(0);
  const Matrix b = problem.input(1);
  const Matrix x = problem.output(0);
  const int n = a.rows;
  const Array<double> memory(a.size() + 6 * std::int64_t{n});
  const Array<int> integers(2 * std::int64_t{n});
  const Matrix factors = {memory.data(), n, n};
  double* row_scales = memory.data() + a.size();
  double* column_scales = row_scales + n;
  std::fill_n(row_scales, n, 0);
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < n; ++i) row_scales[i] = std::max(row_scales[i], std::abs(a(i, j)));
  }
  std::transform(row_scales, row_scales + n, row_scales, scale_for);
  double norm = 0;
  for (int j = 0; j < n; ++j) {
    double largest = 0;
    double sum = 0;
#pragma omp simd reduction(max : largest) reduction(+ : sum)
    for (int i = 0; i < n; ++i) {
      const double magnitude = std::abs(a(i, j)) * row_scales[i];
      largest = magnitude > largest ? magnitude : largest;
      sum += magnitude;
    }
    const double scale = column_scales[j] = scale_for(largest);
    norm = std::max(norm, sum * scale);
    for (int i = 0; i < n; ++i) factors(i, j) = a(i, j) * row_scales[i] * scale;
  }
  if (!factor_lu(n, factors.data, integers.data())) problem.refuse("is singular");
  refuse_if_nearly_singular(problem, factors, integers.data(), norm, column_scales + n);

  for (int j = 0; j < x.columns; ++j) {
    for (int i = 0; i < n; ++i) x(i, j) = b(i, j) * row_scales[i];
  }
  solve_lu(n, factors.data, integers.data(), x.data, x.columns);
  for (int j = 0; j < x.columns; ++j) {
    for (int i = 0; i < n; ++i) x(i, j) *= column_scales[i];
  }
}

void factor_symmetric(const Problem& problem) {
  static const LapackRoutine potrf("dpotrf");
  const Matrix factor = problem.output(0);
  problem.input(0).copy_to(factor.data);
  if (const int order = potrf('L', factor.rows, factor.data, factor.rows); order != 0) {
    problem.refuse(
        fmt::format("is not positive definite, as its leading {0} by {0} part is not", order));
  }
  for (int j = 1; j < factor.columns; ++j) std::fill_n(&factor(0, j), j, 0.0);
}

void factor_qr(const Problem& problem) {
  static const LapackRoutine geqrf("dgeqrf");
  static const LapackRoutine orgqr("dorgqr");
  const Matrix a = problem.input(0);
  const Matrix q = problem.output(0);
  const Matrix r = problem.output(1);
  const int m = a.rows;
  const int k = std::min(m, a.columns);
  if (k == 0) return q.make_identity();
  const Array<double> scales(k);
  // The reflectors take the place of whichever factor is as large as `a`.
  const Matrix packed = {m < a.columns ? r.data : q.data, m, a.columns};
  a.copy_to(packed.data);
  with_workspace([&](double* work, int size) {
    return geqrf(m, a.columns, packed.data, m, scales.data(), work, size);
  });
  if (packed.data != q.data) std::copy_n(packed.data, q.size(), q.data);
  for (int j = 0; j < r.columns; ++j) {
    for (int i = 0; i < r.rows; ++i) r(i, j) = i <= j ? packed(i, j) : 0;
  }
  with_workspace([&](double* work, int size) {
    return orgqr(m, q.columns, k, q.data, m, scales.data(), work, size);
  });
}

void factor_svd(const Problem& problem, Vectors vectors) {
  static const LapackRoutine gesdd("dgesdd");
  const Matrix a = problem.input(0);
  const Matrix values = problem.output(0);
  double unused = 0;
  const Matrix u = vectors != Vectors::kNone ? problem.output(1) : Matrix{&unused, 1, 1};
  const Matrix vh = vectors != Vectors::kNone ? problem.output(2) : u;
  if (a.size() == 0) {
    u.make_identity();
    vh.make_identity();
    return;
  }
  const Array<double> overwritten(a.size());
  const Array<int> integers(8 * values.size());
  a.copy_to(overwritten.data());
  const char job = "NSA"[static_cast<int>(vectors)];
  const int info = with_workspace([&](double* work, int size) {
    return gesdd(job, a.rows, a.columns, overwritten.data(), a.rows, values.data, u.data, u.rows,
                 vh.data, vh.rows, work, size, integers.data());
  });
  if (info != 0) problem.refuse("has singular values that did not converge");
}

void factor_eigh(const Problem& problem, Vectors vectors) {
  static const LapackRoutine syevd("dsyevd");
  const Matrix a = problem.input(0);
  const bool has_vectors = vectors != Vectors::kNone;
  const Array<double> overwritten(has_vectors ? 0 : a.size());
  double* basis = has_vectors ? problem.output(1).data : overwritten.data();
  const int integer_count = 3 + 5 * a.rows;
  const Array<int> integers(integer_count);
  a.copy_to(basis);
  const int info = with_workspace([&](double* work, int size) {
    return syevd(has_vectors ? 'V' : 'N', 'L', a.rows, basis, a.rows, problem.output(0).data, work,
                 size, integers.data(), integer_count);
  });
  if (info != 0) problem.refuse("has eigenvalues that did not converge");
}

/// A copy of a square matrix, factored with row exchanges.
class LuFactors {
 public:
  explicit LuFactors(const Matrix& a)
      : memory_(a.size()), pivots_(a.rows), factors_{memory_.data(), a.rows, a.rows} {
    a.copy_to(factors_.data);
    factor_lu(a.rows, factors_.data, pivots_.data());
  }

  /// As a fraction and a power of two, so that no partial product overflows.
  [[nodiscard]] std::pair<double, int> determinant() const {
    double fraction = 1;
    int exponent = 0;
    for (int i = 0; i < factors_.rows; ++i) {
      int more = 0;
      fraction =
          std::frexp(fraction * factors_(i, i) * (pivots_.data()[i] == i + 1 ? 1 : -1), &more);
      exponent += more;
    }
    return {fraction == 0 ? 0 : fraction, exponent};
  }

  /// The determinant times the transposed inverse is accurate however small a pivot is (Stewart,
  /// 1998). So a pivot of 0 only needs a value that is lost in rounding.
  void write_cofactors(const Matrix& result) const {
    const int n = factors_.rows;
    double largest = 0;
    for (std::int64_t i = 0; i < factors_.size(); ++i) {
      largest = std::max(largest, std::abs(factors_.data[i]));
    }
    for (int i = 0; i < n; ++i) {
      if (factors_(i, i) == 0) factors_(i, i) = std::max(largest * 0x1p-80, 0x1p-500);
    }
    result.make_identity();
    solve_lu(n, factors_.data, pivots_.data(), result.data, n);
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < j; ++i) std::swap(result(i, j), result(j, i));
    }
    const auto [fraction, exponent] = determinant();
    for (std::int64_t i = 0; i < result.size(); ++i) {
      result.data[i] = std::ldexp(result.data[i] * fraction, exponent);
    }
  }

 private:
  Array<double> memory_;
  Array<int> pivots_;
  Matrix factors_;
};

}  // namespace

void determinant_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kWhole, [](const Problem& problem) {
    const auto [fraction, exponent] = LuFactors(problem.input(0)).determinant();
    problem.output(0).fill(std::ldexp(fraction, exponent));
    problem.output(1).fill(fraction == 0 ? 0 : std::copysign(1, fraction));
    problem.output(2).fill(std::log(2 * std::abs(fraction)) + (exponent - 1) * std::numbers::ln2);
  });
}

void cofactors_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kWhole, [](const Problem& problem) {
    LuFactors(problem.input(0)).write_cofactors(problem.output(0));
  });
}

void solve_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kWhole, [](const Problem& problem) { solve_system(problem); });
}

void solve_triangular_kernel(const KernelCall& call) {
  const bool upper = call.attrs<TriangleAttrs>().upper;
  for_each_problem(call, upper ? Part::kUpper : Part::kLower, [&](const Problem& problem) {
    const Matrix a = problem.input(0);
    for (int i = 0; i < a.rows; ++i) {
      if (a(i, i) == 0) return problem.give_nan();
    }
    const Matrix x = problem.output(0);
    problem.input(1).copy_to(x.data);
    solve_triangle(a.rows, a.data, upper, x.data, x.columns);
  });
}

void cholesky_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kLower, [](const Problem& problem) { factor_symmetric(problem); });
}

void qr_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kWhole, [](const Problem& problem) { factor_qr(problem); });
}

void svd_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kWhole, [&](const Problem& problem) {
    factor_svd(problem, call.attrs<VectorsAttrs>().vectors);
  });
}

void eigh_kernel(const KernelCall& call) {
  for_each_problem(call, Part::kLower, [&](const Problem& problem) {
    factor_eigh(problem, call.attrs<VectorsAttrs>().vectors);
  });
}

}  // namespace plait::cpu
