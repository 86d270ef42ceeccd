#pragma once

#include <cstdint>

#include "core/fail.h"
#include "plait/extension/element.h"

/// The dtypes in which kernels compute, and single elements as scalars.
namespace plait {

/// The dtype in which arithmetic on `dtype` is done: float32, float64 or int64.
constexpr DType compute_dtype(DType dtype) {
  if (!is_floating(dtype)) return int64;
  return dtype == float64 ? float64 : float32;
}

/// The compute dtype through which a value goes from one dtype to another.
constexpr DType conversion_dtype(DType from, DType to) {
  return compute_dtype(is_floating(from) ? from : to);
}

/// As `visit_dtype`, for the three results of `compute_dtype`.
template <class Body>
decltype(auto) visit_compute_dtype(DType dtype, Body&& body) {
  if (dtype == int64) return body.template operator()<std::int64_t>();
  return visit_float(dtype, body);
}

/// As `visit_dtype`, with the unsigned integer of the same width, for code that only moves values.
template <class Body>
void visit_word(DType dtype, Body&& body) {
  switch (itemsize(dtype)) {
    case 1:
      return body.template operator()<std::uint8_t>();
    case 2:
      return body.template operator()<std::uint16_t>();
    case 4:
      return body.template operator()<std::uint32_t>();
    default:
      return body.template operator()<std::uint64_t>();
  }
}

/// Reads one element of host memory.
Scalar load_scalar(const void* address, DType dtype);
/// `value` as it would read after being stored in `dtype`.
Scalar round_to(DType dtype, Scalar value);
/// Throws if `dtype` is an integer type that cannot hold `value`, a fraction aside.
void check_fits(DType dtype, Scalar value);

}  // namespace plait
