// Numbers, shapes, dtypes and devices in Python.

#include <pybind11/numpy.h>

#include <array>

#include "bindings/binding.h"
#include "bindings/numpy.h"
#include "core/fail.h"
#include "plait/ops/elementwise.h"
#include "plait/symbol.h"

namespace plait::python {
namespace {

// The casters stand in for `DType` and `Device` themselves, so the classes wrap these.
struct DTypeObject {
  DType dtype;
};
struct DeviceObject {
  Device device;
};

std::array<py::handle, kAllDTypes.size()> dtype_objects;
py::handle free_dim_type;

bool load_integer(py::handle object, std::int64_t& value) {
  if (!PyLong_Check(object.ptr()) &&
      (PyIndex_Check(object.ptr()) == 0 || is_tensor(object) || py::isinstance<py::array>(object)))
    return false;
  int overflow = 0;
  value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) fail(ErrorKind::kValue, "an integer is too large for 64 bits");
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return true;
}

/// See python/plait/_compile/traced_floats.py.
bool is_traced_float(py::handle object) {
  return std::string_view(Py_TYPE(object.ptr())->tp_name) == "TracedFloat";
}

bool load_element(py::handle object, std::int64_t& value) { return load_integer(object, value); }
bool load_element(py::handle object, Dim& value) { return load(object, value); }

template <class List>
bool load_list(py::handle object, List& values) {
  values.clear();
  if (PyLong_Check(object.ptr())) return load_element(object, values.emplace_back());
  const bool is_sequence = PyTuple_Check(object.ptr()) || PyList_Check(object.ptr()) ||
                           PyRange_Check(object.ptr()) || py::isinstance<py::array>(object);
  if (!is_sequence) return load_element(object, values.emplace_back());
  constexpr std::size_t kLongestList = 10'000'000;
  if (py::len(object) > kLongestList) {
    fail(ErrorKind::kValue, "{} lengths or axes are over the limit of {}", py::len(object),
         kLongestList);
  }
  for (const py::handle item : object) {
    if (!load_element(item, values.emplace_back())) return false;
  }
  return true;
}

template <class List>
py::object to_tuple(const List& values) {
  py::tuple tuple(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, py::cast(values[i]).release().ptr());
  return tuple;
}

void bind_dtype(Modules& modules) {
  py::class_<DTypeObject>(modules.root, "DType", "The type of a tensor's elements.")
      .def_property_readonly(
          "name", [](DTypeObject self) { return to_string(self.dtype); }, "Such as 'float32'.")
      .def_property_readonly(
          "itemsize", [](DTypeObject self) { return itemsize(self.dtype); },
          "Bytes in one element.")
      .def_property_readonly(
          "is_floating_point", [](DTypeObject self) { return is_floating(self.dtype); },
          "False for bool and the integers.")
      .def_property_readonly(
          "is_signed", [](DTypeObject self) { return self.dtype != bool_ && self.dtype != uint8; },
          "Whether it has negative values.")
      .def_property_readonly(
          "is_complex", [](DTypeObject /*self*/) { return false; },
          "False, as every dtype is real.")
      .def("__repr__", [](DTypeObject self) { return "plait." + to_string(self.dtype); })
      // A name makes pickle and copy keep the one object for each dtype.
      .def("__reduce__", [](DTypeObject self) { return to_string(self.dtype); });
  for (const DType dtype : kAllDTypes) {
    const py::handle object = py::cast(DTypeObject{dtype}).release();
    dtype_objects.at(static_cast<std::size_t>(dtype)) = object;
    modules.root.attr(to_string(dtype).c_str()) = object;
  }
}

void bind_device(Modules& modules) {
  py::class_<DeviceObject>(modules.root, "Device",
                           "Where a tensor lives, such as 'cpu', 'cpu:1' or 'cuda:0'.")
      .def(py::init([](Device device) { return DeviceObject{device}; }), "name"_a)
      .def(py::init([](const std::string& type, std::optional<std::int64_t> index) {
             return DeviceObject{Device(index ? fmt::format("{}:{}", type, *index) : type)};
           }),
           "type"_a, "index"_a = py::none())
      .def_property_readonly(
          "type", [](DeviceObject self) { return to_string(self.device.type()); },
          "Such as 'cpu' or 'cuda'.")
      .def_property_readonly(
          "index", [](DeviceObject self) { return self.device.index(); },
          "Its number among those of its type, from 0.")
      .def("__eq__",
           [](DeviceObject self, const py::object& other) {
             try {
               Device device;
               return !PyLong_Check(other.ptr()) && load(other, device) && device == self.device;
             } catch (const Error&) {
               return false;
             }
           })
      .def("__hash__", [](DeviceObject self) { return py::hash(py::str(to_string(self.device))); })
      .def("__str__", [](DeviceObject self) { return to_string(self.device); })
      .def("__repr__", [](DeviceObject self) { return fmt::format("Device('{}')", self.device); })
      .def("__reduce__", [](DeviceObject self) -> py::object {
        return py::make_tuple(py::type::of<DeviceObject>(), py::make_tuple(to_string(self.device)));
      });
}

void bind_free_dim(Modules& modules) {
  py::class_<FreeDim> type(
      modules.root, "Dim", py::is_final(), py::dynamic_attr(),
      "A free length in a symbol's shape, such as `batch` or `2*length + 1`.\n\n"
      "It takes integer arithmetic. Using its value, or branching on it, raises.");
  free_dim_type = type;
  using Operation = Dim (*)(Dim, Dim);
  const auto def_arithmetic = [&](const std::string& name, Operation operation) {
    type.def(("__" + name + "__").c_str(),
             [operation](FreeDim self, Dim other) { return operation(self.dim, other); },
             py::is_operator());
    type.def(("__r" + name + "__").c_str(),
             [operation](FreeDim self, Dim other) { return operation(other, self.dim); },
             py::is_operator());
  };
  def_arithmetic("add", [](Dim a, Dim b) { return a + b; });
  def_arithmetic("sub", [](Dim a, Dim b) { return a - b; });
  def_arithmetic("mul", [](Dim a, Dim b) { return a * b; });
  def_arithmetic("floordiv", [](Dim a, Dim b) { return a / b; });
  def_arithmetic("mod", [](Dim a, Dim b) { return a - a / b * b; });
  for (const char* name : {"__index__", "__bool__", "__float__"}) {
    type.def(name, [](FreeDim self) { return self.dim.value(); });
  }
  for (const char* name : {"__lt__", "__le__", "__gt__", "__ge__"}) {
    type.def(name, [](FreeDim self, Dim other) { return self.dim < other; }, py::is_operator());
  }
  // These leave the integers, and so give a symbol.
  const auto as_tensor = [](FreeDim self) { return sym::length_of(self.dim).astype(float32); };
  type.def(
      "__truediv__",
      [=](FreeDim self, const Operand& other) { return divide(as_tensor(self), other); },
      py::is_operator());
  type.def(
      "__rtruediv__", [=](FreeDim self, Scalar other) { return divide(other, as_tensor(self)); },
      py::is_operator());
  type.def(
      "__pow__", [=](FreeDim self, Scalar other) { return pow(as_tensor(self), other); },
      py::is_operator());
  type.def("__neg__", [](FreeDim self) { return self.dim * -1; })
      .def(
          "__eq__", [](FreeDim self, Dim other) { return self.dim == other; }, py::is_operator())
      .def(
          "__eq__",
          [](FreeDim self, const std::string& text) { return to_string(self.dim) == text; },
          py::is_operator())
      // A lookup in a set or a dict is a branch too.
      .def("__hash__", [](FreeDim self) { return self.dim.value(); })
      .def("__repr__", [](FreeDim self) { return to_string(self.dim); });
}

}  // namespace

