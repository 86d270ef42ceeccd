#include <ranges>

#include "graph/passes/passes.h"
#include "graph/usage.h"

namespace plait::graph {

void drop_dead(Program& program) {
  std::vector<bool> is_needed(program.slots.size());
  for (const std::vector<int>* slots : {&program.inputs, &program.outputs}) {
    for (const int slot : *slots) is_needed[slot] = true;
  }
  for (Instruction& instruction : std::views::reverse(program.instructions)) {
    bool matters = instruction.can_fail;
    Instruction::for_each_view(instruction, [&](const View& view) {
      matters = matters || (view.is_written() && is_needed[view.slot]);
    });
    if (matters) {
      Instruction::for_each_view(instruction,
                                 [&](const View& view) { is_needed[view.slot] = true; });
    } else {
      instruction.is_removed = true;
    }
  }
  sweep(program);
}

}  // namespace plait::graph
