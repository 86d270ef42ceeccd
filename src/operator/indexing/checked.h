#pragma once

#include <string_view>

#include "plait/tensor.h"

namespace plait {

/// The `axis` of an `IndexTarget` that stands for a condition. Its caller is the whole message.
inline constexpr int kConditionAxis = -1;

/// A copy of `x` that fails with a value error unless all of the bool `condition` holds. The check
/// does not wait for the values, so it works on any device, under `compile` and in graphs.
Tensor checked(const Tensor& x, const Tensor& condition, std::string_view message);

}  // namespace plait
