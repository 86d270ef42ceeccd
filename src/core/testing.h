#pragma once

#include <cstdlib>

#include "plait/device.h"

/// What exists only so that Plait can test itself.
namespace plait {

/// The test suites set this variable. Without it, none of this can be reached.
inline bool is_testing() { return std::getenv("PLAIT_TESTING") != nullptr; }

/// The type of "sim:0", the simulated accelerator, which tests asynchronous code without a GPU.
inline constexpr auto kSimulatedDevice = static_cast<DeviceType>(kDeviceTypeCount - 1);

}  // namespace plait
