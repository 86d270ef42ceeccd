// Every declared function is called through one trampoline, which matches Python's arguments to
// the parameters. A compiled function makes these calls at every step, so they allocate nothing.

#include "bindings/declared_functions.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "bindings/docstring.h"
#include "bindings/passed_values.h"
#include "bindings/wrong_calls.h"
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
  void set_other_spelling(py::object other, std::optional<std::size_t> most_positional);
  void add_synonyms(const std::vector<std::string>& group);

 private:
  using Parameter = DeclaredFunction::Parameter;
  /// Functions with more parameters than this use the heap.
  static constexpr std::size_t kUsualParameters = 10;
  using Objects = SmallVector<PyObject*, kUsualParameters>;

  /// Null if there is no other spelling, or if it does not take the call either.
  py::object call_other_spelling(PyObject* const* arguments, std::size_t positional,
                                 PyObject* keywords) const;
  /// Returns the first keyword that is unknown or repeats an argument, or null.
  py::handle place_keywords(PyObject* keywords, PyObject* const* values, Objects& objects) const;
  [[nodiscard]] std::optional<std::size_t> index_of(py::handle keyword) const;
  [[noreturn]] void refuse_keyword(py::handle keyword) const;
  [[noreturn]] void refuse_call(const std::string& problem) const;
  [[noreturn]] void refuse_type(std::size_t index, py::handle object) const;

  const DeclaredFunction& function_;
  std::span<const Parameter> parameters_;
  bool is_method_;
  /// How many parameters come before the first keyword-only or variadic one.
  std::size_t positional_count_ = 0;
  bool is_variadic_ = false;
  py::handle other_spelling_;
  /// A call with more positional arguments is offered to the other spelling first.
  std::size_t most_positional_ = 0;
  /// For each parameter: its interned name, and its default or null.
  std::vector<py::handle> names_;
  Objects defaults_;
  /// Further interned keywords, and their parameters' indices.
  std::vector<std::pair<py::handle, std::size_t>> synonyms_;
  std::string name_;
  std::string doc_;
  PyMethodDef definition_;
};

/// A function's `self` is a module whose state points to its `Callable`. With any other `self`,
/// Python would print and pickle the function as a method of that object.
Callable*& callable_of(PyObject* self) { return *static_cast<Callable**>(PyModule_GetState(self)); }

PyObject* trampoline(PyObject* self, PyObject* const* arguments, Py_ssize_t positional,
                     PyObject* keywords) {
  return translating_errors(
      [&] { return callable_of(self)->call(arguments, positional, keywords).release().ptr(); });
}

PyCFunction entry_point() {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(trampoline));
}

/// Null unless `function` is a declared function.
Callable* find_callable(const py::object& function) {
  const bool is_declared =
      PyCFunction_Check(function.ptr()) && PyCFunction_GetFunction(function.ptr()) == entry_point();
  return is_declared ? callable_of(PyCFunction_GetSelf(function.ptr())) : nullptr;
}

Callable::Callable(const DeclaredFunction& function, bool is_method)
    : function_(function),
      parameters_(function.parameters()),
      is_method_(is_method),
      name_(python_name(function)),
      doc_(docstring(function, is_method)),
      definition_{name_.c_str(), entry_point(), METH_FASTCALL | METH_KEYWORDS, doc_.c_str()} {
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
  most_positional_ = is_variadic_ ? std::numeric_limits<std::size_t>::max() : positional_count_;
}

void Callable::set_other_spelling(py::object other, std::optional<std::size_t> most_positional) {
  other_spelling_ = other.release();
  most_positional_ = std::min(most_positional_, most_positional.value_or(most_positional_));
}

void Callable::add_synonyms(const std::vector<std::string>& group) {
  const auto is_in_group = [&](const Parameter& each) {
    return !each.is_variadic && std::ranges::count(group, each.name) != 0;
  };
  if (std::ranges::count_if(parameters_, is_in_group) != 1) return;
  const std::size_t index = std::ranges::find_if(parameters_, is_in_group) - parameters_.begin();
  for (const std::string& keyword : group) {
    PyObject* interned = PyUnicode_InternFromString(keyword.c_str());
    if (interned == nullptr) throw py::error_already_set();
    synonyms_.emplace_back(interned, index);
  }
}

