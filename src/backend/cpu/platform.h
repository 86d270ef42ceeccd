#pragma once

#include <string>
#include <vector>

#include "plait/doctor.h"

namespace plait::cpu {

/// The versions of the CPU's libraries, and the processor with its vector instructions.
std::vector<Finding> describe_platform();

/// The CPUs on which this process may run, and its cgroup's quota.
std::string describe_thread_limits();

}  // namespace plait::cpu
