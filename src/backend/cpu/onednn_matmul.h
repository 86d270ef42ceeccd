#pragma once

#include "backend/cpu/gemm.h"

/// bfloat16 products on oneDNN, for a processor with a matrix unit.
namespace plait::cpu::onednn {

bool suits_matmul(const Product& product);
void matmul(const Product& product);
std::int64_t matmul_workspace(const Product& product);

}  // namespace plait::cpu::onednn
