#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "core/fail.h"
#include "core/process_mutex.h"
#include "plait/extension/function.h"
#include "tensor/declaration/signature.h"
#include "tensor/symbolic/dim_values.h"

namespace plait {
namespace {

using Parameter = DeclaredFunction::Parameter;

/// `process_mutex` guards it, as an extension may be loaded at any time.
struct Registry {
  std::vector<const DeclaredFunction*> declared;
  std::map<std::string_view, const DeclaredFunction*> nodes;
  std::set<std::pair<PythonPlace, std::string_view>> python_names;

  /// False if its name is taken.
  bool add_name(const DeclaredFunction& function) {
    if (function.is_node() && nodes.contains(function.name())) return false;
    if (!python_names.emplace(function.place(), function.name()).second) return false;
    if (function.is_node()) nodes.emplace(function.name(), &function);
    return true;
  }
};

Registry& registry() {
  static auto& known = *new Registry;
  return known;
}

void apply_type(Parameter& parameter, const Declaration::ParameterType& type) {
  const bool is_tensor = type.accepts == value_kind<Tensor>();
  // Without a place in Python, nothing is known of what it accepts.
  const bool is_known = type.accepts != 0;
  if (is_known && !is_tensor && parameter.accepts != 0) fail(ErrorKind::kType, "it is no Tensor");
  if (is_known && parameter.is_variadic && type.accepts != value_kind<TensorList>() &&
      type.accepts != value_kind<Shape>()) {
    fail(ErrorKind::kType, "only a TensorList or a Shape can gather arguments");
  }
  parameter.accepts |= type.accepts;
  if (!parameter.literal) return;
  if (is_tensor && parameter.literal->is_none()) parameter.accepts |= value_kind<std::monostate>();
  if (type.stored_form != nullptr) {
    parameter.stored_default = type.stored_form(*parameter.literal, {{}, sym::DimValues(), {}});
  }
}

struct ResultAsList {
  TensorList operator()(std::monostate /*none*/) const { return {}; }
  TensorList operator()(Tensor& x) const { return {std::move(x)}; }
  TensorList operator()(std::pair<Tensor, Tensor>& both) const { return {both.first, both.second}; }
  TensorList operator()(TensorList& list) const { return std::move(list); }
};

}  // namespace

const DeclaredFunction& DeclaredFunction::declare(Declaration declaration) {
  auto& function = *new DeclaredFunction(std::move(declaration));
  try {
    function.read_signature();
  } catch (const Error& error) {
    function.problem_ = error.what();
  }
  const std::lock_guard lock(process_mutex());
  if (function.problem_.empty() && !registry().add_name(function)) {
    function.problem_ = fmt::format("another function is already named '{}'", function.name_);
  }
  registry().declared.push_back(&function);
  return function;
}

void DeclaredFunction::read_signature() {
  ParsedSignature parsed = parse_signature(declaration_.signature);
  name_ = std::move(parsed.name);
  std::vector<Declaration::ParameterType> types = declaration_.types;
  if (declaration_.ends_in_tensor_options) {
    types.push_back({ParameterTraits<std::optional<Device>>::kAccepts});
    types.push_back({ParameterTraits<bool>::kAccepts});
  }
  if (parsed.parameters.size() != types.size()) {
    fail(ErrorKind::kValue, "it names {} parameters, but the C++ function takes {}",
         parsed.parameters.size(), types.size());
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    Parameter& parameter = parsed.parameters[i];
    naming_errors(parameter.name, [&] { apply_type(parameter, types[i]); });
  }
  parameters_ = std::move(parsed.parameters);
}

std::size_t DeclaredFunction::count() {
  const std::lock_guard lock(process_mutex());
  return registry().declared.size();
}

std::vector<const DeclaredFunction*> DeclaredFunction::all(std::size_t skipped) {
  const std::lock_guard lock(process_mutex());
  const std::span declared(registry().declared);
  const std::span wanted = declared.subspan(std::min(skipped, declared.size()));
  return {wanted.begin(), wanted.end()};
}

const DeclaredFunction& DeclaredFunction::node_named(std::string_view name) {
  const std::lock_guard lock(process_mutex());
  const auto found = registry().nodes.find(name);
  if (found == registry().nodes.end()) {
    fail(ErrorKind::kValue,
         "there is no operator '{:.80}'; load the extension that declares it, or upgrade Plait",
         name);
  }
  return *found->second;
}

void DeclaredFunction::check() const {
  if (problem_.empty()) return;
  fail(ErrorKind::kValue, "the declaration \"{}\" is invalid: {}", signature(), problem_);
}

TensorList DeclaredFunction::run(const sym::Argument::List& arguments,
                                 const sym::CallContext& context) const {
  FunctionResult result = declaration_.run(arguments, context);
  return std::visit(ResultAsList(), result);
}

void Passed::refuse(std::string_view problem) const {
  fail(ErrorKind::kValue, "{}: {} {}", function.name(), function.parameters()[index].name, problem);
}

const Tensor& ParameterTraits<Tensor>::take(Passed passed) {
  static const Tensor kUndefined;
  return passed.is_none() ? kUndefined : *passed.get<Tensor>();
}

TensorOptions ParameterTraits<TensorOptions>::take(Passed passed) {
  return {.dtype = take_parameter<std::optional<DType>>(passed),
          .device = take_parameter<std::optional<Device>>(passed.next()).value_or(Device()),
          .requires_grad = take_parameter<bool>(passed.next().next())};
}

}  // namespace plait
