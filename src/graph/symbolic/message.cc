#include "graph/symbolic/message.h"

#include <algorithm>

#include "core/fail.h"
#include "graph.pb.h"
#include "graph/symbolic/format1.h"

namespace plait::graph {
namespace {

using sym::Argument;

void write(const Argument& argument, schema::Argument& message) {
  if (argument.is<bool>()) message.set_flag(argument.as<bool>());
  if (argument.is<std::int64_t>()) message.set_integer(argument.as<std::int64_t>());
  if (argument.is<double>()) message.set_real(argument.as<double>());
  if (argument.is<std::string>()) message.set_text(argument.as<std::string>());
  if (argument.is<Dim>()) message.set_length(to_string(argument.as<Dim>()));
  if (argument.is<Argument::Input>()) message.set_input(argument.as<Argument::Input>().index);
  if (!argument.is<Argument::List>()) return;
  schema::Argument::List& list = *message.mutable_list();
  for (const Argument& item : argument.as<Argument::List>()) write(item, *list.add_items());
}

void write(const Body& body, schema::Body& message) {
  for (const Step& step : body.steps) {
    schema::Step& stored = *message.add_steps();
    stored.set_function(std::string(step.name));
    // Defaults are stored too, so that the file keeps its meaning if one of them changes.
    for (std::size_t i = 0; i < step.call.arguments.size(); ++i) {
      schema::Argument& argument = *stored.add_arguments();
      argument.set_name(step.call.function->parameters()[i].name);
      write(step.call.arguments[i], argument);
    }
    stored.mutable_inputs()->Add(step.inputs.begin(), step.inputs.end());
    stored.set_result_count(step.inferred.outputs.size());
    stored.set_no_grad(step.call.no_grad);
    if (step.call.autocast) stored.set_autocast(to_string(*step.call.autocast));
  }
  message.mutable_outputs()->Add(body.outputs.begin(), body.outputs.end());
  for (const Label& label : body.labels) {
    schema::Label& stored = *message.add_labels();
    stored.set_name(label.name);
    stored.set_value(label.value);
    stored.set_position(label.position);
  }
  message.set_refusal(body.refusal);
}

/// The parser has bounded the nesting.
Argument read(const schema::Argument& message) {
  switch (message.value_case()) {
    case schema::Argument::kFlag:
      return {message.flag()};
    case schema::Argument::kInteger:
      return {std::int64_t{message.integer()}};
    case schema::Argument::kReal:
      return {message.real()};
    case schema::Argument::kText:
      return {message.text()};
    case schema::Argument::kLength:
      return {Dim::parse(message.length())};
    case schema::Argument::kInput:
      return {Argument::Input{message.input()}};
    case schema::Argument::kList: {
      Argument::List items;
      for (const schema::Argument& item : message.list().items()) items.push_back(read(item));
      return {std::move(items)};
    }
    default:
      return {};
  }
}

std::vector<std::string_view> argument_names(const schema::Step& message, std::uint32_t version) {
  std::vector<std::string_view> names;
  if (version > 1) {
    for (const schema::Argument& argument : message.arguments())
      names.emplace_back(argument.name());
    return names;
  }
  names = format1_parameters(message.function());
  if (std::ssize(names) != message.arguments_size()) {
    fail(ErrorKind::kType, "{} takes {} arguments, not {}", message.function(), names.size(),
         message.arguments_size());
  }
  return names;
}

/// In the order of the function's parameters, with defaults for those that the step leaves out.
Argument::List read_arguments(const schema::Step& message, std::uint32_t version,
                              const DeclaredFunction& function) {
  const std::vector<std::string_view> names = argument_names(message, version);
  const auto parameters = function.stored_parameters();
  for (const std::string_view name : names) {
    if (std::ranges::count(parameters, name, &DeclaredFunction::Parameter::name) == 0) {
      fail(ErrorKind::kValue,
           "{} has no parameter '{:.80}' in this release; upgrade Plait, or the extension that "
           "declares it",
           function.name(), name);
    }
  }
  Argument::List arguments;
  for (const DeclaredFunction::Parameter& parameter : parameters) {
    const auto found = std::ranges::find(names, parameter.name);
    if (found == names.end() && parameter.stored_default) {
      arguments.push_back(*parameter.stored_default);
    } else if (const auto count = std::count(found, names.end(), parameter.name); count != 1) {
      fail(ErrorKind::kType, "{} needs one argument named '{}', but is given {}", function.name(),
           parameter.name, count);
    } else {
      arguments.push_back(read(message.arguments(static_cast<int>(found - names.begin()))));
    }
  }
  return arguments;
}

Step read(const schema::Step& message, std::uint32_t version, int first_output) {
  constexpr std::uint32_t kMostValues = 2'000'000;
  if (std::uint64_t{message.result_count()} + first_output > kMostValues) {
    fail(ErrorKind::kValue, "the graph has over {} values, which is the limit", kMostValues);
  }
  const DeclaredFunction& function = DeclaredFunction::node_named(message.function());
  Step step = {.name = function.name(),
               .call = {.function = &function,
                        .arguments = read_arguments(message, version, function),
                        .no_grad = message.no_grad()},
               .inputs = {},
               .first_output = first_output};
  if (!message.autocast().empty()) step.call.autocast = parse_dtype(message.autocast());
  for (const std::uint32_t input : message.inputs()) {
    if (input >= static_cast<std::uint32_t>(first_output)) {
      fail(ErrorKind::kValue,
           "{} uses the value {}, which nothing before it makes; the graph is cyclic or damaged",
           step.name, input);
    }
    step.inputs.push_back(static_cast<int>(input));
  }
  step.inferred.outputs.resize(message.result_count());
  return step;
}

Body read(const schema::Body& message, std::uint32_t version, const Definition& graph) {
  Body body = {.refusal = message.refusal()};
  if (!body.refusal.empty()) return body;
  // How many values exist after each number of steps.
  std::vector<std::uint32_t> counts = {static_cast<std::uint32_t>(graph.leaf_count())};
  for (const schema::Step& step : message.steps()) {
    counts.push_back(
        body.steps.emplace_back(read(step, version, static_cast<int>(counts.back()))).end_output());
  }
  if (message.outputs_size() != std::ssize(graph.output_names)) {
    fail(ErrorKind::kValue, "the graph names {} outputs, but has {}", graph.output_names.size(),
         message.outputs_size());
  }
  for (const std::uint32_t output : message.outputs()) {
    if (output >= counts.back()) fail(ErrorKind::kValue, "nothing makes the output {}", output);
    body.outputs.push_back(static_cast<int>(output));
  }
  for (const schema::Label& label : message.labels()) {
    if (label.position() >= counts.size() || label.value() >= counts[label.position()]) {
      fail(ErrorKind::kValue, "nothing makes the value '{:.80}'", label.name());
    }
    body.labels.push_back({label.name(), static_cast<int>(label.value()), label.position()});
  }
  return body;
}

void read(const schema::State& message, Description& description) {
  if (!schema::State::Role_IsValid(message.role()))
    fail(ErrorKind::kValue, "a tensor has an unknown role");
  const ValueType type = {parse_dtype(message.dtype()),
                          Shape(message.shape().begin(), message.shape().end())};
  check_shape(type.shape);
  const Ints order =
      Axes(Ints(message.order().begin(), message.order().end())).resolve(type.shape.ndim());
  if (order.size() != type.shape.size()) {
    fail(ErrorKind::kValue, "{} is no layout for the shape {}", order, type.shape);
  }
  description.definition.state.push_back(
      {{message.names().begin(), message.names().end()}, static_cast<Role>(message.role()), type});
  for (const schema::Multiplier& each : message.multipliers())
    description.definition.state.back().multipliers[each.name()] = each.value();
  description.tensors.push_back({order, message.requires_grad()});
}

}  // namespace

void check_format_version(std::uint32_t version) {
  if (version > kFormatVersion) {
    fail(ErrorKind::kValue,
         "the graph has format version {}, and this Plait reads up to version {}; upgrade Plait",
         version, kFormatVersion);
  }
}

std::string encode(const Description& description) {
  const Definition& graph = description.definition;
  schema::Graph message;
  for (const auto& [name, type] : graph.inputs) {
    schema::Input& stored = *message.add_inputs();
    stored.set_name(name);
    stored.set_dtype(to_string(type.dtype));
    for (const Dim dim : type.shape) stored.add_shape(to_string(dim));
  }
  for (std::size_t i = 0; i < graph.state.size(); ++i) {
    const auto& [names, role, type, multipliers] = graph.state[i];
    schema::State& stored = *message.add_state();
    for (const std::string& name : names) stored.add_names(name);
    stored.set_role(static_cast<schema::State::Role>(role));
    stored.set_dtype(to_string(type.dtype));
    for (const Dim dim : type.shape) stored.add_shape(dim.value());
    for (const std::int64_t axis : description.tensors[i].order) stored.add_order(axis);
    stored.set_requires_grad(description.tensors[i].requires_grad);
    for (const auto& [name, value] : multipliers) {
      schema::Multiplier& multiplier = *stored.add_multipliers();
      multiplier.set_name(name);
      multiplier.set_value(value);
    }
  }
  for (const std::string& name : graph.output_names) message.add_output_names(name);
  message.set_packing(static_cast<schema::Graph::Packing>(graph.packing));
  message.set_nesting(graph.nesting);
  message.set_version(kFormatVersion);
  message.set_training(description.training);
  write(graph.for_training, *message.mutable_for_training());
  write(graph.for_evaluation, *message.mutable_for_evaluation());
  if (message.for_training().SerializeAsString() == message.for_evaluation().SerializeAsString()) {
    message.clear_for_evaluation();
  }
  return message.SerializeAsString();
}

Description decode(std::string_view bytes) {
  schema::Graph message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !schema::Graph::Packing_IsValid(message.packing())) {
    fail(ErrorKind::kValue,
         "the graph's description is malformed, or has a name that is not UTF-8");
  }
  const std::uint32_t version = std::max(message.version(), 1U);
  check_format_version(version);
  Description description = {
      .definition = {}, .tensors = {}, .training = message.training(), .version = version};
  Definition& graph = description.definition;
  for (const schema::Input& input : message.inputs()) {
    Shape shape;
    for (const std::string& length : input.shape()) shape.push_back(Dim::parse(length));
    check_shape(shape);
    graph.inputs.push_back({input.name(), {parse_dtype(input.dtype()), shape}});
  }
  for (const schema::State& state : message.state()) read(state, description);
  graph.output_names.assign(message.output_names().begin(), message.output_names().end());
  graph.packing = static_cast<Packing>(message.packing());
  graph.nesting = message.nesting();
  graph.for_training = read(message.for_training(), version, graph);
  if (message.has_for_evaluation()) {
    graph.for_evaluation = read(message.for_evaluation(), version, graph);
  }
  graph.check();
  graph.infer();
  if (!message.has_for_evaluation()) graph.for_evaluation = graph.for_training;
  return description;
}

}  // namespace plait::graph
