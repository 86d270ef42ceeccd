#pragma once

#include <span>
#include <string>

#include "bindings/casters.h"
#include "plait/extension/parameter.h"

/// Python objects as the arguments of declared functions.
namespace plait::python {

/// `value` starts as None, and borrows any text from the object. False if that is of no such kind.
bool load(py::handle object, ValueKinds accepts, PassedValue& value);
/// For `*name`, which accepts a `TensorList` or a `Shape`. A shape may also come as one argument.
/// Returns the object that does not fit, or null.
py::handle load_gathered(std::span<PyObject* const> objects, ValueKinds accepts,
                         PassedValue& value);

/// The kinds for a type checker, as in "plait._C.Tensor | None".
std::string annotation(ValueKinds accepts);
/// The kinds for an error, as in "a Tensor or None".
std::string in_words(ValueKinds accepts);

}  // namespace plait::python
