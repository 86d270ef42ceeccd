#pragma once

#include <functional>

#include "plait/tensor.h"

/// Seeing and changing the gradient of one tensor. These throw unless it requires a gradient, and
/// inside a graph or a function compiled as static. No other thread may be using its history.
namespace plait {

/// Takes a gradient, which it may change in place, and returns its replacement or no tensor.
using GradientHook = std::function<Tensor(const Tensor& gradient)>;

/// Calls `hook` in each backward pass, once the gradient of `x` is complete and before it is used
/// or added to `x.grad()`. Hooks run in the order of their registration. A later write to `x` gives
/// it a new history, and the hook stays with the old values.
///
/// Returns the function that removes the hook, which is safe to call at any time.
std::function<void()> register_hook(const Tensor& x, GradientHook hook);

/// Makes `backward` fill `x.grad()` though `x` is no leaf. It gets what the hooks leave.
void retain_grad(const Tensor& x);
bool retains_grad(const Tensor& x);

}  // namespace plait
