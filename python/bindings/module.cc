#include <vector>

#include "bindings/binding.h"
#include "bindings/declared_functions.h"
#include "bindings/wrong_calls.h"
#include "plait/version.h"

namespace plait::python {
namespace {

std::vector<void (*)(Modules&)>& bindings() {
  static auto& list = *new std::vector<void (*)(Modules&)>;
  return list;
}

void bind_all(const py::module_& root) {
  Modules modules = {.root = root, .ops = root, .functional = root, .linalg = root};
  modules.ops = modules.root.def_submodule("ops", "The functions of `plait`.");
  modules.functional =
      modules.root.def_submodule("functional", "The functions of `plait.nn.functional`.");
  modules.linalg = modules.root.def_submodule("linalg", "What `plait.linalg` wraps.");
  modules.root.attr("version") = PLAIT_VERSION;
  connect_interpreter();
  bind_value_types(modules);
  bind_tensor_type(modules);
  bind_store_type(modules);
  bind_declared_functions(modules);
  for (const auto bind : bindings()) bind(modules);
  shorten_errors_in(root);
}

}  // namespace

Binding::Binding(void (*bind)(Modules& modules)) { bindings().push_back(bind); }

}  // namespace plait::python

PYBIND11_MODULE(_C, module) {
  module.doc() = "Plait's C++ core.";
  plait::python::bind_all(module);
}
