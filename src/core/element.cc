#include "core/element.h"

#include <cmath>
#include <cstring>

namespace plait {

void throw_no_kernel(DType dtype) { fail(ErrorKind::kType, "no kernel for {}", dtype); }

Scalar load_scalar(const void* address, DType dtype) {
  return visit_dtype(dtype, [&]<class T>() -> Scalar {
    T value;
    std::memcpy(&value, address, sizeof value);
    if constexpr (std::is_class_v<T>) {
      return value.widen();
    } else {
      return value;
    }
  });
}

Scalar round_to(DType dtype, Scalar value) {
  return visit_dtype(dtype, [&]<class T>() {
    const T stored = convert<T>(value);
    return load_scalar(&stored, dtype);
  });
}

void check_fits(DType dtype, Scalar value) {
  if (!is_integer(dtype)) return;
  const bool too_large =
      is_floating(value.default_dtype()) && !(std::abs(value.as<double>()) < 0x1p63);
  if (too_large || round_to(dtype, value).as<std::int64_t>() != value.as<std::int64_t>()) {
    fail(ErrorKind::kValue, "{} does not fit in {}", value, dtype);
  }
}

std::string to_string(Scalar scalar) {
  if (scalar.default_dtype() == bool_) return scalar.as<bool>() ? "True" : "False";
  if (scalar.default_dtype() == int64) return std::to_string(scalar.as<std::int64_t>());
  return fmt::format("{}", scalar.as<double>());
}

}  // namespace plait
