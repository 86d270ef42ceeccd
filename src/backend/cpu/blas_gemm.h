#pragma once

#include "backend/cpu/gemm.h"

/// Products of float64 on OpenBLAS, and of float32 on oneDNN for a processor without wide vectors.
namespace plait::cpu {

void blas_gemm(const Product& product);
std::int64_t blas_gemm_workspace(const Product& product);

}  // namespace plait::cpu
