#include "backend/cpu/lu.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "backend/cpu/lapack.h"
#include "backend/cpu/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/lu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

/// `x(i, j) -= multipliers[i] * x(row, j)`, for the rows from `begin` up to `end`. The columns of
/// `x` are contiguous.
HWY_FLATTEN void subtract_multiples(const double* multipliers, const cpu::Matrix<double>& matrix,
                                    int row, int begin, int end) {
  const cpu::Matrix<double> x = matrix;
  // Whole vectors lie in the same places at each step, whichever end of the range moves.
  const std::int64_t ragged = begin > 0 ? (end - begin) % lane_count<double>() : 0;
  const auto subtract = [&]<int kColumns>(double* first) HWY_ATTR {
    std::array<Vector<double>, kColumns> pivots;
    for (int j = 0; j < kColumns; ++j) pivots[j] = splat(first[j * x.column_stride + row]);
    const auto step = [&](auto at) HWY_ATTR {
      const auto factors = at.load(multipliers);
      for (int j = 0; j < kColumns; ++j) {
        double* column = first + j * x.column_stride;
        at.store(hn::NegMulAdd(factors, pivots[j], at.load(column)), column);
      }
    };
    if (ragged > 0) step(Partial<double>{begin, ragged});
    for_each_vector<double>(begin + ragged, end, step);
  };
  std::int64_t column = 0;
  for (; column + 4 <= x.columns; column += 4) subtract.template operator()<4>(x.at(0, column));
  for (; column < x.columns; ++column) subtract.template operator()<1>(x.at(0, column));
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(subtract_multiples);

namespace cpu {
namespace {

constexpr int kLargestWithoutVectors = 12;
constexpr int kLargestWithoutLapack = 96;

/// Calls `body(order)`, with a constant for the smallest orders, whose loops are then unrolled.
template <class Body>
auto with_order(int order, const Body& body) {
  if (order == 2) return body(std::integral_constant<int, 2>());
  if (order == 3) return body(std::integral_constant<int, 3>());
  return order == 4 ? body(std::integral_constant<int, 4>()) : body(order);
}

/// `subtract_multiples` for `count` dense columns of `order` elements.
[[gnu::always_inline]] inline void eliminate(int order, const double* multipliers, double* columns,
                                             int count, int row, int begin, int end) {
  if (order > kLargestWithoutVectors) {
    return HWY_DYNAMIC_DISPATCH(subtract_multiples)(multipliers, {columns, order, count, 1, order},
                                                    row, begin, end);
  }
  for (double* x = columns; count > 0; --count, x += order) {
    for (int i = begin; i < end; ++i) x[i] -= multipliers[i] * x[row];
  }
}

enum class Triangle : std::uint8_t { kUnitLower, kLower, kUpper };

template <class Order>
void substitute(Order order, const double* matrix, Triangle triangle, double* columns, int count) {
  const Matrix<double> x = {columns, order, count, 1, order};
  const bool is_upper = triangle == Triangle::kUpper;
  for (int turn = 0; turn < order; ++turn) {
    const int k = is_upper ? order - 1 - turn : turn;
    const double* multipliers = matrix + k * order;
    const double diagonal = multipliers[k];
    for (int j = 0; triangle != Triangle::kUnitLower && j < count; ++j) x(k, j) /= diagonal;
    eliminate(order, multipliers, columns, count, k, is_upper ? 0 : k + 1, is_upper ? k : order);
  }
}

/// Calls `body(columns, count)` for a few columns at a time, which stay in the first-level cache.
template <class Body>
void for_each_band(int order, double* columns, int count, const Body& body) {
  constexpr int kBand = 24;
  for (int first = 0; first < count; first += kBand)
    body(columns + std::int64_t{first} * order, std::min(kBand, count - first));
}

/// LAPACK is faster for a large matrix, and for a middling one with very many right-hand sides.
bool suits_lapack(int order, int count) {
  constexpr int kMostColumns = 512;
  return order > kLargestWithoutLapack || (order > kLargestWithoutVectors && count > kMostColumns);
}

}  // namespace

bool factor_lu(int order, double* matrix, int* pivots) {
  static const LapackRoutine getrf("dgetrf");
  if (suits_lapack(order, order)) return getrf(order, order, matrix, order, pivots) == 0;
  return with_order(order, [&](auto n) {
    const Matrix<double> a = {matrix, n, n, 1, n};
    bool is_regular = true;
    for (int k = 0; k < n; ++k) {
      int pivot = k;
      double largest = std::abs(a(k, k));
      for (int i = k + 1; i < n; ++i) {
        pivot = std::abs(a(i, k)) > largest ? i : pivot;
        largest = std::max(largest, std::abs(a(i, k)));
      }
      pivots[k] = pivot + 1;
      is_regular = is_regular && largest != 0;
      if (largest == 0) continue;
      for (int j = 0; j < n; ++j) std::swap(a(k, j), a(pivot, j));
      const double diagonal = a(k, k);
      for (int i = k + 1; i < n; ++i) a(i, k) /= diagonal;
      eliminate(n, a.at(0, k), a.at(0, k + 1), n - k - 1, k, k + 1, n);
    }
    return is_regular;
  });
}

void solve_lu(int order, const double* factors, const int* pivots, double* columns, int count) {
  static const LapackRoutine getrs("dgetrs");
  if (suits_lapack(order, count)) {
    getrs('N', order, count, factors, order, pivots, columns, order);
    return;
  }
  with_order(order, [&](auto n) {
    for_each_band(n, columns, count, [&](double* band, int width) {
      const Matrix<double> x = {band, n, width, 1, n};
      for (int k = 0; k < n; ++k) {
        for (int j = 0; j < width; ++j) std::swap(x(k, j), x(pivots[k] - 1, j));
      }
      substitute(n, factors, Triangle::kUnitLower, band, width);
      substitute(n, factors, Triangle::kUpper, band, width);
    });
  });
}

void solve_triangle(int order, const double* matrix, bool is_upper, double* columns, int count) {
  static const LapackRoutine trtrs("dtrtrs");
  if (suits_lapack(order, count)) {
    trtrs(is_upper ? 'U' : 'L', 'N', 'N', order, count, matrix, order, columns, order);
    return;
  }
  for_each_band(order, columns, count, [&](double* band, int width) {
    substitute(order, matrix, is_upper ? Triangle::kUpper : Triangle::kLower, band, width);
  });
}

}  // namespace cpu
}  // namespace plait
#endif