py::object Callable::call_other_spelling(PyObject* const* arguments, std::size_t positional,
                                         PyObject* keywords) const {
  // An other spelling calls this function in turn, and must not be handed that call back.
  thread_local std::vector<const Callable*> under_way;
  if (!other_spelling_ || std::ranges::find(under_way, this) != under_way.end()) return {};
  under_way.push_back(this);
  auto result = py::reinterpret_steal<py::object>(
      PyObject_Vectorcall(other_spelling_.ptr(), arguments, positional, keywords));
  under_way.pop_back();
  if (!result) throw py::error_already_set();
  return result.ptr() == Py_NotImplemented ? py::object() : result;
}

py::object Callable::call(PyObject* const* arguments, std::size_t positional,
                          PyObject* keywords) const {
  const auto otherwise = [&] { return call_other_spelling(arguments, positional, keywords); };
  if (positional > most_positional_) [[unlikely]] {
    if (py::object result = otherwise()) return result;
    if (positional > positional_count_) {
      const std::size_t most = positional_count_ - (is_method_ ? 1 : 0);
      refuse_call(fmt::format("takes at most {} positional argument{}, but was given {}", most,
                              most == 1 ? "" : "s", most + positional - positional_count_));
    }
  }
  const std::size_t placed = std::min(positional, positional_count_);
  Objects objects(parameters_.size(), nullptr);
  std::copy_n(arguments, placed, objects.begin());
  if (keywords != nullptr) {
    if (const py::handle unfit = place_keywords(keywords, arguments + positional, objects)) {
      if (py::object result = otherwise()) return result;
      refuse_keyword(unfit);
    }
  }

  SmallVector<PassedValue, kUsualParameters> values;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    // With no argument, this would first fill the whole variant with zeros.
    PassedValue& value = values.emplace_back(std::monostate());
    py::handle object = objects[i] != nullptr ? objects[i] : defaults_[i];
    if (parameter.is_variadic) {
      object = load_gathered({arguments + placed, positional - placed}, parameter.accepts, value);
      if (!object) continue;
    } else if (object && load(object, parameter.accepts, value)) {
      continue;
    }
    if (py::object result = otherwise()) return result;
    if (!object) refuse_call(fmt::format("is missing the argument '{}'", parameter.name));
    refuse_type(i, object);
  }
  FunctionResult result = function_.call(values.data());
  return std::visit(ResultToPython(), result);
}

py::handle Callable::place_keywords(PyObject* keywords, PyObject* const* values,
                                    Objects& objects) const {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); ++i) {
    const py::handle keyword = PyTuple_GET_ITEM(keywords, i);
    const std::optional<std::size_t> index = index_of(keyword);
    if (!index || objects[*index] != nullptr) return keyword;
    objects[*index] = values[i];
  }
  return {};
}

std::optional<std::size_t> Callable::index_of(py::handle keyword) const {
  // Keywords in source code are interned, but those from a dict need not be.
  auto found = std::ranges::find_if(names_, [&](py::handle name) { return name.is(keyword); });
  if (found == names_.end()) {
    for (const auto& [synonym, index] : synonyms_) {
      if (synonym.is(keyword)) return index;
    }
    found = std::ranges::find_if(names_, [&](py::handle name) { return name.equal(keyword); });
  }
  const std::size_t index = found - names_.begin();
  if (found == names_.end() || parameters_[index].is_variadic) return std::nullopt;
  return index;
}

void Callable::refuse_keyword(py::handle keyword) const {
  refuse_call(fmt::format("got {} argument {:.80}",
                          index_of(keyword) ? "two values for the" : "an unexpected keyword",
                          std::string(py::repr(keyword))));
}

void Callable::refuse_call(const std::string& problem) const {
  fail(ErrorKind::kType, "{}{} {}", name_, parameter_list(function_, is_method_), problem);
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

bool set_other_spelling(const py::object& function, py::object other,
                        std::optional<std::size_t> most_positional) {
  Callable* callable = find_callable(function);
  if (callable != nullptr) callable->set_other_spelling(std::move(other), most_positional);
  return callable != nullptr;
}

void add_synonyms(const py::object& function, const std::vector<std::vector<std::string>>& groups) {
  Callable* callable = find_callable(function);
  if (callable == nullptr) return;
  for (const std::vector<std::string>& group : groups) callable->add_synonyms(group);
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
