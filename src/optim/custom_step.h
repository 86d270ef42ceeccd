#pragma once

#include <functional>
#include <optional>

#include "plait/tensor.h"

/// What the step of a user's optimizer needs, in C++ and Python alike. A built-in update decides on
/// the device whether to skip. A user's code has state on the host, so it must not run at all.
namespace plait::optim {

/// The value of a one-element tensor. It waits for the device, and in a compiled function first
/// runs the kernels so far. A forecast has no values, and gets nothing.
std::optional<double> read_now(const Tensor& x);

/// Drops the `grad` that a compiled backward pass gave each parameter that no rank used, as an
/// eager pass gives it none. It waits only if this rank left a parameter unused.
void drop_unused_gradients(const TensorList& parameters);

/// A compiled function's kernels run after its step has changed state on the host, and may fail.
/// This has `finish` called once they have run, with whether they succeeded. It must not throw.
/// Outside a function that runs on every call, this does nothing and returns false.
bool after_kernels(std::function<void(bool)> finish);

/// Makes the forecast under way count the state that a step would have made.
void count_in_forecast(TensorList state);

}  // namespace plait::optim
