#include "bindings/passed_values.h"

#include <array>
#include <bit>

#include "bindings/binding.h"

namespace plait::python {
namespace {

/// `convert` allows conversions that lose something, such as by `__int__`.
template <class T>
bool load_alternative(py::handle object, bool convert, PassedValue& value) {
  if constexpr (requires(T& held) { python::load(object, held); }) {
    return python::load(object, value.emplace<T>());
  } else {
    py::detail::make_caster<T> caster;
    if (!caster.load(object, convert)) return false;
    value.emplace<T>(py::detail::cast_op<T&&>(std::move(caster)));
    return true;
  }
}

template <>
bool load_alternative<std::string_view>(py::handle object, bool /*convert*/, PassedValue& value) {
  Py_ssize_t size = 0;
  const char* letters = nullptr;
  if (PyUnicode_Check(object.ptr())) {
    letters = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
    if (letters == nullptr) PyErr_Clear();
  } else if (PyBytes_Check(object.ptr())) {
    letters = PyBytes_AS_STRING(object.ptr());
    size = PyBytes_GET_SIZE(object.ptr());
  } else if (PyByteArray_Check(object.ptr())) {
    letters = PyByteArray_AS_STRING(object.ptr());
    size = PyByteArray_GET_SIZE(object.ptr());
  }
  if (letters != nullptr) value.emplace<std::string_view>(letters, size);
  return letters != nullptr;
}

struct Alternative {
  ValueKinds kind;
  bool (*load)(py::handle object, bool convert, PassedValue& value);
  std::string_view annotation;
  std::string_view words;
};

template <class T>
constexpr Alternative alternative(std::string_view annotation, std::string_view words) {
  return {value_kind<T>(), load_alternative<T>, annotation, words};
}

constexpr std::string_view kIntegersType = "collections.abc.Sequence[int] | int";
constexpr std::string_view kIntegersWords = "an int or a sequence of ints";

/// In the order of `PassedValue`.
constexpr std::array<Alternative, std::variant_size_v<PassedValue>> kAlternatives = {
    alternative<std::monostate>("None", "None"),
    alternative<Tensor>("plait._C.Tensor", "a Tensor"),
    alternative<std::string_view>("str", "a str"),
    alternative<Scalar>("float", "a number"),
    alternative<bool>("bool", "a bool"),
    alternative<std::int64_t>("typing.SupportsInt | typing.SupportsIndex", "an int of 64 bits"),
    alternative<double>("typing.SupportsFloat | typing.SupportsIndex", "a float"),
    alternative<DType>("plait._C.DType | str", "a dtype"),
    alternative<Device>("plait._C.Device | str", "a device"),
    alternative<Dim>("int", "an int"),
    alternative<Shape>(kIntegersType, kIntegersWords),
    alternative<Ints>(kIntegersType, kIntegersWords),
    alternative<TensorList>("collections.abc.Sequence[plait._C.Tensor]", "a sequence of Tensors"),
    alternative<std::vector<double>>(
        "collections.abc.Sequence[typing.SupportsFloat | typing.SupportsIndex]",
        "a sequence of floats"),
    alternative<std::vector<Dim>>("collections.abc.Sequence[int]", "a sequence of ints"),
    alternative<std::vector<std::optional<std::int64_t>>>(
        "collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex | None]",
        "a sequence of ints and Nones"),
    alternative<std::pair<Ints, Ints>>(
        "tuple[collections.abc.Sequence[int] | int, collections.abc.Sequence[int] | int]",
        "a pair of sequences of ints"),
};
static_assert([] {
  ValueKinds expected = 1;
  return std::ranges::all_of(kAlternatives, [&](const Alternative& each) {
    return each.kind == std::exchange(expected, expected * 2);
  });
}());

constexpr ValueKinds kNoneKind = value_kind<std::monostate>();

const Alternative& first_of(ValueKinds kinds) { return kAlternatives[std::countr_zero(kinds)]; }

bool load_operand(py::handle object, PassedValue& value) {
  OwnedOperand operand;
  if (!load(object, operand)) return false;
  if (operand.tensor.defined()) {
    value.emplace<Tensor>(std::move(operand.tensor));
  } else {
    value.emplace<Scalar>(operand.scalar);
  }
  return true;
}

/// A kind that fits as it is beats an earlier one that needs a conversion.
bool load_one_of(py::handle object, ValueKinds kinds, PassedValue& value) {
  if ((kinds & value_kind<Dim>()) != 0 && is_free_dim(object)) kinds = value_kind<Dim>();
  for (const bool convert : {false, true}) {
    for (ValueKinds rest = kinds; rest != 0; rest &= rest - 1) {
      if (first_of(rest).load(object, convert, value)) return true;
    }
  }
  return false;
}

/// None comes last, as it does in Python.
std::string joined(ValueKinds kinds, std::string_view Alternative::* text,
                   std::string_view separator) {
  std::string all;
  for (ValueKinds rest = kinds; rest != 0;) {
    const Alternative& next = first_of(rest == kNoneKind ? rest : rest & ~kNoneKind);
    all.append(all.empty() ? "" : separator).append(next.*text);
    rest &= ~next.kind;
  }
  return all;
}

}  // namespace

bool load(py::handle object, ValueKinds accepts, PassedValue& value) {
  if (object.is_none() && (accepts & kNoneKind) != 0) return true;
  if ((accepts & value_kind<Tensor>()) != 0 && is_tensor(object)) {
    value.emplace<Tensor>(unwrap(object));
    return true;
  }
  // A bool is no axis: PyTorch's `std(x, False)` asks for no correction.
  if (accepts == ParameterTraits<Axes>::kAccepts && PyBool_Check(object.ptr())) return false;
  const ValueKinds kinds = accepts & ~kNoneKind;
  if (const Alternative& first = first_of(kinds); kinds == first.kind)
    return first.load(object, true, value);
  if (kinds == ParameterTraits<Operand>::kAccepts) return load_operand(object, value);
  return load_one_of(object, kinds, value);
}

py::handle load_gathered(std::span<PyObject* const> objects, ValueKinds accepts,
                         PassedValue& value) {
  const auto load_each = [&](auto& list) -> py::handle {
    for (const py::handle object : objects) {
      if (!load(object, list.emplace_back())) return object;
    }
    return {};
  };
  if (accepts == value_kind<TensorList>()) return load_each(value.emplace<TensorList>());
  if (objects.size() != 1) return load_each(value.emplace<Shape>());
  return load(objects[0], value.emplace<Shape>()) ? nullptr : objects[0];
}

std::string annotation(ValueKinds accepts) {
  return joined(accepts, &Alternative::annotation, " | ");
}

std::string in_words(ValueKinds accepts) { return joined(accepts, &Alternative::words, " or "); }

}  // namespace plait::python
