#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plait/dtype.h"

namespace plait::io {

/// A type that elements have in a weight file.
struct StoredType {
  /// Its name in safetensors.
  std::string_view code;
  std::int64_t bytes;
  /// What it loads as, which holds each of its values exactly.
  DType dtype;
  /// For a type that Plait lacks: converts `count` elements in place, in memory that has room for
  /// the results. It throws for a value that does not fit.
  void (*widen)(std::byte* elements, std::int64_t count) = nullptr;
};

/// Null for an unknown code.
const StoredType* stored_type_named(std::string_view code);
const StoredType& stored_type_of(DType dtype);

}  // namespace plait::io
