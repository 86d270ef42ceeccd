// What PyTorch's spellings, in python/plait/_spellings, need from the core.

#include "bindings/binding.h"
#include "bindings/declared_functions.h"
#include "bindings/view_copies.h"
#include "core/fail.h"
#include "tensor/tensor_impl.h"

namespace plait::python {
namespace {

void rebind(const py::object& object, const Tensor& value) {
  if (!is_tensor(object)) fail(ErrorKind::kType, "only a tensor can change in place");
  Tensor& held = reinterpret_cast<TensorObject*>(object.ptr())->tensor;
  if (held.is(value)) return;
  if (held.impl().host_object == object.ptr()) held.impl().host_object = nullptr;
  held = value;
  held.impl().host_object = object.ptr();
}

const Binding kBinding([](Modules& modules) {
  py::module_ native = modules.root.def_submodule("spellings", "For `plait._spellings`.");
  native.def("set_other_spelling", set_other_spelling, "function"_a, "other"_a,
             "most_positional"_a = py::none());
  native.def(
      "as_method",
      [](const py::object& function) {
        return py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
      },
      "Makes a built-in function take the object that it is an attribute of.", "function"_a);
  native.def(
      "shape_of", [](const Tensor& x) { return x.shape(); },
      "`x.shape`, but it does not count as the program reading a batch's size.", "x"_a);
  native.def("as_view_of", as_view_of, "source"_a, "result"_a);
  native.def("check_not_view_copy", check_not_view_copy, "target"_a);
  native.def("rebind", rebind, "Makes the Python object `x` stand for another tensor.", "x"_a,
             "value"_a);
});

}  // namespace
}  // namespace plait::python
