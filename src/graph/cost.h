#pragma once

#include "graph/program.h"

namespace plait::graph {

/// Twice its operator's `multiply_adds`, or 0 if that has none.
double flops_of(const Instruction& instruction);
/// Its rough running time, in the time that moving one byte takes.
double cost_of(const Instruction& instruction);

}  // namespace plait::graph
