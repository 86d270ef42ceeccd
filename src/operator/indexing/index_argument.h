#pragma once

#include "operator/shape/slice_argument.h"
#include "plait/ops/indexing.h"

/// An item of a subscript as an argument of a graph's node.
namespace plait::sym {

template <>
inline Argument Codec<Index>::write(const Index& value, TensorList& inputs) {
  if (const auto* position = std::get_if<Dim>(&value)) return write_argument(*position, inputs);
  if (const auto* range = std::get_if<Slice>(&value)) return write_argument(*range, inputs);
  if (const auto* tensor = std::get_if<Tensor>(&value)) return write_argument(*tensor, inputs);
  return std::holds_alternative<Ellipsis>(value) ? Argument{std::string("...")} : Argument();
}

template <>
inline Index Codec<Index>::read(const Argument& argument, const CallContext& context) {
  if (argument.is_none()) return newaxis;
  if (argument.is<std::string>() && argument.as<std::string>() == "...") return ellipsis;
  if (argument.is<Argument::List>()) return read_argument<Slice>(argument, context);
  if (argument.is<Argument::Input>()) return read_argument<Tensor>(argument, context);
  return read_argument<Dim>(argument, context);
}

template <>
inline bool holds_symbol(const Index& value) {
  return std::visit([](const auto& item) { return holds_symbol(item); }, value);
}

}  // namespace plait::sym
