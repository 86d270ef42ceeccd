#pragma once

#include "plait/extension/argument.h"
#include "plait/extension/parameter.h"
#include "plait/nn/functional/sizes.h"

/// The settings of sliding windows, as arguments from Python and in graphs.
namespace plait {

template <>
struct ParameterTraits<nn::functional::Size2> {
  static constexpr ValueKinds kAccepts = value_kind<Ints>();
  static nn::functional::Size2 take(Passed passed);
};

template <>
struct ParameterTraits<nn::functional::Sizes> : ParameterTraits<Ints> {};

template <>
struct ParameterTraits<nn::functional::ConvPadding> {
  static constexpr ValueKinds kAccepts = value_kind<std::string_view>() | value_kind<Ints>();
  static nn::functional::ConvPadding take(Passed passed);
};

template <>
struct ParameterTraits<nn::functional::PaddingSizes> {
  static constexpr ValueKinds kAccepts = value_kind<std::string_view>() | value_kind<Ints>();
  static nn::functional::PaddingSizes take(Passed passed);
};

namespace sym {

PLAIT_DECLARE_CODEC(nn::functional::Size2);
PLAIT_DECLARE_CODEC(nn::functional::Sizes);
PLAIT_DECLARE_CODEC(nn::functional::ConvPadding);
PLAIT_DECLARE_CODEC(nn::functional::PaddingSizes);

}  // namespace sym
}  // namespace plait
