// What PyTorch's spellings, in python/plait/_spellings, need from the core.

#include <algorithm>

#include "bindings/binding.h"
#include "bindings/declared_functions.h"
#include "bindings/view_copies.h"
#include "core/fail.h"
#include "operator/elementwise/in_place.h"
#include "operator/indexing/in_place.h"
#include "plait/ops/manipulation.h"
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

std::optional<Tensor> call_overwriting(const py::object& function, const py::tuple& arguments,
                                       const py::dict& keywords) {
  const auto is_symbolic = [](py::handle value) {
    return is_tensor(value) ? sym::wants_node(unwrap(value)) : is_free_dim(value);
  };
  if (!is_tensor(arguments[0]) || std::any_of(arguments.begin(), arguments.end(), is_symbolic) ||
      std::any_of(keywords.begin(), keywords.end(),
                  [&](const auto& item) { return is_symbolic(item.second); }))
    return {};
  const Tensor target = unwrap(arguments[0]);
  check_not_view_copy(target);
  return overwrite_by_formula(target, [&] {
    PyObject* result = PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr());
    if (result == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result).cast<Tensor>();
  });
}

Tensor covered_part(std::string_view caller, const Tensor& x, const Tensor& index,
                    std::optional<std::int64_t> dim) {
  PLAIT_COMPOSITE_IN(kCore, covered_part, "covered_part(caller, x, index, dim=None)",
                     "The view of x that `index` covers on every axis but `dim`, or x itself if "
                     "that is all of it. PyTorch's index does not broadcast, and may be smaller.");
  if (dim && (*dim < -x.ndim() || *dim >= x.ndim()))
    fail(ErrorKind::kIndex, "dim {} is out of range for the shape {}", *dim, x.shape());
  const int skipped = dim ? resolve_axis(*dim, x.ndim()) : -1;
  bool fits = index.ndim() == x.ndim();
  Tensor part = x;
  for (int axis = 0; fits && axis < x.ndim(); ++axis) {
    const Dim length = x.shape(axis);
    const Dim used = index.shape(axis);
    if (axis == skipped || used.matches(length)) continue;
    fits = length.is_symbolic() || used.is_symbolic() || used < length;
    part = slice(part, axis, {.stop = used});
  }
  if (!fits) {
    fail(ErrorKind::kValue, "{}: an index of shape {} must lie within the shape {}{}", caller,
         index.shape(), x.shape(), dim ? fmt::format(", except along dim {}", skipped) : "");
  }
  return part;
}

Tensor expanded(const Tensor& x, const Shape& sizes) {
  PLAIT_COMPOSITE_IN(kCore, expanded, "expand(x, sizes)",
                     "`broadcast_to`, where -1 keeps a length.");
  const int added = sizes.ndim() - x.ndim();
  if (added < 0)
    fail(ErrorKind::kValue, "expand: {} has fewer dimensions than the shape {}", sizes, x.shape());
  Shape shape = sizes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (shape[added + axis].matches(-1)) shape[added + axis] = x.shape(axis);
  }
  return broadcast_to(x, shape);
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
  const auto shape_of = [](const Tensor& x) -> const Shape& { return x.shape(); };
  native.attr("shape_of") = direct_function(
      shape_of,
      py::cpp_function(shape_of, py::name("shape_of"), py::scope(native),
                       "`x.shape`, but it does not count as the program reading a batch's size.",
                       "x"_a));
  native.def("add_synonyms", add_synonyms, "function"_a, "groups"_a);
  native.def(
      "overwrite_by_formula", call_overwriting,
      "Writes `function(*args, **kwargs)` into the first argument, and returns that. A result "
      "of another shape or dtype is returned unwritten. With a symbol among the arguments, "
      "it calls nothing and returns None.",
      "function"_a, "args"_a, "kwargs"_a);
  native.def("scatter_in_place", scatter_in_place, "x"_a, "indices"_a, "values"_a, "axis"_a,
             "adds"_a);
  native.def("index_add_in_place", index_add_in_place, "x"_a, "indices"_a, "values"_a, "axis"_a);
  native.def(
      "index_accumulate",
      [](const Tensor& x, const TensorList& indices, const Tensor& values) {
        index_accumulate(x, {indices.begin(), indices.end()}, values);
      },
      "x"_a, "indices"_a, "values"_a);
  native.def("as_view_of", as_view_of, "source"_a, "result"_a);
  native.def("check_not_view_copy", check_not_view_copy, "target"_a);
  native.def("rebind", rebind, "Makes the Python object `x` stand for another tensor.", "x"_a,
             "value"_a);
});

}  // namespace
}  // namespace plait::python
