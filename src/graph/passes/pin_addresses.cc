#include "backend/device_context.h"
#include "graph/passes/passes.h"
#include "graph/usage.h"
#include "tensor/copy.h"

namespace plait::graph {
namespace {

/// Copies a slot whole, in words as wide as the dtype that it holds.
Instruction copy_slot(const Program& program, int from, int to, DType dtype) {
  const Slot& slot = program.slots[from];
  const Ints sizes = {slot.bytes / itemsize(dtype)};
  return {.op = &kCopy,
          .name = "pin",
          .inputs = {{from, dtype, sizes, {1}}},
          .outputs = {{to, dtype, sizes, {1}, 0, Access::kOverwrite}},
          .device = slot.device,
          .is_pin = true};
}

}  // namespace

void pin_addresses(Program& program) {
  const Usage usage(program);
  const int slot_count = static_cast<int>(program.slots.size());
  std::vector<std::optional<DType>> dtypes(slot_count);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.is_transfer) continue;
    Instruction::for_each_view(instruction,
                               [&](const View& view) { dtypes[view.slot] = view.dtype; });
  }
  Renaming pinned;
  std::vector<Instruction> before;
  std::vector<Instruction> after;
  for (int slot = 0; slot < slot_count; ++slot) {
    const Slot own = program.slots[slot];
    const bool is_exposed = own.is_input ? usage[slot].writers.empty() : usage[slot].is_output;
    if (!own.moves || own.has_unknown_extent || !is_exposed || !dtypes[slot] ||
        !context_of(own.device).make_replayer())
      continue;
    pinned.add(slot, program.add_slot_like(slot));
    if (own.is_input) {
      before.push_back(copy_slot(program, slot, pinned(slot), *dtypes[slot]));
    } else {
      after.push_back(copy_slot(program, pinned(slot), slot, *dtypes[slot]));
    }
  }
  for (Instruction& instruction : program.instructions) {
    Instruction::for_each_view(instruction, [&](View& view) { view.slot = pinned(view.slot); });
  }
  program.instructions.insert(program.instructions.begin(), before.begin(), before.end());
  program.instructions.insert(program.instructions.end(), after.begin(), after.end());
}

}  // namespace plait::graph