bool is_free_dim(py::handle object) { return py::type::handle_of(object).is(free_dim_type); }

bool load(py::handle object, Scalar& value) {
  if (is_tensor(object)) return false;
  std::int64_t integer = 0;
  if (PyFloat_Check(object.ptr())) {
    value = PyFloat_AS_DOUBLE(object.ptr());
  } else if (PyBool_Check(object.ptr())) {
    value = object.ptr() == Py_True;
  } else if (!PyLong_Check(object.ptr()) && is_numpy_scalar(object)) {
    const py::object plain = object.attr("item")();
    return !is_numpy_scalar(plain) && load(plain, value);
  } else if (load_integer(object, integer)) {
    value = integer;
  } else if (is_traced_float(object)) {
    value = py::float_(py::reinterpret_borrow<py::object>(object)).cast<double>();
  } else {
    return false;
  }
  return true;
}

bool load(py::handle object, OwnedOperand& value) {
  if (!is_tensor(object) && is_traced_float(object))
    return load(object.attr("_plait_operand")(), value.tensor);
  if (is_free_dim(object)) {
    value.tensor = sym::length_of(object.cast<FreeDim>().dim);
    return true;
  }
  return load(object, value.scalar) || load(object, value.tensor);
}

bool load(py::handle object, DType& value) {
  const bool is_name = py::isinstance<py::str>(object);
  for (const DType dtype : kAllDTypes) {
    if (object.is(dtype_objects.at(static_cast<std::size_t>(dtype))) ||
        (is_name && object.equal(py::str(to_string(dtype))))) {
      value = dtype;
      return true;
    }
  }
  if (is_name) fail(ErrorKind::kType, "there is no dtype named {}", std::string(py::repr(object)));
  if (object.ptr() == reinterpret_cast<PyObject*>(&PyFloat_Type)) {
    value = float32;
    return true;
  }
  if (!PyType_Check(object.ptr()) && !py::isinstance<py::dtype>(object)) return false;
  value = dtype_from_numpy(py::dtype::from_args(py::reinterpret_borrow<py::object>(object)));
  return true;
}

