#pragma once

#include "backend/cpu/gemm.h"
#include "core/element.h"

/// bfloat16 products with float32 sums, on a processor that has instructions for them.
namespace plait::cpu {

bool has_bfloat16_products();

/// `c = a * b`, plus `bias` in each row unless that is null, and rounded once. With a bias, the
/// rows of `c` are contiguous.
void bfloat16_gemm(const Matrix<const BFloat16>& a, const Matrix<const BFloat16>& b,
                   const Matrix<BFloat16>& c, const BFloat16* bias);

/// The most scratch memory that it takes. It reads no element.
std::int64_t bfloat16_gemm_workspace(const Matrix<const BFloat16>& a,
                                     const Matrix<const BFloat16>& b, const Matrix<BFloat16>& c,
                                     bool has_bias);

}  // namespace plait::cpu
