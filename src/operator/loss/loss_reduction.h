#pragma once

#include <cstdint>
#include <string_view>

#include "core/fail.h"
#include "plait/tensor.h"

namespace plait {

enum class LossReduction : std::uint8_t { kNone, kSum, kMean };

/// Throws, naming `caller`, unless `name` is "none", "sum" or "mean".
LossReduction parse_loss_reduction(std::string_view caller, std::string_view name);

Tensor reduce_losses(const Tensor& losses, LossReduction reduction);

/// Reduces what `losses()` returns, and names `caller` in its errors.
template <class Losses>
Tensor reduced_losses(std::string_view caller, std::string_view reduction, const Losses& losses) {
  const LossReduction parsed = parse_loss_reduction(caller, reduction);
  return reduce_losses(naming_errors(caller, losses), parsed);
}

}  // namespace plait
