// What a function says of arguments that do not fit it.

#include "bindings/wrong_calls.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <vector>

#include "core/fail.h"

namespace plait::python {
namespace {

using py::detail::argument_record;
using py::detail::function_record;

struct Pybind : py::cpp_function {
  using py::cpp_function::dispatcher;
};

template <class Function>
PyCFunction as_c_function(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

/// Such as "normal_(tensor, mean=0.0, std=1.0)".
std::string short_signature(const function_record& function) {
  std::vector<std::string> parameters;
  for (std::size_t i = function.is_method ? 1 : 0; i < function.args.size(); ++i) {
    const argument_record& each = function.args[i];
    if (i == function.nargs_pos) parameters.emplace_back("*");
    parameters.push_back(each.value
                             ? fmt::format("{}={}", each.name, std::string(py::repr(each.value)))
                             : each.name);
  }
  const std::string name =
      function.is_constructor ? py::str(function.scope.attr("__name__")) : py::str(function.name);
  return fmt::format("{}({})", name, fmt::join(parameters, ", "));
}

bool has_parameter(const function_record* overload, const std::string& name) {
  for (; overload != nullptr; overload = overload->next) {
    const auto is_it = [&](const argument_record& each) { return name == each.name; };
    if (overload->has_kwargs || std::ranges::any_of(overload->args, is_it)) return true;
  }
  return false;
}

std::string explain(const function_record& function, std::span<PyObject* const> positional,
                    PyObject* keywords) {
  // A property's functions have no name.
  if (*function.name == '\0' && !positional.empty())
    return "this attribute cannot be " + type_in_words(positional.back());
  std::vector<std::string> given;
  for (std::size_t i = function.is_method ? 1 : 0; i < positional.size(); ++i)
    given.push_back(type_in_words(positional[i]));
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    const std::string keyword = py::str(PyTuple_GET_ITEM(keywords, i));
    if (!has_parameter(&function, keyword)) {
      return fmt::format("{} got an unexpected keyword argument '{:.80}'",
                         short_signature(function), keyword);
    }
    // In a vectorcall, the keywords' values follow the positional arguments.
    given.push_back(keyword + "=" + type_in_words(*(positional.data() + positional.size() + i)));
  }
  return fmt::format("{} cannot be called with ({})", short_signature(function),
                     fmt::join(given, ", "));
}

PyObject* dispatch(PyObject* self, PyObject* const* arguments, std::size_t count,
                   PyObject* keywords) {
  PyObject* result = Pybind::dispatcher(self, arguments, count, keywords);
  if (result != nullptr || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return result;
  py::error_already_set error;
  try {
    const function_record& function = *py::detail::function_record_ptr_from_PyObject(self);
    if (std::string(py::str(error.value()))
            .starts_with(fmt::format("{}(): incompatible ", function.name))) {
      const std::span positional(arguments, PyVectorcall_NARGS(count));
      py::set_error(PyExc_TypeError, explain(function, positional, keywords).c_str());
      return nullptr;
    }
  } catch (const py::error_already_set&) {  // NOLINT(bugprone-empty-catch)
    // The text is not UTF-8, so the first error stays.
  }
  error.restore();
  return nullptr;
}

void shorten_errors_of(py::handle member) {
  if (PyCFunction_Check(member.ptr())) {
    PyCFunction& entry = reinterpret_cast<PyCFunctionObject*>(member.ptr())->m_ml->ml_meth;
    if (entry == as_c_function(Pybind::dispatcher)) entry = as_c_function(dispatch);
  } else if (PyInstanceMethod_Check(member.ptr()) || py::isinstance<py::staticmethod>(member)) {
    shorten_errors_of(member.attr("__func__"));
  } else if (PyObject_TypeCheck(member.ptr(), &PyProperty_Type)) {
    shorten_errors_of(member.attr("fset"));
  } else if (PyModule_Check(member.ptr()) || PyType_Check(member.ptr())) {
    shorten_errors_in(member);
  }
}

}  // namespace

std::string type_in_words(py::handle object) {
  const auto name_of = [](py::handle each) -> std::string {
    return each.is_none() ? "None" : py::str(py::type::handle_of(each).attr("__name__"));
  };
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr())) return name_of(object);
  constexpr int kMostShown = 5;
  std::string items;
  int count = 0;
  for (const py::handle item : object) {
    items += (count == 0 ? "" : ", ") + (count < kMostShown ? name_of(item) : "...");
    if (count++ == kMostShown) break;
  }
  return fmt::format("a {} of ({})", name_of(object), items);
}

void shorten_errors_in(py::handle scope) {
  for (const py::handle member : scope.attr("__dict__").attr("values")()) shorten_errors_of(member);
}

}  // namespace plait::python
