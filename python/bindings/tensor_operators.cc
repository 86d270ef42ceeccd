// Python's operators on tensors.

#include <array>
#include <string>

#include "bindings/binding.h"
#include "bindings/view_copies.h"
#include "plait/ops/bits.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/linalg.h"

namespace plait::python {
namespace {

/// The slot that Python calls for `a + b`, without the cost of pybind11's dispatch.
template <BinaryFunction kFunction>
PyObject* direct_slot(PyObject* left, PyObject* right) {
  return translating_errors([&]() -> PyObject* {
    if (is_tensor(left) && is_tensor(right)) {
      return to_python(kFunction(unwrap(left), unwrap(right))).release().ptr();
    }
    OwnedOperand a;
    OwnedOperand b;
    if (!load(left, a) || !load(right, b)) Py_RETURN_NOTIMPLEMENTED;
    return to_python(kFunction(a.borrow(), b.borrow())).release().ptr();
  });
}

Tensor augmented_assignment(const Tensor& x, BinaryFunction function, const Operand& other) {
  check_not_view_copy(x);
  return update_in_place(x, function, other);
}

template <BinaryFunction kFunction>
PyObject* in_place_slot(PyObject* self, PyObject* right) {
  return translating_errors([&]() -> PyObject* {
    OwnedOperand other;
    if (!load(right, other)) Py_RETURN_NOTIMPLEMENTED;
    return to_python(augmented_assignment(unwrap(self), kFunction, other.borrow())).release().ptr();
  });
}

PyObject* comparison_slot(PyObject* left, PyObject* right, int comparison) {
  // From `Py_LT` to `Py_GE`.
  constexpr std::array kSlots = {direct_slot<less>,    direct_slot<less_equal>,
                                 direct_slot<equal>,   direct_slot<not_equal>,
                                 direct_slot<greater>, direct_slot<greater_equal>};
  return kSlots.at(comparison)(left, right);
}

template <Tensor (*kFunction)(const Tensor&)>
PyObject* unary_slot(PyObject* self) {
  return translating_errors([&] { return to_python(kFunction(unwrap(self))).release().ptr(); });
}

PyObject* matmul_slot(PyObject* left, PyObject* right) {
  return translating_errors([&]() -> PyObject* {
    Tensor a;
    Tensor b;
    if (!load(left, a) || !load(right, b)) Py_RETURN_NOTIMPLEMENTED;
    return to_python(matmul(a, b)).release().ptr();
  });
}

void def_operator(const std::string& name, BinaryFunction function) {
  def_method(("__" + name + "__").c_str(),
             [function](const Tensor& x, const Operand& other) { return function(x, other); },
             py::is_operator());
}

void def_arithmetic(const std::string& name, BinaryFunction function) {
  def_operator(name, function);
  def_method(("__r" + name + "__").c_str(),
             [function](const Tensor& x, const Operand& other) { return function(other, x); },
             py::is_operator());
  def_method(("__i" + name + "__").c_str(),
             [function](const Tensor& x, const Operand& other) {
               return augmented_assignment(x, function, other);
             },
             py::is_operator());
}

const Binding kBinding([](Modules& /*modules*/) {
  def_arithmetic("add", add);
  def_arithmetic("sub", subtract);
  def_arithmetic("mul", multiply);
  def_arithmetic("truediv", divide);
  def_arithmetic("floordiv", floor_divide);
  def_arithmetic("mod", remainder);
  def_arithmetic("pow", pow);
  def_arithmetic("and", bitwise_and);
  def_arithmetic("or", bitwise_or);
  def_arithmetic("xor", bitwise_xor);
  def_arithmetic("lshift", bitwise_left_shift);
  def_arithmetic("rshift", bitwise_right_shift);
  def_operator("eq", equal);
  def_operator("ne", not_equal);
  def_operator("lt", less);
  def_operator("le", less_equal);
  def_operator("gt", greater);
  def_operator("ge", greater_equal);
  def_method("__neg__", negative);
  def_method("__pos__", &Tensor::copy);
  def_method("__abs__", py::overload_cast<const Tensor&>(abs));
  def_method("__invert__", bitwise_invert);
  def_method("__matmul__", matmul, py::is_operator());
  def_method(
      "__rmatmul__", [](const Tensor& x, const Tensor& other) { return matmul(other, x); },
      py::is_operator());

  // The methods above still serve subclasses and the type stubs.
  PyTypeObject& type = *reinterpret_cast<PyTypeObject*>(tensor_type().ptr());
  type.tp_richcompare = comparison_slot;
  PyNumberMethods& slots = *type.tp_as_number;
  slots.nb_add = direct_slot<add>;
  slots.nb_subtract = direct_slot<subtract>;
  slots.nb_multiply = direct_slot<multiply>;
  slots.nb_true_divide = direct_slot<divide>;
  slots.nb_and = direct_slot<bitwise_and>;
  slots.nb_or = direct_slot<bitwise_or>;
  slots.nb_inplace_add = in_place_slot<add>;
  slots.nb_inplace_subtract = in_place_slot<subtract>;
  slots.nb_inplace_multiply = in_place_slot<multiply>;
  slots.nb_inplace_true_divide = in_place_slot<divide>;
  slots.nb_negative = unary_slot<negative>;
  slots.nb_invert = unary_slot<bitwise_invert>;
  slots.nb_matrix_multiply = matmul_slot;
});

}  // namespace
}  // namespace plait::python
