// The properties and methods of `Tensor` that are not also functions.

#include <pybind11/typing.h>

#include "bindings/binding.h"
#include "bindings/numpy.h"
#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/ops/manipulation.h"
#include "tensor/known_counts.h"
#include "tensor/tensor_impl.h"

namespace plait::python {
namespace {

template <class Getter>
void def_property(const char* name, Getter getter, const char* doc,
                  const py::object& setter = py::none()) {
  const py::handle property = reinterpret_cast<PyObject*>(&PyProperty_Type);
  const py::cpp_function described(getter, py::is_method(tensor_type()));
  tensor_type().attr(name) = property(direct_function(getter, described), setter, py::none(), doc);
}

template <class Setter>
py::object setter(Setter function) {
  return py::cpp_function(function, py::is_method(tensor_type()));
}

void bind_properties() {
  def_property(
      "shape",
      [](const Tensor& x) {
        note_shape_read(x);
        return x.shape();
      },
      "The length of each axis.");
  def_property("ndim", [](const Tensor& x) { return x.ndim(); }, "The number of axes.");
  def_property(
      "size",
      [](const Tensor& x) {
        note_shape_read(x);
        return x.size();
      },
      "The number of elements.");
  def_property(
      "strides", [](const Tensor& x) { return x.strides(); },
      "The distance between neighbours along each axis, in elements.");
  def_property("dtype", [](const Tensor& x) { return x.dtype(); }, "The type of the elements.");
  def_property(
      "device", [](const Tensor& x) { return x.device(); },
      "Where it lives and its operators run.");
  def_property("T", [](const Tensor& x) { return x.T(); }, "A view with the axes reversed.");
  def_property(
      "mT", [](const Tensor& x) { return x.mT(); }, "A view with the last two axes swapped.");
  def_property(
      "is_leaf", [](const Tensor& x) { return x.is_leaf(); },
      "False if a recorded operator made it. Only leaves keep a gradient.");
  def_property(
      "requires_grad", [](const Tensor& x) { return x.requires_grad(); },
      "Whether autograd tracks it. It can be set on a leaf.",
      setter([](const Tensor& x, bool wanted) { x.set_requires_grad(wanted); }));
  def_property(
      "data", [](const Tensor& x) { return x.detach(); },
      "The same memory, outside autograd. Setting it calls `set_data`.", setter(&Tensor::set_data));
  def_property(
      "grad", [](const Tensor& x) { return or_none(x.grad()); },
      "The gradient that `backward` has accumulated, or None.",
      setter([](const Tensor& x, const std::optional<Tensor>& grad) {
        x.set_grad(or_undefined(grad));
      }));
}

Tensor move_or_convert(const Tensor& x, const py::object& target, std::optional<DType> dtype,
                       bool /*non_blocking*/, bool copy, const py::object& memory_format) {
  Device device = x.device();
  if (is_tensor(target) && !dtype) {
    device = unwrap(target).device();
    dtype = unwrap(target).dtype();
  } else if (!target.is_none() && !load(target, device) &&
             (dtype || !load(target, dtype.emplace()))) {
    fail(ErrorKind::kType, "to: expected a device, a dtype or a tensor; received {}",
         std::string(py::repr(target)));
  }
  Tensor result = x.to(device).astype(dtype.value_or(x.dtype()));
  if (!memory_format.is_none())
    result = unwrap(to_python(result).attr("contiguous")(memory_format));
  return copy && result.is(x) ? x.copy() : result;
}

void bind_methods() {
  def_method("item", &Tensor::scalar, "The value of a one-element tensor, as a Python number.");
  def_method(
      "to", move_or_convert,
      "This tensor on another device, in another dtype, or both. It is itself if nothing changes, "
      "unless `copy` is set.\n\n"
      "A dtype may be given alone, and another tensor stands for its device and dtype. Transfers "
      "are always queued and always safe to read, so `non_blocking` changes nothing.",
      "device"_a = py::none(), "dtype"_a = py::none(), "non_blocking"_a = false, "copy"_a = false,
      py::kw_only(), "memory_format"_a = py::none());
  def_method("set_data", &Tensor::set_data,
             "Makes this leaf hold the memory, dtype and device of `data`, which has its shape.",
             "data"_a);
  def_method("requires_grad_", &Tensor::set_requires_grad,
             "Starts or stops tracking a leaf, and returns it.", "requires_grad"_a = true);
  def_method(
      "backward",
      [](const Tensor& x, const std::optional<Tensor>& gradient, bool retain_graph,
         bool create_graph) { x.backward(or_undefined(gradient), retain_graph, create_graph); },
      "Adds the derivative of this tensor to the `grad` of each leaf that it depends on.\n\n"
      "`gradient` weights the elements, and may be left out when there is one.",
      "gradient"_a = py::none(), "retain_graph"_a = false, "create_graph"_a = false);
}

py::object only_value(const Tensor& x, std::string_view use) {
  if (x.size() != 1)
    fail(ErrorKind::kValue, "only a tensor of one element can be used as {}; received {}", use,
         describe(x));
  return to_python(x.scalar());
}

Dim first_length(const Tensor& x) {
  if (x.ndim() == 0) fail(ErrorKind::kType, "a tensor with no axes has no length and no rows");
  return x.shape(0);
}

void bind_protocols() {
  def_method("__repr__", [](const Tensor& x) { return to_string(x); });
  def_method("__format__", [](const Tensor& x, const py::str& specification) -> py::str {
    if (py::len(specification) == 0 && x.ndim() > 0) return to_string(x);
    return only_value(x, "a formatted number").attr("__format__")(specification);
  });
  def_method("__bool__", [](const Tensor& x) { return py::bool_(only_value(x, "a truth value")); });
  def_method("__int__", [](const Tensor& x) {
    return py::int_(py::handle(reinterpret_cast<PyObject*>(&PyLong_Type))(only_value(x, "an int")));
  });
  def_method("__float__", [](const Tensor& x) { return py::float_(only_value(x, "a float")); });
  def_method("__complex__", [](const Tensor& x) -> py::object {
    return py::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(only_value(x, "a complex"));
  });
  def_method(
      "__round__",
      [](const Tensor& x, const py::object& digits) -> py::object {
        return py::module_::import("builtins")
            .attr("round")(only_value(x, "a rounded number"), digits);
      },
      "ndigits"_a = py::none());
  def_method("__index__", [](const Tensor& x) {
    if (!is_integer(x.dtype()) || x.ndim() != 0) {
      fail(ErrorKind::kType,
           "only an integer tensor with no axes can be used as an index; received {}", describe(x));
    }
    return x.item<std::int64_t>();
  });
  def_method("__len__", [](const Tensor& x) {
    note_length_read(x);
    return first_length(x).value();
  });
  def_method("__iter__", [](const Tensor& x) -> py::typing::Iterator<Tensor> {
    first_length(x);
    note_length_read(x);
    return py::iter(py::cast(unstack(x)));
  });
  def_method("__deepcopy__", [](const Tensor& x, const py::object& memo) {
    const Tensor twin = x.detach().copy().set_requires_grad(x.requires_grad());
    py::module_::import("plait._tensor_state").attr("keep_shared")(x, twin, memo);
    return twin;
  });
  def_method("__reduce__", [](const Tensor& x) -> py::object {
    return py::make_tuple(py::module_::import("plait._tensor_state").attr("restore"),
                          py::make_tuple(py::type::of(to_python(x)), to_numpy(x), x.dtype(),
                                         x.device(), x.requires_grad()));
  });
}

const Binding kBinding([](Modules& /*modules*/) {
  bind_properties();
  bind_methods();
  bind_protocols();
});

}  // namespace
}  // namespace plait::python
