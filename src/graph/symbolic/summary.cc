#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/listing.h"
#include "graph/symbolic/definition.h"

namespace plait::graph {
namespace {

using Row = std::array<std::string, 5>;

std::string with_commas(Dim count) {
  std::string text = to_string(count);
  if (count.is_symbolic()) return text;
  for (auto end = std::ssize(text) - 3; end > 0; end -= 3) text.insert(end, 1, ',');
  return text;
}

std::string blank_if_zero(Dim count) { return count.matches(0) ? "" : with_commas(count); }

std::string as_table(const std::vector<Row>& rows) {
  constexpr std::size_t kWidestPadded = 60;
  std::array<std::size_t, 5> widths = {};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], kWidestPadded);
    }
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>{}}  {:>{}}", row[0], widths[0], row[1],
                        widths[1], row[2], widths[2], row[3], widths[3], row[4], widths[4]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace

std::string describe_types(std::span<const ValueType> types) {
  constexpr std::size_t kMostShown = 3;
  return listing(
      types, [](const ValueType& type) { return fmt::format("{} {}", type.dtype, type.shape); },
      kMostShown);
}

std::vector<std::string> names_of_values(const Definition& graph, const Body& body) {
  std::vector<std::string> names;
  for (const Input& input : graph.inputs) names.push_back(input.name);
  for (const State& state : graph.state) names.push_back(state.names[0]);
  if (!body.steps.empty()) names.resize(body.steps.back().end_output());
  for (const Label& label : body.labels) {
    if (names[label.value].empty()) names[label.value] = label.name;
  }
  for (std::size_t i = 0; i < body.outputs.size(); ++i) {
    if (names[body.outputs[i]].empty()) names[body.outputs[i]] = graph.output_names[i];
  }
  return names;
}

std::string summarize(const Definition& graph, bool training) {
  const Body& body = graph.body(training);
  const std::vector<std::string> names = names_of_values(graph, body);
  // A parameter counts for the first step that uses it.
  std::vector<Dim> uncounted(graph.inputs.size());
  Dim parameters = 0;
  for (const State& state : graph.state) {
    uncounted.push_back(state.role == Role::kParameter ? state.type.shape.numel() : 0);
    parameters = parameters + uncounted.back();
  }
  std::vector<Row> rows = {{"Name", "Operator", "Result", "Parameters", "FLOPs"}};
  for (const auto& [name, type] : graph.inputs) {
    rows.push_back({name, "input", describe_types({&type, 1}), "", ""});
  }
  Dim flops = 0;
  for (const Step& step : body.steps) {
    Dim own = 0;
    for (const int input : step.inputs) {
      if (input < graph.leaf_count()) own = own + std::exchange(uncounted[input], 0);
    }
    flops = flops + step.inferred.flops;
    // A check's last argument says what it checks.
    const std::string result = step.inferred.is_check() && !step.call.arguments.empty()
                                   ? sym::to_string(step.call.arguments.back())
                                   : describe_types(step.inferred.outputs);
    rows.push_back({step.inferred.outputs.empty() ? "" : names[step.first_output],
                    std::string(step.name), result, blank_if_zero(own),
                    blank_if_zero(step.inferred.flops)});
  }
  return as_table(rows) + fmt::format("Total: {} parameters, {} FLOPs in products",
                                      with_commas(parameters), with_commas(flops));
}

}  // namespace plait::graph
