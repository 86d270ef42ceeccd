#pragma once

#include <optional>

#include "backend/formula_argument.h"
#include "core/formula.h"
#include "plait/small_vector.h"

namespace plait {

struct ElementwiseAttrs {
  const expr::Formula* formula = nullptr;
  DType compute = float32;
  DType result = float32;
  /// For each argument of the formula: its value, or nothing if it is the next tensor input.
  SmallVector<std::optional<Scalar>, 3> scalars = {};

  /// Pairs the numbers with a kernel's inputs.
  [[nodiscard]] SmallVector<FormulaArgument, 4> arguments(const Buffer* inputs) const {
    SmallVector<FormulaArgument, 4> paired;
    for (const std::optional<Scalar>& scalar : scalars) {
      paired.push_back(scalar ? FormulaArgument{.scalar = *scalar}
                              : FormulaArgument{.buffer = inputs++});
    }
    return paired;
  }

  bool operator==(const ElementwiseAttrs&) const = default;
};

/// The formulas of operators that copy their last input, and that fill with a number.
ElementwiseAttrs copy_formula(DType source, DType result);
ElementwiseAttrs fill_formula(Scalar value, DType result);

}  // namespace plait
