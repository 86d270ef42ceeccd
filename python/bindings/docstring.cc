#include "bindings/docstring.h"

#include "bindings/declared_functions.h"
#include "bindings/passed_values.h"
#include "core/fail.h"

namespace plait::python {
namespace {

using ParameterSpan = std::span<const DeclaredFunction::Parameter>;

std::string parameter_text(const DeclaredFunction::Parameter& parameter, bool with_type) {
  std::string text = (parameter.is_variadic ? "*" : "") + parameter.name;
  const bool gathers_tensors =
      parameter.is_variadic && parameter.accepts == value_kind<TensorList>();
  if (with_type) {
    text += ": " + annotation(gathers_tensors ? value_kind<Tensor>() : parameter.accepts);
  }
  if (parameter.literal) {
    text +=
        (with_type ? " = " : "=") + std::string(py::repr(literal_to_python(*parameter.literal)));
  }
  return text;
}

/// `self`, if it is not empty, comes before the parameters.
std::string parenthesized(std::string self, ParameterSpan parameters, bool with_types) {
  std::string text = std::move(self);
  bool has_star = false;
  for (const DeclaredFunction::Parameter& parameter : parameters) {
    if (!text.empty()) text += ", ";
    if (parameter.is_keyword_only && !has_star) text += "*, ";
    has_star = has_star || parameter.is_keyword_only || parameter.is_variadic;
    text += parameter_text(parameter, with_types);
  }
  return "(" + text + ")";
}

std::string_view result_annotation(ResultKind kind) {
  switch (kind) {
    case ResultKind::kNone:
      return "None";
    case ResultKind::kPair:
      return "tuple[plait._C.Tensor, plait._C.Tensor]";
    case ResultKind::kList:
      return "list[plait._C.Tensor]";
    case ResultKind::kTensorOrPair:
      return "plait._C.Tensor | tuple[plait._C.Tensor, plait._C.Tensor]";
    case ResultKind::kTensor:
      break;
  }
  return "plait._C.Tensor";
}

}  // namespace

std::string docstring(const DeclaredFunction& function, bool is_method) {
  const std::string name = python_name(function);
  const ParameterSpan parameters = function.parameters().subspan(is_method ? 1 : 0);
  const auto typed = [&](ParameterSpan shown, ResultKind result) {
    return fmt::format("{}{} -> {}\n\n{}\n", name,
                       parenthesized(is_method ? "self: plait._C.Tensor" : "", shown, true),
                       result_annotation(result), function.doc());
  };
  std::string text = typed(parameters, function.result_kind());
  if (function.result_kind() == ResultKind::kTensorOrPair) {
    // Type checkers learn from this that a call without the last argument gives one tensor.
    text = fmt::format("{}(*args, **kwargs)\nOverloaded function.\n\n1. {}\n2. {}", name,
                       typed(parameters.first(parameters.size() - 1), ResultKind::kTensor), text);
  }
  return fmt::format("{}{}\n--\n\n{}", name,
                     parenthesized(is_method ? "self" : "", parameters, false), text);
}

std::string parameter_list(const DeclaredFunction& function, bool is_method) {
  return parenthesized("", function.parameters().subspan(is_method ? 1 : 0), false);
}

py::object literal_to_python(const sym::Argument& literal) {
  if (literal.is<bool>()) return py::bool_(literal.as<bool>());
  if (literal.is<std::int64_t>()) return py::int_(literal.as<std::int64_t>());
  if (literal.is<double>()) return py::float_(literal.as<double>());
  if (literal.is<std::string>()) return py::str(literal.as<std::string>());
  if (literal.is_none()) return py::none();
  py::list items;
  for (const sym::Argument& item : literal.as<sym::Argument::List>()) {
    items.append(literal_to_python(item));
  }
  return py::tuple(items);
}

}  // namespace plait::python