bool load(py::handle object, Device& value) {
  if (py::isinstance<py::str>(object)) {
    value = Device(std::string(py::str(object)));
    return true;
  }
  if (PyLong_CheckExact(object.ptr())) {
    value = Device("cuda:" + std::string(py::str(object)));
    return true;
  }
  if (!py::isinstance<DeviceObject>(object)) return false;
  value = object.cast<DeviceObject>().device;
  return true;
}

bool load(py::handle object, Dim& value) {
  if (is_free_dim(object)) {
    value = object.cast<FreeDim>().dim;
    return true;
  }
  std::int64_t integer = 0;
  if (!load_integer(object, integer)) return false;
  value = integer;
  return true;
}

bool load(py::handle object, Shape& value) { return load_list(object, value); }
bool load(py::handle object, Ints& value) { return load_list(object, value); }

bool load(py::handle object, Axes& value) {
  Ints axes;
  if (!object.is_none() && !load(object, axes)) return false;
  value = object.is_none() ? Axes() : Axes(std::move(axes));
  return true;
}

py::object to_python(Scalar value) {
  if (value.default_dtype() == bool_) return py::bool_(value.as<bool>());
  if (value.default_dtype() == int64) return py::int_(value.as<std::int64_t>());
  return py::float_(value.as<double>());
}

py::object to_python(DType value) {
  return py::reinterpret_borrow<py::object>(dtype_objects.at(static_cast<std::size_t>(value)));
}
py::object to_python(Device value) {
  static std::array<std::array<py::handle, kMaxDevicesPerType>, kDeviceTypeCount> objects;
  py::handle& object = objects.at(static_cast<std::size_t>(value.type())).at(value.index());
  if (!object) object = py::cast(DeviceObject{value}).release();
  return py::reinterpret_borrow<py::object>(object);
}

py::object to_python(Dim value) {
  return value.is_symbolic() ? py::cast(FreeDim{value}) : py::int_(value.value());
}
py::object to_python(const Shape& value) { return to_tuple(value); }
py::object to_python(const Ints& value) { return to_tuple(value); }

void bind_value_types(Modules& modules) {
  bind_dtype(modules);
  bind_device(modules);
  bind_free_dim(modules);
}

}  // namespace plait::python
