#include "operator/convolution/size_arguments.h"

#include "core/fail.h"
#include "plait/extension/function.h"

namespace plait {

using nn::functional::ConvPadding;
using nn::functional::PaddingSizes;
using nn::functional::Size2;
using nn::functional::Sizes;

namespace {

bool is_same_padding(std::string_view mode) {
  if (mode != "same" && mode != "valid") {
    fail(ErrorKind::kValue, "padding must be 'same', 'valid' or numbers, got '{}'", mode);
  }
  return mode == "same";
}

}  // namespace

ConvPadding::ConvPadding(std::string_view mode)
    : is_same(naming_errors("conv2d", [&] { return is_same_padding(mode); })) {}

PaddingSizes::PaddingSizes(std::string_view mode) : is_same(is_same_padding(mode)) {}

Size2 ParameterTraits<Size2>::take(Passed passed) {
  const Ints& values = *passed.get<Ints>();
  if (values.size() != 1 && values.size() != 2) {
    passed.refuse(fmt::format("must be one integer or two, got {}", values));
  }
  return {values[0], values.back()};
}

ConvPadding ParameterTraits<ConvPadding>::take(Passed passed) {
  const auto* mode = passed.get<std::string_view>();
  return mode != nullptr ? ConvPadding(*mode) : take_parameter<Size2>(passed);
}

PaddingSizes ParameterTraits<PaddingSizes>::take(Passed passed) {
  const auto* mode = passed.get<std::string_view>();
  if (mode == nullptr) return Sizes(*passed.get<Ints>());
  return naming_errors(passed.function.name(), [&] { return PaddingSizes(*mode); });
}

namespace sym {

template <>
Argument Codec<Size2>::write(const Size2& value, TensorList& inputs) {
  return write_argument(Ints{value.height, value.width}, inputs);
}
template <>
Size2 Codec<Size2>::read(const Argument& argument, const CallContext& /*context*/) {
  if (argument.is<std::int64_t>()) return argument.as<std::int64_t>();
  const Argument::List& both = argument.items(2);
  return {both[0].as<std::int64_t>(), both[1].as<std::int64_t>()};
}

template <>
Argument Codec<Sizes>::write(const Sizes& value, TensorList& inputs) {
  return write_argument(value.values, inputs);
}
template <>
Sizes Codec<Sizes>::read(const Argument& argument, const CallContext& context) {
  return read_argument<Ints>(argument, context);
}

template <>
Argument Codec<ConvPadding>::write(const ConvPadding& value, TensorList& inputs) {
  return value.is_same ? Argument{std::string("same")} : write_argument(value.size, inputs);
}
template <>
ConvPadding Codec<ConvPadding>::read(const Argument& argument, const CallContext& context) {
  if (argument.is<std::string>()) return std::string_view(argument.as<std::string>());
  return read_argument<Size2>(argument, context);
}

template <>
Argument Codec<PaddingSizes>::write(const PaddingSizes& value, TensorList& inputs) {
  return value.is_same ? Argument{std::string("same")} : write_argument(value.sizes, inputs);
}
template <>
PaddingSizes Codec<PaddingSizes>::read(const Argument& argument, const CallContext& context) {
  if (argument.is<std::string>()) return std::string_view(argument.as<std::string>());
  return read_argument<Sizes>(argument, context);
}

}  // namespace sym
}  // namespace plait
