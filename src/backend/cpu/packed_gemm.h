#pragma once

#include "backend/cpu/gemm.h"

namespace plait::cpu {

/// `c = alpha * a * b + beta * addend`. The rows of `c` and of `addend` are contiguous, and no
/// length is 0. With a `beta` of 0, `addend` is not read. It may be `c`.
struct PackedProduct {
  Matrix<const float> a;
  Matrix<const float> b;
  Matrix<float> c;
  Matrix<const float> addend;
  float alpha = 1;
  float beta = 0;
};

/// True if `packed_gemm` is faster on these factors than oneDNN.
///
/// With AVX2, oneDNN takes a microsecond to start, and reads most factors where they lie. When it
/// steps along the summed axis by a multiple of 1 KiB, every step lands in the same few cache sets,
/// and it drops to as little as 40% of its speed. It is ahead on products with a vector or two.
/// With AVX-512 it is ahead by a few percent on large products, except where the right factor is
/// transposed, as in a linear layer: there it is level at best, and six times slower with 16 rows.
bool prefers_packed_gemm(const Matrix<const float>& a, const Matrix<const float>& b);

/// Works on blocks of the factors, which it first copies into the order in which it reads them if
/// that pays. The thread that completes a part of `c` passes it to `finish`, unless that is null.
void packed_gemm(const PackedProduct& product, const FinishPart* finish);

/// The most scratch memory that it takes.
std::int64_t packed_gemm_workspace(const Matrix<const float>& a, const Matrix<const float>& b);

}  // namespace plait::cpu
