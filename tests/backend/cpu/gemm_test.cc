#include "backend/cpu/gemm.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "backend/cpu/threads.h"
#include "backend/device_context.h"

namespace plait::cpu {
namespace {

enum class Layout : std::uint8_t { kRows, kColumns, kAliasingRows, kAliasingColumns, kScattered };
constexpr std::array kLayouts = {Layout::kRows, Layout::kColumns, Layout::kAliasingRows,
                                 Layout::kAliasingColumns, Layout::kScattered};

/// Small whole numbers, whose products are exact, with NaN in every gap between them.
template <class T>
struct TestMatrix {
  TestMatrix(std::int64_t rows, std::int64_t columns, Layout layout, std::mt19937& random) {
    constexpr std::int64_t kAliasing = 512;
    const std::array<std::array<std::int64_t, 2>, kLayouts.size()> strides = {
        {{columns, 1}, {1, rows}, {kAliasing, 1}, {1, kAliasing}, {2 * columns + 1, -2}}};
    const auto [row_stride, column_stride] = strides[static_cast<std::size_t>(layout)];
    memory.assign(rows * row_stride + columns * std::abs(column_stride) + 1,
                  std::numeric_limits<T>::quiet_NaN());
    view = {memory.data() + (column_stride < 0 ? 2 * columns : 0), rows, columns, row_stride,
            column_stride};
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      view(i / columns, i % columns) = static_cast<T>(random() % 9) - 4;
    }
  }

  std::vector<T> memory;
  Matrix<T> view;
};

struct Sizes {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

template <class T, class Multiply>
void check(Sizes sizes, Layout a_layout, Layout b_layout, Layout c_layout, T beta,
           const Multiply& multiply) {
  std::mt19937 random(0);
  const TestMatrix<T> a(sizes.rows, sizes.depth, a_layout, random);
  const TestMatrix<T> b(sizes.depth, sizes.columns, b_layout, random);
  TestMatrix<T> c(sizes.rows, sizes.columns, c_layout, random);
  std::vector<T> expected = c.memory;
  for (std::int64_t row = 0; row < sizes.rows; ++row) {
    for (std::int64_t column = 0; column < sizes.columns; ++column) {
      T sum = 0;
      for (std::int64_t i = 0; i < sizes.depth; ++i) sum += a.view(row, i) * b.view(i, column);
      T& element = c.view(row, column);
      expected[&element - c.memory.data()] = sum / 2 + beta * element;
      if (beta == 0) element = std::numeric_limits<T>::quiet_NaN();
    }
  }
  multiply(a.view, b.view, c.view, T{0.5}, beta);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), c.memory.begin(),
                         [](T x, T y) { return x == y || (std::isnan(x) && std::isnan(y)); }))
      << sizes.rows << " by " << sizes.depth << " by " << sizes.columns << ", layouts "
      << static_cast<int>(a_layout) << static_cast<int>(b_layout) << static_cast<int>(c_layout)
      << ", beta " << beta;
}

template <class T>
void check_every_layout() {
  const KernelScope scope(1, context_of(Device()).pool);
  const auto multiply = [](auto... arguments) { gemm({arguments...}); };
  for (const Sizes sizes : {Sizes{1, 1, 1}, Sizes{1, 9, 7}, Sizes{7, 9, 1}, Sizes{7, 1, 9},
                            Sizes{3, 0, 4}, Sizes{0, 3, 4}, Sizes{35, 33, 37}}) {
    for (const Layout a : kLayouts) {
      for (const Layout b : kLayouts) {
        for (const Layout c : kLayouts) {
          for (const T beta : {0, -2}) check(sizes, a, b, c, beta, multiply);
        }
      }
    }
  }
}

TEST(Gemm, TakesFloatsInEveryLayout) { check_every_layout<float>(); }
TEST(Gemm, TakesDoublesInEveryLayout) { check_every_layout<double>(); }

TEST(Gemm, AddsTheHalvesOfALongSum) {
  const KernelScope scope(1, context_of(Device()).pool);
  check({3, 20001, 2}, Layout::kRows, Layout::kColumns, Layout::kAliasingRows, -2.0F,
        [](auto... arguments) { gemm({arguments...}); });
}

TEST(Gemm, CoversEveryBlockAndEdge) {
  for (const int threads : {1, 2, 6}) {
    const KernelScope scope(threads, context_of(Device()).pool);
    for (const Sizes sizes : {Sizes{101, 259, 27}, Sizes{13, 262, 275}, Sizes{15, 32, 24}}) {
      for (const Layout a : kLayouts) {
        for (const Layout b : kLayouts) {
          check(sizes, a, b, Layout::kAliasingRows, threads == 2 ? 0.0F : -2.0F,
                [](auto... arguments) { gemm({arguments...}); });
        }
      }
    }
  }
}

TEST(Gemm, FinishesEachElementOnceAndLast) {
  const KernelScope scope(2, context_of(Device()).pool);
  for (const Sizes sizes : {Sizes{1, 5, 3}, Sizes{7, 9, 8}, Sizes{205, 259, 21}, Sizes{3, 0, 4}}) {
    const auto halve_without_bias = [&](auto a, auto b, Matrix<float> c, float alpha, float) {
      std::vector<float> bias(sizes.columns);
      std::iota(bias.begin(), bias.end(), 1.0F);
      const auto visit = [&](const Part& part) {
        for (std::int64_t row = part.row; row < part.row + part.rows; ++row) {
          for (std::int64_t i = part.column; i < part.column + part.columns; ++i)
            c(row, i) = (c(row, i) - bias[i]) * alpha;
        }
      };
      const FinishPart finish = visit;
      gemm({.a = a, .b = b, .c = c, .bias = bias.data(), .finish = &finish});
    };
    check(sizes, Layout::kRows, Layout::kColumns, Layout::kAliasingRows, 0.0F, halve_without_bias);
  }
}

}  // namespace
}  // namespace plait::cpu
