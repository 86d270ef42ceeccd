// What `plait.compile` needs from the core. The rest is in python/plait/_compile.

#include "plait/compile.h"

#include <pybind11/functional.h>

#include "bindings/binding.h"
#include "core/byte_size.h"
#include "core/fail.h"
#include "graph/compiler.h"
#include "graph/passes/passes.h"
#include "graph/symbolic/definition.h"
#include "tensor/collective.h"
#include "tensor/modes.h"

namespace plait::python {
namespace {

using graph::Compiler;
using graph::Specialization;
using graph::StaticCache;

/// An entry's host state is a weak reference to its recipe, which the Python function keeps alive:
/// the collector could not see a cycle through this cache. Only threads that hold the interpreter's
/// lock use one.
py::object recipe_of(const void* host_state) {
  return (*static_cast<const py::weakref*>(host_state))();
}

/// A static trace's `modules` has, for each module that it called: its `__dict__` and hooks, and
/// what those held. True if they still hold the very same objects.
bool is_unchanged(const py::tuple& module) {
  const py::tuple values = module[1];
  const py::list hooks = module[2];
  const py::tuple old_hooks = module[3];
  const py::dict attributes = module[0];
  const auto is_same = [](py::handle a, py::handle b) { return a.is(b); };
  return attributes.size() == values.size() &&
         std::equal(values.begin(), values.end(), attributes.begin(),
                    [](py::handle old, const auto& item) { return old.is(item.second); }) &&
         std::equal(hooks.begin(), hooks.end(), old_hooks.begin(), old_hooks.end(), is_same);
}

/// The recipe of the entry that fits, or `None`.
py::object find_recipe(Compiler& compiler, const TensorList& arguments, const py::object& key) {
  static const py::handle kKey = PyUnicode_InternFromString("key");
  static const py::handle kModules = PyUnicode_InternFromString("modules");
  py::object recipe;
  const StaticCache::Entry entry = compiler.static_cache.find(arguments, [&](const void* state) {
    recipe = recipe_of(state);
    if (recipe.is_none() || !key.equal(recipe.attr(kKey))) return false;
    const py::list modules = recipe.attr(kModules);
    return std::all_of(modules.begin(), modules.end(), [](py::handle each) {
      return is_unchanged(py::reinterpret_borrow<py::tuple>(each));
    });
  });
  return entry.specialization ? recipe : py::none();
}

py::list recipes(const Compiler& compiler) {
  py::list all;
  for (const auto entries = compiler.static_cache.entries();
       const StaticCache::Entry& entry : *entries)
    all.append(recipe_of(entry.host_state.get()));
  return all;
}

std::shared_ptr<Specialization> specialize(const Compiler& compiler, const py::function& function,
                                           const TensorList& arguments, bool is_static) {
  return compiler.specialize(
      [&](const TensorList& stand_ins) { return function(stand_ins).cast<TensorList>(); },
      arguments, is_static);
}

std::string add_recipe(Compiler& compiler, std::shared_ptr<Specialization> specialization,
                       const TensorList& arguments, const py::object& recipe,
                       const py::function& difference) {
  return compiler.static_cache.add(
      {std::make_shared<py::weakref>(py::handle(recipe)), std::move(specialization)}, arguments,
      [&](const void* state) { return difference(recipe_of(state)).cast<std::string>(); });
}

py::object call(Compiler& compiler, py::handle function, const py::tuple& args,
                const py::dict& kwargs) {
  const auto call_function = [&] {
    PyObject* result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
    if (result == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  };
  if (Compiler::is_bypassed()) return call_function();
  py::object result = py::none();
  const auto helper = [](const char* name) {
    return py::module_::import("plait._compile.calls").attr(name);
  };
  const std::string warning = compiler.dynamic.call(
      [&] { result = call_function(); },
      [&] { return helper("passed_tensors")(args, kwargs, result).cast<TensorList>(); });
  if (!warning.empty()) helper("warn")(function, warning);
  return result;
}

void bind_forecast(py::module_& root) {
  py::class_<MemoryForecast>(root, "MemoryForecast",
                             "The memory that a compiled call needs from the pools, in bytes.")
      .def_readonly("peak_bytes", &MemoryForecast::peak_bytes, "The sum of the rest.")
      .def_readonly("parameter_bytes", &MemoryForecast::parameter_bytes,
                    "The parameters that the function reaches.")
      .def_readonly("state_bytes", &MemoryForecast::state_bytes,
                    "Optimizer state, buffers, and other tensors that the function reaches.")
      .def_readonly("gradient_bytes", &MemoryForecast::gradient_bytes, "Their gradients.")
      .def_readonly("argument_bytes", &MemoryForecast::argument_bytes,
                    "The call's tensor arguments.")
      .def_readonly("result_bytes", &MemoryForecast::result_bytes,
                    "With what is saved for a backward pass outside the function.")
      .def_readonly("activation_bytes", &MemoryForecast::activation_bytes,
                    "Values that live only within the call.")
      .def_readonly("workspace_bytes", &MemoryForecast::workspace_bytes,
                    "The kernels' scratch memory.")
      .def("__repr__", [](const MemoryForecast& memory) { return to_string(memory); });
}

void bind_tracing(py::module_& native) {
  native.def("is_tracing", [] { return active_tracer() != nullptr; });
  native.def("is_static", [] { return static_tracer() != nullptr; });
  native.def("is_bypassed", Compiler::is_bypassed);
  native.def("has_other_ranks", has_other_ranks);
  native.def("add_number", [] {
    auto* trace = dynamic_cast<graph::Trace*>(active_tracer());
    if (trace == nullptr) {
      fail(ErrorKind::kRuntime,
           "this float stood for an argument while a static function was traced, and has no value; "
           "return it from the function");
    }
    return trace->add_number();
  });
  native.def("after_call", [](const Tensor& x, std::function<void(const Tensor&)> consume) {
    Tracer* tracer = active_tracer();
    tracer != nullptr ? tracer->after_call(x, std::move(consume)) : consume(x.detach());
  });
  native.def("is_unchanged", is_unchanged);
  native.def("optional_passes", graph::optional_passes);
  native.def("parse_byte_size", parse_byte_size);
}

const Binding kBinding([](Modules& modules) {
  bind_forecast(modules.root);
  py::module_ native = modules.root.def_submodule("compile", "The core's part of `plait.compile`.");
  bind_tracing(native);
  py::class_<Specialization, std::shared_ptr<Specialization>>(native, "Specialization")
      .def("run", [](const Specialization& self, const TensorList& arguments,
                     const std::vector<double>& numbers) { return self.run(arguments, numbers); })
      .def("memory", &Specialization::memory)
      .def("listing", &Specialization::listing)
      .def("outline",
           [](const Specialization& self) -> py::object { return py::cast(self.outline()); });
  py::class_<Compiler>(native, "Compiler")
      .def(py::init([](std::optional<std::int64_t> memory_limit,
                       std::set<std::string> disabled_passes) {
        return std::make_unique<Compiler>(CompileOptions{memory_limit, std::move(disabled_passes)});
      }))
      .def("call", call)
      .def("specialize", specialize)
      .def("find_recipe", find_recipe)
      .def("add_recipe", add_recipe)
      .def("recipes", recipes)
      .def_property_readonly("compile_count", &Compiler::compile_count);
});

}  // namespace
}  // namespace plait::python
