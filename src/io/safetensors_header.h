#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/stored_type.h"
#include "plait/io.h"

/// The JSON at the start of a safetensors file, which says what the bytes after it hold.
namespace plait::io {

/// The format's limit, which other readers enforce too.
inline constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

struct TensorType {
  DType dtype;
  Shape shape;
};
using TensorTypes = std::map<std::string, TensorType>;

struct TensorEntry {
  std::string name;
  DType dtype;
  Shape shape;
  /// Its bytes, counted from the end of the header.
  std::uint64_t begin;
  std::uint64_t end;
  /// The type in the file, which `dtype` may widen.
  const StoredType* stored;
};

struct SafetensorsHeader {
  std::vector<TensorEntry> entries;  ///< In the order of their bytes, with no gap or overlap.
  Metadata metadata;
};

/// Gives each tensor its place, on a multiple of its element size.
SafetensorsHeader lay_out(const TensorTypes& types, const Metadata& metadata);

/// The header as text, padded to a multiple of 8 bytes.
std::string format_header(const SafetensorsHeader& header);

/// Throws unless `text` describes tensors that take exactly `data_bytes`.
SafetensorsHeader parse_header(std::string_view text, std::uint64_t data_bytes);

}  // namespace plait::io
