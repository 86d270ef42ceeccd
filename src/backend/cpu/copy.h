#pragma once

#include "plait/extension/buffer.h"

namespace plait::cpu {

/// Copies `source` to `target`, broadcasting and converting. They must not overlap.
void copy(const Buffer& source, const Buffer& target);

}  // namespace plait::cpu
