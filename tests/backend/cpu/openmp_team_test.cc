#include "backend/cpu/openmp_team.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <atomic>

#include "plait/nn/functional/convolution.h"
#include "plait/ops/creation.h"
#include "plait/ops/linalg.h"
#include "plait/ops/reduction.h"

namespace plait::cpu {
namespace {

bool is_all(const Tensor& x, double value) {
  return min(x).item<double>() == value && max(x).item<double>() == value;
}

/// Between them, these reach Plait's own loops, oneDNN and OpenBLAS.
int count_wrong_results() {
  int wrong = 0;
  for (const DType dtype : {float32, float64}) {
    const auto filled = [&](const Shape& shape) { return ones(shape, {.dtype = dtype}); };
    wrong += !is_all(matmul(filled({256, 256}), filled({256, 256})), 256);
    wrong += !is_all(matmul(filled({7, 1025}), filled({1025, 128})), 1025);
    wrong += !is_all(nn::functional::conv2d(filled({4, 5, 32, 32}), filled({7, 5, 3, 3})), 45);
  }
  return wrong;
}

TEST(OpenMpTeam, ResultsAreRightInsideTheCallersParallelRegion) {
  const int levels = omp_get_max_active_levels();
  for (const int nesting : {1, 2}) {
    for (const int team : {1, 3}) {
      omp_set_max_active_levels(nesting);
      std::atomic<int> wrong = 0;
#pragma omp parallel num_threads(team)
      wrong += count_wrong_results();
      EXPECT_EQ(wrong, 0) << team << " threads, " << nesting << " levels";
    }
  }
  omp_set_max_active_levels(levels);
}

TEST(OpenMpTeam, TheCallersSettingsAreObeyedAndKept) {
  const int levels = omp_get_max_active_levels();
  omp_set_dynamic(1);
  EXPECT_EQ(count_wrong_results(), 0);
  EXPECT_TRUE(omp_get_dynamic());
  omp_set_dynamic(0);

  omp_set_max_active_levels(0);
  EXPECT_EQ(granted_threads(8), 1);
  EXPECT_EQ(count_wrong_results(), 0);
  omp_set_max_active_levels(levels);
}

}  // namespace
}  // namespace plait::cpu
