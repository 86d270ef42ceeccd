// A compiled program as a graph to look at.

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "graph/cost.h"
#include "graph/static/specialization.h"
#include "graph/symbolic/definition.h"

namespace plait::graph {
namespace {

ValueType type_of(const View& view) {
  return {view.dtype, Shape(view.sizes.begin(), view.sizes.end())};
}

/// By slot: the largest view of it, which shows best what it holds.
std::vector<View> widest_views(const Program& program) {
  std::vector<View> widest(program.slots.size());
  for (const Instruction& instruction : program.instructions) {
    Instruction::for_each_view(instruction, [&](const View& view) {
      View& known = widest[view.slot];
      const bool repeats = may_overlap_itself(view.sizes, view.strides);
      if (!known.present() || (!repeats && view.numel() > known.numel())) known = view;
    });
  }
  return widest;
}

Step step_of(const Instruction& instruction, int first_output, std::vector<int>& values) {
  Step step = {.name = instruction.name, .call = {}, .inputs = {}, .first_output = first_output};
  for (const View& input : instruction.inputs) {
    if (!input.present()) continue;
    if (input.is_written()) step.inferred.writes.push_back(static_cast<int>(step.inputs.size()));
    step.inputs.push_back(values[input.slot]);
  }
  for (const View& output : instruction.outputs) {
    if (!output.present()) continue;
    values[output.slot] = step.end_output();
    step.inferred.outputs.push_back(type_of(output));
  }
  step.inferred.flops = std::llround(flops_of(instruction));
  return step;
}

}  // namespace

Definition Specialization::outline() const {
  const Program& program = executable_->program();
  const std::vector<View> widest = widest_views(program);
  Definition graph;
  graph.is_outline = true;
  std::vector<int> values(program.slots.size());
  for (const bool takes_arguments : {true, false}) {
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      const InputSource& source = sources_[i];
      const View& view = widest[program.inputs[i]];
      if ((source.kind == InputSource::Kind::kArgument) != takes_arguments) continue;
      values[program.inputs[i]] = graph.leaf_count();
      if (takes_arguments) {
        graph.inputs.push_back({fmt::format("argument_{}", source.index), type_of(view)});
        continue;
      }
      const bool is_parameter = std::ranges::any_of(observed_, [&](const Observed& each) {
        return each.was_tracked && each.storage == source.captured.get();
      });
      graph.state.push_back(
          {{fmt::format("{}_{}", is_parameter ? "parameter" : "state", graph.state.size())},
           is_parameter ? Role::kParameter : Role::kBuffer,
           type_of(view)});
    }
  }
  Body& body = graph.for_training;
  int next_value = graph.leaf_count();
  for (const Instruction& instruction : program.instructions) {
    next_value = body.steps.emplace_back(step_of(instruction, next_value, values)).end_output();
  }
  for (const Delivery& result : results_) {
    if (!result.view.present() || result.region < program.inputs.size()) continue;
    graph.output_names.push_back(fmt::format("result_{}", &result - results_.data()));
    body.outputs.push_back(values[program.outputs[result.region - program.inputs.size()]]);
  }
  graph.for_evaluation = body;
  return graph;
}

}  // namespace plait::graph
