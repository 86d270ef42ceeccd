// Every declared function is called through one trampoline, which matches Python's arguments to
// the parameters. A compiled function makes these calls at every step, so they allocate nothing.

#include "bindings/declared_functions.h"

#include <algorithm>

#include "bindings/docstring.h"
#include "bindings/passed_values.h"
#include "core/fail.h"

namespace plait::python {
namespace {

struct ResultToPython {
  py::object operator()(std::monostate /*none*/) const { return py::none(); }
  py::object operator()(Tensor& x) const { return to_python(std::move(x)); }
  py::object operator()(const auto& several) const { return py::cast(several); }
};

/// What one built-in function needs for its calls. It is never freed.
class Callable {
 public:
  Callable(const DeclaredFunction& function, bool is_method);

  [[nodiscard]] PyMethodDef* definition() { return &definition_; }
  /// The arguments are those of a vectorcall.
  py::object call(PyObject* const* arguments, std::size_t positional, PyObject* keywords) const;

 private:
  using Parameter = DeclaredFunction::Parameter;
  /// Functions with more parameters than this use the heap.
  static constexpr std::size_t kUsualParameters = 10;
  using Objects = SmallVector<PyObject*, kUsualParameters>;

  void place_keywords(PyObject* keywords, PyObject* const* values, Objects& objects) const;
  [[nodiscard]] std::size_t index_of(py::handle keyword) const;
  [[noreturn]] void refuse_call(const std::string& problem) const;
  [[noreturn]] void refuse_type(std::size_t index, py::handle object) const;

  const DeclaredFunction& function_;
  std::span<const Parameter> parameters_;
  bool is_method_;
  /// How many parameters come before the first keyword-only or variadic one.
  std::size_t positional_count_ = 0;
  bool is_variadic_ = false;
  /// For each parameter: its interned name, and its default or null.
  std::vector<py::handle> names_;
  Objects defaults_;
  std::string name_;
  std::string doc_;
  PyMethodDef definition_;
};

/// A function's `self` is a module whose state points to its `Callable`. With any other `self`,
/// Python would print and pickle the function as a method of that object.
Callable*& callable_of(PyObject* self) { return *static_cast<Callable**>(PyModule_GetState(self)); }

PyObject* trampoline(PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
                     PyObject* keywords) {
  try {
    return callable_of(self)->call(arguments, positional, keywords).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

Callable::Callable(const DeclaredFunction& function, bool is_method)
    : function_(function),
      parameters_(function.parameters()),
      is_method_(is_method),
      name_(python_name(function)),
      doc_(docstring(function, is_method)),
      definition_{name_.c_str(),
                  reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(trampoline)),
                  METH_FASTCALL | METH_KEYWORDS, doc_.c_str()} {
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_keyword_only && !parameter.is_variadic) ++positional_count_;
    is_variadic_ = is_variadic_ || parameter.is_variadic;
    names_.emplace_back(PyUnicode_InternFromString(parameter.name.c_str()));
    if (!names_.back()) throw py::error_already_set();
    defaults_.push_back(parameter.literal ? literal_to_python(*parameter.literal).release().ptr()
                                          : nullptr);
    if (PassedValue value; parameter.literal && !load(defaults_.back(), parameter.accepts, value)) {
      fail(ErrorKind::kValue, "the declaration \"{}\" is invalid: the default of {} must be {}",
           function.signature(), parameter.name, in_words(parameter.accepts));
    }
  }
}

py::object Callable::call(PyObject* const* arguments, std::size_t positional,
                          PyObject* keywords) const {
  if (positional > positional_count_ && !is_variadic_) [[unlikely]] {
    const std::size_t most = positional_count_ - (is_method_ ? 1 : 0);
    refuse_call(fmt::format("takes at most {} positional argument{}, but was given {}", most,
                            most == 1 ? "" : "s", most + positional - positional_count_));
  }
  const std::size_t placed = std::min(positional, positional_count_);
  Objects objects(parameters_.size(), nullptr);
  std::copy_n(arguments, placed, objects.begin());
  if (keywords != nullptr) place_keywords(keywords, arguments + positional, objects);

  SmallVector<PassedValue, kUsualParameters> values;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    // With no argument, this would first fill the whole variant with zeros.
    PassedValue& value = values.emplace_back(std::monostate());
    if (parameter.is_variadic) {
      const std::span gathered(arguments + placed, positional - placed);
      if (const auto unfit = load_gathered(gathered, parameter.accepts, value)) {
        refuse_type(i, unfit);
      }
      continue;
    }
    PyObject* object = objects[i] != nullptr ? objects[i] : defaults_[i];
    if (object == nullptr) refuse_call(fmt::format("is missing the argument '{}'", parameter.name));
    if (!load(object, parameter.accepts, value)) refuse_type(i, object);
  }
  FunctionResult result = function_.call(values.data());
  return std::visit(ResultToPython(), result);
}

