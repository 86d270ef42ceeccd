#pragma once

#include <span>

#include "backend/formula_argument.h"
#include "core/formula.h"

namespace plait::cpu {

/// uint8 or int32, if the formula gives the same `output` in that dtype for all values of the
/// arguments' dtypes. A vector then holds several times as many elements. Otherwise, `compute`.
DType narrowest_compute(const expr::Formula& formula, DType compute,
                        std::span<const FormulaArgument> arguments, DType output);

/// Whether the formula only tests its arguments for 0, and gives 0 or 1. It can then read and write
/// bools as plain bytes.
bool is_logic(const expr::Formula& formula);

}  // namespace plait::cpu
