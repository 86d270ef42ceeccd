#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "bindings/casters.h"
#include "plait/ops/creation.h"

namespace plait::python {

using namespace pybind11::literals;  // NOLINT(google-build-using-namespace)

/// The extension's modules.
struct Modules {
  /// `plait._C`: classes, and whatever the Python package wraps.
  py::module_ root;
  /// All of this appears in `plait`.
  py::module_ ops;
  /// All of this appears in `plait.nn.functional`.
  py::module_ functional;
  /// What `plait.linalg` shows or wraps.
  py::module_ linalg;
};

/// Define one as a constant at namespace scope, and its function runs at import. `Tensor`, `DType`,
/// `Device` and `KVStore` exist by then; beyond that the order is unspecified.
class Binding {
 public:
  explicit Binding(void (*bind)(Modules& modules));
};

/// `None` as the undefined tensor, and back.
inline Tensor or_undefined(const std::optional<Tensor>& x) { return x.value_or(Tensor()); }
inline std::optional<Tensor> or_none(const Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

inline TensorList each_or_undefined(const std::vector<std::optional<Tensor>>& optionals) {
  TensorList tensors;
  tensors.reserve(optionals.size());
  for (const std::optional<Tensor>& each : optionals) tensors.push_back(or_undefined(each));
  return tensors;
}

/// Runs `body` for a function that CPython calls directly. If `body` throws, this sets Python's
/// error and returns null.
template <class Body>
PyObject* translating_errors(const Body& body) {
  try {
    return body();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

/// A built-in function of one tensor, without the cost of pybind11's dispatch. `described` is
/// pybind11's form of `function`, which gives the signature and takes every other argument.
template <class Function>
py::object direct_function(Function /*function*/, const py::cpp_function& described) {
  static const py::handle kGeneral = described.inc_ref();
  static const auto kName = described.attr("__name__").cast<std::string>();
  static const auto kDoc = described.attr("__doc__").cast<std::string>();
  const auto call = [](PyObject* /*self*/, PyObject* x) {
    if (!is_tensor(x)) return PyObject_CallOneArg(kGeneral.ptr(), x);
    return translating_errors([&] { return py::cast(Function()(unwrap(x))).release().ptr(); });
  };
  static PyMethodDef definition = {kName.c_str(), call, METH_O, kDoc.c_str()};
  PyObject* builtin = PyCFunction_NewEx(&definition, nullptr, described.attr("__module__").ptr());
  if (builtin == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(builtin);
}

/// Adds a method, or an overload of one, to `Tensor`.
template <class Function, class... Extra>
void def_method(const char* name, Function&& function, const Extra&... extra) {
  const py::handle type = tensor_type();
  type.attr(name) =
      py::cpp_function(std::forward<Function>(function), py::name(name), py::is_method(type),
                       py::sibling(py::getattr(type, name, py::none())), extra...);
}

void bind_value_types(Modules& modules);
void bind_tensor_type(Modules& modules);
void bind_store_type(Modules& modules);
void connect_interpreter();

}  // namespace plait::python
