// Follows the range of each value through a formula. A value that leaves the narrow type's range
// still has the right low bits, which are all that sums, products and bit operations need.

#include "backend/cpu/narrow_compute.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "core/element.h"

namespace plait::cpu {
namespace {

using expr::Primitive;

struct Range {
  std::int64_t low = 0;
  std::int64_t high = 0;
  /// If so, only the low bits are known to be right, and the bounds mean nothing.
  bool is_wrapped = false;
};

constexpr Range kWrapped = {.is_wrapped = true};
constexpr Range kTruth = {0, 1};

Range range_of(DType dtype) {
  return visit_dtype(dtype, []<class T>() -> Range {
    if constexpr (std::is_integral_v<T>)
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    return kTruth;
  });
}

Range spanning(std::initializer_list<std::int64_t> ends) {
  return {std::min(ends), std::max(ends)};
}

/// Nothing if the step would go wrong in a type that holds only `limits`.
std::optional<Range> range_after(const expr::Formula::Step& step, std::span<const Range> values,
                                 Range limits) {
  const auto operand = [&](int i) {
    return step.operands[i] < 0 ? Range() : values[step.operands[i]];
  };
  const Range a = operand(0);
  const Range b = operand(1);
  const Range c = operand(2);
  const bool are_exact = !a.is_wrapped && !b.is_wrapped;
  switch (step.primitive) {
    case Primitive::kConstant:
      if (std::abs(step.constant) > 0x1p31 || std::trunc(step.constant) != step.constant) break;
      return spanning({static_cast<std::int64_t>(step.constant)});
    case Primitive::kAdd:
      return are_exact ? Range{a.low + b.low, a.high + b.high} : kWrapped;
    case Primitive::kSubtract:
      return are_exact ? Range{a.low - b.high, a.high - b.low} : kWrapped;
    case Primitive::kNegative:
      return are_exact ? Range{-a.high, -a.low} : kWrapped;
    case Primitive::kMultiply:
      return are_exact ? spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high})
                       : kWrapped;
    case Primitive::kBitAnd:
    case Primitive::kBitOr:
    case Primitive::kBitXor:
      return are_exact ? limits : kWrapped;
    case Primitive::kMaximum:
    case Primitive::kMinimum:
      if (!are_exact) break;
      return spanning({a.low, a.high, b.low, b.high});
    case Primitive::kEqual:
    case Primitive::kNotEqual:
    case Primitive::kLess:
    case Primitive::kLessEqual:
      if (!are_exact) break;
      return kTruth;
    case Primitive::kSelect:
      if (a.is_wrapped) break;
      return b.is_wrapped || c.is_wrapped ? kWrapped : spanning({b.low, b.high, c.low, c.high});
    default:
      break;
  }
  return std::nullopt;
}

bool suffices(DType narrow, const expr::Formula& formula,
              std::span<const FormulaArgument> arguments, DType output) {
  const auto fits = [&](DType dtype) {
    return !is_floating(dtype) && itemsize(dtype) <= itemsize(narrow);
  };
  if (!fits(output)) return false;
  const Range limits = range_of(narrow);
  SmallVector<Range, 16> values;
  const auto add = [&](Range range) {
    values.push_back(range.low < limits.low || range.high > limits.high ? kWrapped : range);
  };
  for (const auto& [array, scalar] : arguments) {
    if (array != nullptr ? !fits(array->dtype) : is_floating(scalar.default_dtype())) return false;
    add(array != nullptr ? range_of(array->dtype) : spanning({scalar.as<std::int64_t>()}));
  }
  for (const expr::Formula::Step& step : formula.steps()) {
    const std::optional<Range> range = range_after(step, values, limits);
    if (!range) return false;
    add(*range);
  }
  return output != bool_ || !values[formula.result()].is_wrapped;
}

}  // namespace

DType narrowest_compute(const expr::Formula& formula, DType compute,
                        std::span<const FormulaArgument> arguments, DType output) {
  // Floats do not wrap, and hold a byte's values exactly but not those of every int32.
  if (compute != int64 && output != bool_) return compute;
  if (suffices(uint8, formula, arguments, output)) return uint8;
  return compute == int64 && suffices(int32, formula, arguments, output) ? int32 : compute;
}

bool is_logic(const expr::Formula& formula) {
  const int arity = formula.arity();
  const auto is_zero = [&](int value) {
    return value >= arity && formula.steps()[value - arity].primitive == Primitive::kConstant &&
           formula.steps()[value - arity].constant == 0;
  };
  // If every step gives 0 or 1, only the arguments can have other values.
  const auto gives_truth = [&](const expr::Formula::Step& step) {
    const auto [a, b, c] = step.operands;
    switch (step.primitive) {
      case Primitive::kConstant:
        return step.constant == 0 || step.constant == 1;
      case Primitive::kEqual:
      case Primitive::kNotEqual:
        return is_zero(b) || std::min(a, b) >= arity;
      case Primitive::kSelect:
        return std::min(b, c) >= arity;
      default:
        return false;
    }
  };
  return formula.result() >= arity && std::ranges::all_of(formula.steps(), gives_truth);
}

}  // namespace plait::cpu
