// Only some kernels are as fast in one layout as in another. A formula needs
// no help here, as `fuse_elementwise` joins it with the copy.

#include <algorithm>

#include "graph/formula_call.h"
#include "graph/passes/passes.h"
#include "graph/usage.h"

namespace plait::graph {
namespace {

/// Where the elements of `made` end up when `source`, another dense view of them, is copied to
/// `target`. There is no such view if the copy splits one of its axes.
std::optional<View> after_copy(View made, const View& source, const View& target) {
  for (std::size_t axis = 0; axis < made.sizes.size(); ++axis) {
    if (made.sizes[axis] == 1) continue;
    const std::int64_t stride = made.strides[axis];
    const auto has_axis = [&](std::size_t wider) {
      return source.sizes[wider] > 1 && stride % source.strides[wider] == 0 &&
             source.strides[wider] * source.sizes[wider] % (stride * made.sizes[axis]) == 0;
    };
    std::size_t wider = 0;
    while (wider < source.sizes.size() && !has_axis(wider)) ++wider;
    if (wider == source.sizes.size()) return std::nullopt;
    made.strides[axis] = stride / source.strides[wider] * target.strides[wider];
  }
  made.slot = target.slot;
  return made;
}

}  // namespace

void choose_layouts(Program& program) {
  const Usage usage(program);
  for (Instruction& instruction : program.instructions) {
    const auto writes_layout = instruction.fusions().writes_layout;
    if (writes_layout == nullptr) continue;
    View& made = instruction.outputs[0];
    if (made.numel() == 0 || !usage.has_one_reader(made.slot)) continue;
    Instruction& reader = program.instructions[usage[made.slot].users[0]];
    const std::optional<FormulaCall> copy = FormulaCall::of(reader);
    if (!copy || !copy->is_copy() || copy->is_in_place) continue;
    const View& source = copy->arguments[0].array;
    if (source.dtype != copy->target.dtype || source.sizes != copy->target.sizes ||
        !program.covers_slot(source)) {
      continue;
    }
    const std::optional<View> moved = after_copy(made, source, copy->target);
    if (!moved || !writes_layout(moved->unbound_buffer())) continue;
    made = *moved;
    instruction.name = joined_name(instruction.name, reader.name);
    reader.is_removed = true;
  }
  sweep(program);
}

}  // namespace plait::graph
