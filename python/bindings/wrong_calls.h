#pragma once

#include <string>

#include "bindings/binding.h"

namespace plait::python {

/// The name of its type, and for a tuple or a list those of its first items.
std::string type_in_words(py::handle object);

/// Makes each pybind11 function of a module, its classes and its submodules answer arguments that
/// do not fit with one line, where pybind11 would list its overloads and print every argument.
void shorten_errors_in(py::handle scope);

}  // namespace plait::python
