#pragma once

#include <optional>

#include "plait/tensor.h"

/// Moving lasting tensors towards other values, all together.
namespace plait::optim {

/// Returns `decay`. Throws unless it is nothing, or from 0 to 1.
std::optional<double> checked_decay(std::optional<double> decay);

/// `AveragedModel::update_parameters`, for C++ and Python alike. `own` and `given` are the two
/// models' tensors, of which the first `averaged` are averaged, if floating, and the rest copied.
void update_averages(const TensorList& own, const TensorList& given, std::size_t averaged,
                     const Tensor& count, std::optional<double> decay);

}  // namespace plait::optim
