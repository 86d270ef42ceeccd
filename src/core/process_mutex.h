#pragma once

#include "core/fork_safe_mutex.h"

namespace plait {

/// Guards small process-wide tables.
ForkSafeMutex& process_mutex();

}  // namespace plait
