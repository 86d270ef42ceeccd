#include "plait/extension/argument.h"

#include "core/fail.h"
#include "core/listing.h"
#include "tensor/symbolic/dim_values.h"

namespace plait::sym {
namespace {

struct Printer {
  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool flag) const { return flag ? "True" : "False"; }
  std::string operator()(std::int64_t integer) const { return std::to_string(integer); }
  std::string operator()(double real) const { return fmt::format("{:#}", real); }
  std::string operator()(const std::string& text) const { return fmt::format("'{}'", text); }
  std::string operator()(Dim dim) const { return plait::to_string(dim); }
  std::string operator()(Argument::Input input) const { return fmt::format("%{}", input.index); }
  std::string operator()(const Argument::List& items) const {
    return fmt::format("({})", listing(items, to_string));
  }
};

const Tensor& input_of(const Argument& argument, const CallContext& context) {
  const std::size_t index = argument.as<Argument::Input>().index;
  if (index >= context.inputs.size()) {
    fail(ErrorKind::kValue, "it uses input {}, but has only {}", index, context.inputs.size());
  }
  return context.inputs[index];
}

}  // namespace

const Argument::List& Argument::items(std::size_t count) const {
  if (as<List>().size() != count) throw_wrong_type();
  return as<List>();
}

void Argument::throw_wrong_type() const {
  constexpr int kLongestShown = 80;
  fail(ErrorKind::kType, "the argument {:.{}} is not of the type that is needed", to_string(*this),
       kLongestShown);
}

std::string to_string(const Argument& argument) { return std::visit(Printer(), argument.value); }

Shape DimValues::of(Shape shape) const {
  for (Dim& dim : shape) dim = of(dim);
  return shape;
}

std::string DimValues::text() const {
  return listing(
      values_, [](const auto& entry) { return fmt::format("{} = {}", entry.first, entry.second); });
}

#define PLAIT_PLAIN_CODEC(Type, Held)                                                \
  template <>                                                                        \
  Argument Codec<Type>::write(const Type& value, TensorList& /*inputs*/) {           \
    return {Held(value)};                                                            \
  }                                                                                  \
  template <>                                                                        \
  Type Codec<Type>::read(const Argument& argument, const CallContext& /*context*/) { \
    return argument.as<Held>();                                                      \
  }
PLAIT_PLAIN_CODEC(bool, bool)
PLAIT_PLAIN_CODEC(std::int64_t, std::int64_t)
PLAIT_PLAIN_CODEC(std::string_view, std::string)
#undef PLAIT_PLAIN_CODEC

template <>
Argument Codec<double>::write(const double& value, TensorList& /*inputs*/) {
  return {value};
}
template <>
double Codec<double>::read(const Argument& argument, const CallContext& /*context*/) {
  if (argument.is<std::int64_t>()) return static_cast<double>(argument.as<std::int64_t>());
  return argument.as<double>();
}

template <>
Argument Codec<Scalar>::write(const Scalar& value, TensorList& /*inputs*/) {
  if (value.default_dtype() == bool_) return {value.as<bool>()};
  if (value.default_dtype() == int64) return {value.as<std::int64_t>()};
  return {value.as<double>()};
}
template <>
Scalar Codec<Scalar>::read(const Argument& argument, const CallContext& /*context*/) {
  if (argument.is<bool>()) return argument.as<bool>();
  if (argument.is<std::int64_t>()) return argument.as<std::int64_t>();
  return argument.as<double>();
}

template <>
Argument Codec<DType>::write(const DType& value, TensorList& /*inputs*/) {
  return {plait::to_string(value)};
}
template <>
DType Codec<DType>::read(const Argument& argument, const CallContext& /*context*/) {
  return parse_dtype(argument.as<std::string>());
}

template <>
Argument Codec<Dim>::write(const Dim& value, TensorList& /*inputs*/) {
  return value.is_symbolic() ? Argument{value} : Argument{value.value()};
}
template <>
Dim Codec<Dim>::read(const Argument& argument, const CallContext& context) {
  return argument.is<Dim>() ? context.dims.of(argument.as<Dim>()) : argument.as<std::int64_t>();
}

template <>
Argument Codec<Shape>::write(const Shape& value, TensorList& inputs) {
  return SequenceCodec<Shape>::write(value, inputs);
}
template <>
Shape Codec<Shape>::read(const Argument& argument, const CallContext& context) {
  return SequenceCodec<Shape>::read(argument, context);
}

template <>
Argument Codec<Ints>::write(const Ints& value, TensorList& inputs) {
  return SequenceCodec<Ints>::write(value, inputs);
}
template <>
Ints Codec<Ints>::read(const Argument& argument, const CallContext& context) {
  return SequenceCodec<Ints>::read(argument, context);
}

template <>
Argument Codec<Axes>::write(const Axes& value, TensorList& inputs) {
  return write_argument(value.listed(), inputs);
}
template <>
Axes Codec<Axes>::read(const Argument& argument, const CallContext& context) {
  return argument.is_none() ? Axes() : Axes(read_argument<Ints>(argument, context));
}

template <>
Argument Codec<Tensor>::write(const Tensor& value, TensorList& inputs) {
  if (!value.defined()) return {};
  inputs.push_back(value);
  return {Argument::Input{inputs.size() - 1}};
}
template <>
Tensor Codec<Tensor>::read(const Argument& argument, const CallContext& context) {
  return argument.is_none() ? Tensor() : input_of(argument, context);
}

template <>
Argument Codec<Operand>::write(const Operand& value, TensorList& inputs) {
  return value.is_tensor() ? write_argument(value.tensor(), inputs)
                           : write_argument(value.scalar(), inputs);
}
template <>
Operand Codec<Operand>::read(const Argument& argument, const CallContext& context) {
  if (argument.is<Argument::Input>()) return input_of(argument, context);
  return read_argument<Scalar>(argument, context);
}

template <>
Argument Codec<TensorOptions>::write(const TensorOptions& value, TensorList& inputs) {
  return write_argument(value.dtype, inputs);
}
template <>
TensorOptions Codec<TensorOptions>::read(const Argument& argument, const CallContext& context) {
  return {.dtype = read_argument<std::optional<DType>>(argument, context),
          .device = context.device};
}

}  // namespace plait::sym
