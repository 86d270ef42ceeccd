// `x[key]`, `x[key] = value`, and `nonzero` and `unstack`, whose tuples can be such keys.

#include "plait/ops/indexing.h"

#include <pybind11/numpy.h>
#include <pybind11/typing.h>

#include <algorithm>
#include <cstdlib>

#include "bindings/binding.h"
#include "bindings/numpy.h"
#include "bindings/view_copies.h"
#include "core/fail.h"

namespace plait::python {
namespace {

/// Beyond the length of any axis, yet within what a `Dim` holds.
constexpr std::int64_t kFarthest = std::int64_t{1} << 61;

/// The object's `__index__`, or the nearer of -kFarthest and kFarthest if it lies beyond them.
std::int64_t clamped_integer(py::handle object) {
  const std::int64_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return std::clamp(value, -kFarthest, kFarthest);
}

Dim to_position(py::handle item) {
  const std::int64_t position = clamped_integer(item);
  if (std::abs(position) == kFarthest) {
    fail(ErrorKind::kIndex, "index {} is out of range for any axis", std::string(py::str(item)));
  }
  return position;
}

Dim to_bound(py::handle item) {
  return is_free_dim(item) ? item.cast<Dim>() : clamped_integer(item);
}

Slice to_slice(py::handle item) {
  const auto& parts = *reinterpret_cast<PySliceObject*>(item.ptr());
  Slice range;
  if (parts.start != Py_None) range.start = to_bound(parts.start);
  if (parts.stop != Py_None) range.stop = to_bound(parts.stop);
  if (parts.step != Py_None) range.step = clamped_integer(parts.step);
  return range;
}

/// From a bool, a NumPy array or a sequence.
Tensor to_index_tensor(py::handle item) {
  const py::array array = py::array::ensure(item);
  const char kind = array ? array.dtype().kind() : 'O';
  if (kind == 'b' || kind == 'i') return tensor_from_data(array);
  // NumPy makes floats of an empty list.
  const bool is_empty_list = kind == 'f' && array.size() == 0 && !py::isinstance<py::array>(item);
  if (kind != 'u' && !is_empty_list) {
    fail(
        ErrorKind::kIndex,
        "an index must be an integer, a slice, `...`, None, or a tensor, array or list of integers "
        "or bools; received {}{}",
        Py_TYPE(item.ptr())->tp_name,
        array ? fmt::format(" ({})", std::string(py::str(array.dtype()))) : "");
  }
  // The largest unsigned values would turn negative, and so count from the end.
  if (array.size() > 0) to_position(array.attr("max")());
  return tensor_from_data(array, int64);
}

bool is_numpy_bool(py::handle item) {
  return py::isinstance(item, py::dtype::of<bool>().attr("type"));
}

Index to_index(py::handle item) {
  if (PySlice_Check(item.ptr())) return to_slice(item);
  if (is_tensor(item)) return unwrap(item);
  if (item.is_none()) return newaxis;
  if (item.ptr() == Py_Ellipsis) return ellipsis;
  if (PyLong_CheckExact(item.ptr())) return to_position(item);
  if (is_free_dim(item)) return item.cast<Dim>();
  // Bools and arrays have an `__index__` too, but another meaning.
  const bool is_integer = PyIndex_Check(item.ptr()) != 0 && !PyBool_Check(item.ptr()) &&
                          !py::isinstance<py::array>(item) && !is_numpy_bool(item);
  return is_integer ? Index(to_position(item)) : Index(to_index_tensor(item));
}

std::vector<Index> to_indices(py::handle key) {
  if (!PyTuple_Check(key.ptr())) return {to_index(key)};
  std::vector<Index> indices;
  indices.reserve(py::len(key));
  for (const py::handle item : py::reinterpret_borrow<py::tuple>(key)) {
    indices.push_back(to_index(item));
  }
  return indices;
}

/// True if PyTorch gives a view for `key`, as it takes a tensor with no dimensions for an integer.
bool is_view_in_pytorch(py::handle key) {
  if (PyTuple_Check(key.ptr())) {
    const auto items = py::reinterpret_borrow<py::tuple>(key);
    return std::all_of(items.begin(), items.end(), is_view_in_pytorch);
  }
  if (is_tensor(key)) return unwrap(key).ndim() == 0 && is_integer(unwrap(key).dtype());
  return PyLong_CheckExact(key.ptr()) || PySlice_Check(key.ptr()) || key.is_none() ||
         key.ptr() == Py_Ellipsis;
}

Tensor get_item(const Tensor& x, const py::object& key) {
  Tensor result = index(x, to_indices(key));
  return is_view_in_pytorch(key) ? as_item_of(x, std::move(result)) : result;
}

void set_item(const Tensor& x, const py::object& key, const py::object& value) {
  check_items_assignable(x);
  OwnedOperand operand;
  if (py::isinstance<py::array>(value) || !load(value, operand)) {
    // As the destination's dtype at once: Python floats must not pass through float32.
    operand.tensor = unwrap(py::module_::import("plait").attr("asarray")(value, x.dtype()));
  }
  index_assign(x, to_indices(key), operand.borrow());
}

py::typing::Tuple<Tensor, py::ellipsis> as_tuple(const TensorList& tensors) {
  return {py::tuple(py::cast(tensors))};
}

const Binding kBinding([](Modules& modules) {
  def_method(
      "__getitem__", get_item,
      "Indexes as NumPy does. Integers, slices, `...` and None give a view; tensors, arrays,\n"
      "lists and bools give a copy.",
      "key"_a);
  def_method("__setitem__", set_item,
             "Assigns as NumPy does. Where an element is named twice, the last value wins. If an\n"
             "index is out of range, nothing is written.",
             "key"_a, "value"_a);

  modules.ops.def(
      "unstack", [](const Tensor& x, std::int64_t axis) { return as_tuple(unstack(x, axis)); },
      "A view of each position along an axis, which is dropped.", "x"_a, "axis"_a = 0);
  modules.ops.def(
      "nonzero", [](const Tensor& x) { return as_tuple(nonzero(x)); },
      "For each axis, the coordinates of the elements that are not zero, in row-major order.",
      "x"_a);
});

}  // namespace
}  // namespace plait::python
