#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/ops/creation.h"

/// How the arguments of a call from Python reach the parameters of a C++ function.
namespace plait {

class DeclaredFunction;

/// What Python can pass, with `std::monostate` for None. For a parameter that accepts several of
/// these, the first that fits is taken.
using PassedValue =
    std::variant<std::monostate, Tensor, std::string_view, Scalar, bool, std::int64_t, double,
                 DType, Device, Dim, Shape, Ints, TensorList, std::vector<double>, std::vector<Dim>,
                 std::vector<std::optional<std::int64_t>>, std::pair<Ints, Ints>>;

/// A set of the alternatives of `PassedValue`, with a bit for each.
using ValueKinds = std::uint32_t;

template <class T>
constexpr ValueKinds value_kind() {
  constexpr ValueKinds kKind = []<std::size_t... kIndices>(std::index_sequence<kIndices...>) {
    return ((ValueKinds{std::is_same_v<T, std::variant_alternative_t<kIndices, PassedValue>>}
             << kIndices) |
            ...);
  }(std::make_index_sequence<std::variant_size_v<PassedValue>>());
  static_assert(kKind != 0,
                "Python cannot pass a parameter of this type. Use std::int64_t for an integer, "
                "double for a real number and std::string_view for a string; see PassedValue.");
  return kKind;
}

/// One argument of a call.
struct Passed {
  const DeclaredFunction& function;
  /// All of the call's arguments.
  const PassedValue* values;
  std::size_t index;

  /// Null if it holds another type.
  template <class T>
  [[nodiscard]] const T* get() const {
    return std::get_if<T>(&values[index]);
  }
  [[nodiscard]] bool is_none() const { return get<std::monostate>() != nullptr; }
  [[nodiscard]] Passed next() const { return {function, values, index + 1}; }
  /// Throws a value error that names the function and the parameter before `problem`.
  [[noreturn]] void refuse(std::string_view problem) const;
};

/// Which values a parameter of type `T` accepts, and how it takes one. `take` is only given those,
/// and may borrow from them. Specialise it for a type that is made of the ones in `PassedValue`.
template <class T>
struct ParameterTraits {
  static constexpr ValueKinds kAccepts = value_kind<T>();
  static const T& take(Passed passed) { return *passed.get<T>(); }
};

template <class T>
decltype(auto) take_parameter(Passed passed) {
  return ParameterTraits<T>::take(passed);
}

/// None, where the signature allows it, is the undefined tensor.
template <>
struct ParameterTraits<Tensor> {
  static constexpr ValueKinds kAccepts = value_kind<Tensor>();
  static const Tensor& take(Passed passed);
};

template <>
struct ParameterTraits<Operand> {
  static constexpr ValueKinds kAccepts = value_kind<Tensor>() | value_kind<Scalar>();
  static Operand take(Passed passed) {
    const auto* tensor = passed.get<Tensor>();
    return tensor != nullptr ? Operand(*tensor) : Operand(*passed.get<Scalar>());
  }
};

template <>
struct ParameterTraits<Axes> {
  static constexpr ValueKinds kAccepts = value_kind<Ints>() | value_kind<std::monostate>();
  static Axes take(Passed passed) { return passed.is_none() ? Axes() : Axes(*passed.get<Ints>()); }
};

template <class T>
struct ParameterTraits<std::optional<T>> {
  static constexpr ValueKinds kAccepts =
      ParameterTraits<T>::kAccepts | value_kind<std::monostate>();
  static std::optional<T> take(Passed passed) {
    if (passed.is_none()) return std::nullopt;
    return take_parameter<T>(passed);
  }
};

template <class First, class Second>
struct ParameterTraits<std::variant<First, Second>> {
  static constexpr ValueKinds kAccepts = value_kind<First>() | value_kind<Second>();
  static std::variant<First, Second> take(Passed passed) {
    if (const auto* first = passed.get<First>()) return *first;
    return *passed.get<Second>();
  }
};

/// It comes last, and stands for three parameters of the signature: `dtype`, `device` and
/// `requires_grad`. Graphs store the dtype alone.
template <>
struct ParameterTraits<TensorOptions> {
  static constexpr ValueKinds kAccepts = ParameterTraits<std::optional<DType>>::kAccepts;
  static TensorOptions take(Passed passed);
};

}  // namespace plait
