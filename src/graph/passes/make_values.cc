#include "graph/formula_call.h"
#include "graph/passes/passes.h"
#include "graph/usage.h"

namespace plait::graph {

void make_values(Program& program) {
  Renaming latest;
  for (Instruction& instruction : program.instructions) {
    const std::optional<FormulaCall> original = FormulaCall::of(instruction);
    latest.apply_to_inputs(instruction);
    if (!original || !original->is_in_place) continue;
    const int slot = original->target.slot;
    if (program.slots[slot].is_input || !program.covers_slot(original->target)) continue;
    FormulaCall call = *FormulaCall::of(instruction);
    call.is_in_place = false;
    call.target.slot = program.add_slot_like(slot);
    call.target.access = Access::kOverwrite;
    call.store_in(instruction);
    latest.add(slot, call.target.slot);
  }
  latest.apply_to_outputs(program);
}

}  // namespace plait::graph
