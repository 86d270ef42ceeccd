#pragma once

#include <string>

#include "plait/function_ref.h"

namespace plait {

/// Runs `load`, which loads a library, and returns why one of its operators or kernels could not be
/// registered, or an empty string. Those after that one are not registered either. Without this,
/// their constructors throw, which the dynamic loader cannot survive.
std::string first_registration_problem(FunctionRef<void()> load);

}  // namespace plait
