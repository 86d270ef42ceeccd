// NumPy's padding and PyTorch's.

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/listing.h"
#include "operator/indexing/rows.h"
#include "operator/shape/concat.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/padding.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/rearranging.h"
#include "tensor/symbolic/phase.h"

namespace plait {
namespace {

enum class Fill : std::uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

struct Mode {
  std::string_view name;
  Fill fill;
};
constexpr std::array<Mode, 5> kNumPyModes = {{{"constant", Fill::kConstant},
                                              {"edge", Fill::kEdge},
                                              {"reflect", Fill::kReflect},
                                              {"symmetric", Fill::kSymmetric},
                                              {"wrap", Fill::kWrap}}};
constexpr std::array<Mode, 4> kPyTorchModes = {{{"constant", Fill::kConstant},
                                                {"reflect", Fill::kReflect},
                                                {"replicate", Fill::kEdge},
                                                {"circular", Fill::kWrap}}};

Fill fill_named(std::string_view name, std::span<const Mode> modes) {
  const auto found = std::ranges::find(modes, name, &Mode::name);
  if (found != modes.end()) return found->fill;
  const auto quoted = [](const Mode& mode) { return fmt::format("'{}'", mode.name); };
  fail(ErrorKind::kValue, "the mode is one of {}, not '{:.80}'", listing(modes, quoted), name);
}

/// The position within `length` that each of `positions`, inside or outside it, takes its value
/// from.
Tensor sources_of(const Tensor& positions, std::int64_t length, Fill fill) {
  if (fill == Fill::kEdge || length == 1) return clip(positions, 0, length - 1);
  if (fill == Fill::kWrap) return positions % length;
  const std::int64_t mirror = fill == Fill::kReflect ? 2 * length - 2 : 2 * length - 1;
  const Tensor phase = positions % (fill == Fill::kReflect ? mirror : mirror + 1);
  return minimum(phase, mirror - phase);
}

Tensor with_constant(const Tensor& x, int axis, std::int64_t before, std::int64_t after,
                     const Tensor& value) {
  const auto border = [&](std::int64_t width) {
    Shape shape = x.shape();
    shape[axis] = width;
    return broadcast_to(value, shape);
  };
  return concat_in_order({border(before), x, border(after)}, axis, memory_order(x));
}

/// The result keeps the memory layout of `x`.
Tensor with_own_elements(const Tensor& x, int axis, std::int64_t before, std::int64_t after,
                         Fill fill) {
  const std::int64_t length = x.shape(axis).value();
  if (length == 0) fail(ErrorKind::kValue, "axis {} of {} has nothing to copy", axis, describe(x));
  const AxisOrder order = memory_order(x);
  const Ints places = inverse_permutation(order);
  const Tensor positions = arange(Dim(length) + before + after, {.device = x.device()}) - before;
  return permute_dims(gather_rows(permute_dims(x, order), sources_of(positions, length, fill),
                                  {{.first = static_cast<int>(places[axis])}}),
                      places);
}

/// `widths` has two for each axis. Negative ones crop.
Tensor padded(const Tensor& x, const Shape& widths, Fill fill, Scalar value) {
  Shape shape = x.shape();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    shape[axis] = shape[axis] + widths[2 * axis] + widths[2 * axis + 1];
  }
  check_shape(shape);
  if (sym::phase() == sym::Phase::kInferring) return sym::placeholder({x.dtype(), shape});

  const Tensor constant =
      fill == Fill::kConstant ? full({}, value, {x.dtype(), x.device()}) : Tensor();
  Tensor result = x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    std::int64_t before = widths[2 * axis].value();
    std::int64_t after = widths[2 * axis + 1].value();
    if (before == 0 && after == 0) continue;
    // A mirror or an edge lies where it did before cropping, and a wrap where it does afterwards.
    if (std::min(before, after) < 0 && (fill == Fill::kConstant || fill == Fill::kWrap)) {
      const Dim start = std::max<std::int64_t>(-before, 0);
      const Dim stop = x.shape(axis) + std::min<std::int64_t>(after, 0);
      if (stop < start) fail(ErrorKind::kValue, "it crops more than all of axis {}", axis);
      result = slice(result, axis, {.start = start, .stop = stop});
      before = std::max<std::int64_t>(before, 0);
      after = std::max<std::int64_t>(after, 0);
      if (before == 0 && after == 0) continue;
    }
    result = fill == Fill::kConstant ? with_constant(result, axis, before, after, constant)
                                     : with_own_elements(result, axis, before, after, fill);
  }
  return result.impl().storage == x.impl().storage ? result.copy() : result;
}

template <class Body>
Tensor explaining_errors(const Tensor& x, const Shape& widths, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.kind(), "pad: {}; received {} and the widths {}", error.what(), describe(x), widths);
  }
}

}  // namespace

Tensor pad(const Tensor& x, const Shape& widths, std::string_view mode, Scalar value) {
  PLAIT_FUNCTION_IN(kCore, pad, "pad(x, widths, mode='constant', value=0)",
                    "`plait.pad`, with two widths for each axis in one flat sequence.", x, widths,
                    mode, value);
  return explaining_errors(x, widths, [&] {
    if (widths.ndim() != 2 * x.ndim()) fail(ErrorKind::kValue, "each axis needs two widths");
    if (std::ranges::any_of(widths, &Dim::is_negative))
      fail(ErrorKind::kValue, "a width is negative");
    return padded(x, widths, fill_named(mode, kNumPyModes), value);
  });
}

Tensor nn::functional::pad(const Tensor& input, const Shape& widths, std::string_view mode,
                           std::optional<Scalar> value) {
  PLAIT_FUNCTION_IN(kNowhere, pad, "pad_last_axes(input, pad, mode='constant', value=None)", "",
                    input, widths, mode, value);
  return explaining_errors(input, widths, [&] {
    const Fill fill = fill_named(mode, kPyTorchModes);
    if (widths.ndim() % 2 != 0 || widths.ndim() > 2 * input.ndim()) {
      fail(ErrorKind::kValue, "the widths come in pairs, at most one for each axis");
    }
    if (fill != Fill::kConstant && value.value_or(0).as<double>() != 0) {
      fail(ErrorKind::kValue, "the mode '{}' takes no value", mode);
    }
    Shape by_axis(2 * input.shape().size(), 0);
    for (int i = 0; i < widths.ndim(); ++i) {
      const int axis = input.ndim() - 1 - i / 2;
      by_axis[2 * axis + i % 2] = widths[i];
      if ((fill != Fill::kReflect && fill != Fill::kWrap) || widths[i].matches(0)) continue;
      const Dim most = input.shape(axis) - (fill == Fill::kReflect ? 1 : 0);
      if ((most - widths[i]).value_or(0) < 0) {
        fail(ErrorKind::kValue, "the mode '{}' adds at most {} to an end of axis {}", mode, most,
             axis);
      }
    }
    return padded(input, by_axis, fill, value.value_or(0));
  });
}

}  // namespace plait
