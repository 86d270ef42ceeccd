#pragma once

#include <string>
#include <vector>

#include "bindings/binding.h"
#include "plait/extension/function.h"

namespace plait::python {

/// The name that Python knows it by.
std::string python_name(const DeclaredFunction& function);

/// A built-in function that calls `function`, and that pickles as an attribute of `module_name`.
/// Throws if the declaration is bad.
py::object make_callable(const DeclaredFunction& function, const py::str& module_name);

/// Gives `other` the calls whose arguments do not fit `function`, and those with more than
/// `most_positional` positional arguments. It may decline one by returning `NotImplemented`. Calls
/// that fit pay nothing for this. Returns false if `function` is not a declared function.
bool set_other_spelling(const py::object& function, py::object other,
                        std::optional<std::size_t> most_positional);

/// If a declared function has just one parameter in a group, it takes the group's other keywords
/// for that parameter, and spares its other spelling those calls.
void add_synonyms(const py::object& function, const std::vector<std::vector<std::string>>& groups);

/// Puts each function that has been declared so far in its `PythonPlace`, except extensions'.
void bind_declared_functions(Modules& modules);

}  // namespace plait::python
