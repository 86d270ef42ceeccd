#pragma once

#include "plait/extension/argument.h"
#include "plait/ops/manipulation.h"

/// A `Slice` as an argument of a graph's node.
namespace plait::sym {

PLAIT_DECLARE_CODEC(Slice);

template <>
inline bool holds_symbol(const Slice& value) {
  return holds_symbol(value.start) || holds_symbol(value.stop);
}

}  // namespace plait::sym
