#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "plait/error.h"
#include "plait/tensor.h"

namespace plait {

/// Throws an `Error` whose message is `parts`, joined. They may be text, numbers, dtypes, devices,
/// dims and shapes. From a shape rule or a kernel, Plait puts the operator's name in front.
///
///     throw_error(ErrorKind::kValue, "the input needs 2 axes; received ", call.shape(0));
template <class... Parts>
[[noreturn]] void throw_error(ErrorKind kind, const Parts&... parts) {
  std::string message;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<Part, std::string_view>) {
      message += part;
    } else if constexpr (std::is_arithmetic_v<Part>) {
      message += to_string(Scalar(part));
    } else {
      message += to_string(part);
    }
  };
  (append(parts), ...);
  throw Error(kind, message);
}

}  // namespace plait
