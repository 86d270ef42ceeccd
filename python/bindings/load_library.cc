#include "plait/load_library.h"

#include <pybind11/stl/filesystem.h>

#include "bindings/binding.h"
#include "bindings/declared_functions.h"
#include "core/fail.h"

namespace plait::python {
namespace {

py::object extension_module(const std::filesystem::path& path) {
  const std::vector<const DeclaredFunction*> functions = load_library(path);
  // No other library can have a function of that name. `pickle` finds the module by it.
  const py::str name("plait._extension." + functions.front()->name());
  const py::dict modules = py::module_::import("sys").attr("modules");
  if (modules.contains(name)) return modules[name];

  const py::object module = py::module_::import("types").attr("ModuleType")(name);
  module.attr("__file__") = std::filesystem::absolute(path).string();
  for (const DeclaredFunction* function : functions) {
    const py::str attribute(python_name(*function));
    if (py::hasattr(module, attribute)) {
      fail(ErrorKind::kValue, "load_library '{}': two of its functions are named '{}' in Python",
           path.string(), python_name(*function));
    }
    module.attr(attribute) = make_callable(*function, name);
  }
  modules[name] = module;
  return modules[name];
}

const Binding kBinding([](Modules& modules) {
  modules.root.def("load_library", extension_module, "The module of an extension's functions.",
                   "path"_a);
});

}  // namespace
}  // namespace plait::python
