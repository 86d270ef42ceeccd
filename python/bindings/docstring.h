#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "plait/extension/function.h"

namespace plait::python {

/// The text of a built-in function. It starts with the signature that `inspect` reads, which
/// `__doc__` leaves out. Then comes the one with types, from which the stubs are made.
std::string docstring(const DeclaredFunction& function, bool is_method);

/// As in "(input, dim=-1)". A method's has no `self`.
std::string parameter_list(const DeclaredFunction& function, bool is_method);

/// The object that a literal of a signature stands for.
pybind11::object literal_to_python(const sym::Argument& literal);

}  // namespace plait::python
