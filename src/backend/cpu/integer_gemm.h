#pragma once

#include "backend/cpu/matrix.h"

namespace plait::cpu {

/// `c = a * b`, for one dtype that is an integer or bool, and any strides. Sums wrap. It uses the
/// kernel's threads, and no scratch memory.
void integer_gemm(const AnyMatrix& a, const AnyMatrix& b, const AnyMatrix& c);

}  // namespace plait::cpu