void Callable::place_keywords(PyObject* keywords, PyObject* const* values, Objects& objects) const {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); ++i) {
    const std::size_t index = index_of(PyTuple_GET_ITEM(keywords, i));
    if (objects[index] != nullptr) {
      refuse_call(fmt::format("got two values for the argument '{}'", parameters_[index].name));
    }
    objects[index] = values[i];
  }
}

std::size_t Callable::index_of(py::handle keyword) const {
  // Keywords in source code are interned, but those from a dict need not be.
  auto found = std::ranges::find_if(names_, [&](py::handle name) { return name.is(keyword); });
  if (found == names_.end()) {
    found = std::ranges::find_if(names_, [&](py::handle name) { return name.equal(keyword); });
  }
  const std::size_t index = found - names_.begin();
  if (found == names_.end() || parameters_[index].is_variadic) {
    refuse_call(
        fmt::format("got an unexpected keyword argument {:.80}", std::string(py::repr(keyword))));
  }
  return index;
}

void Callable::refuse_call(const std::string& problem) const {
  fail(ErrorKind::kType, "{}{} {}", name_, parameter_list(function_, is_method_), problem);
}

/// The name of its type, and for a tuple or a list those of its first items.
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

void Callable::refuse_type(std::size_t index, py::handle object) const {
  const Parameter& parameter = parameters_[index];
  const bool gathers_tensors =
      parameter.is_variadic && parameter.accepts == value_kind<TensorList>();
  fail(ErrorKind::kType, "{}: {}'{}' must be {}, not {}", name_, gathers_tensors ? "each of " : "",
       parameter.name, in_words(gathers_tensors ? value_kind<Tensor>() : parameter.accepts),
       type_in_words(object));
}

py::object make_builtin(const DeclaredFunction& function, const py::str& module_name,
                        bool is_method) {
  function.check();
  static PyModuleDef holder = {PyModuleDef_HEAD_INIT,
                               "plait._C",
                               nullptr,
                               sizeof(Callable*),
                               nullptr,
                               nullptr,
                               nullptr,
                               nullptr,
                               nullptr};
  const auto self = py::reinterpret_steal<py::object>(PyModule_Create(&holder));
  if (!self) throw py::error_already_set();
  callable_of(self.ptr()) = new Callable(function, is_method);
  PyObject* builtin =
      PyCFunction_NewEx(callable_of(self.ptr())->definition(), self.ptr(), module_name.ptr());
  if (builtin == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(builtin);
}

void add_method(const DeclaredFunction& function) {
  const py::object builtin = make_builtin(function, "plait._C", true);
  const auto method = py::reinterpret_steal<py::object>(PyInstanceMethod_New(builtin.ptr()));
  if (!method) throw py::error_already_set();
  tensor_type().attr(python_name(function).c_str()) = method;
}

const py::module_* module_for(PythonPlace place, const Modules& modules) {
  switch (place) {
    case PythonPlace::kPlait:
    case PythonPlace::kPlaitAndMethod:
      return &modules.ops;
    case PythonPlace::kFunctional:
      return &modules.functional;
    case PythonPlace::kLinalg:
      return &modules.linalg;
    case PythonPlace::kCore:
      return &modules.root;
    default:
      return nullptr;
  }
}

}  // namespace

std::string python_name(const DeclaredFunction& function) {
  return function.name().substr(function.name().rfind('.') + 1);
}

py::object make_callable(const DeclaredFunction& function, const py::str& module_name) {
  return make_builtin(function, module_name, false);
}

void bind_declared_functions(Modules& modules) {
  for (const DeclaredFunction* function : DeclaredFunction::all()) {
    const PythonPlace place = function->place();
    if (place != PythonPlace::kExtension) function->check();
    if (const py::module_* module = module_for(place, modules)) {
      module->attr(python_name(*function).c_str()) =
          make_callable(*function, module->attr("__name__"));
    }
    if (place == PythonPlace::kMethod || place == PythonPlace::kPlaitAndMethod) {
      add_method(*function);
    }
  }
}

}  // namespace plait::python
