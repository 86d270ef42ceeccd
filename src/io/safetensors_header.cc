#include "io/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.h"
#include "tensor/tensor_impl.h"

namespace plait::io {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
/// Far more than the name, dtype, offsets and longest shape of one tensor come to.
constexpr int kMaxPartsPerEntry = 4 * kMaxAxes;

const Json& field(const Json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end()) fail(ErrorKind::kValue, "it has no \"{}\"", key);
  return *found;
}

Ints sizes_field(const Json& entry, const char* key) {
  const Json& list = field(entry, key);
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<std::int64_t>(value.get<std::uint64_t>());
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    fail(ErrorKind::kValue, "its \"{}\" must be a list of sizes, not {:.100}", key, list.dump());
  }
  Ints sizes;
  for (const Json& value : list) sizes.push_back(value.get<std::int64_t>());
  return sizes;
}

const StoredType& type_field(const Json& entry) {
  const Json& code = field(entry, "dtype");
  if (const StoredType* type = stored_type_named(code.is_string() ? code.get<std::string>() : ""))
    return *type;
  fail(ErrorKind::kValue, "Plait has no dtype for {:.100}", code.dump());
}

TensorEntry parse_entry(const std::string& name, const Json& entry) {
  const StoredType& type = type_field(entry);
  const DType dtype = type.dtype;
  const Ints sizes = sizes_field(entry, "shape");
  const Shape shape(sizes.begin(), sizes.end());
  check_shape(shape);
  const Ints offsets = sizes_field(entry, "data_offsets");
  const std::uint64_t bytes = shape.numel().value() * type.bytes;
  if (offsets.size() != 2 || std::cmp_not_equal(offsets[1] - offsets[0], bytes)) {
    fail(ErrorKind::kValue, "{} {} takes {} bytes, but its offsets are {}",
         type.widen != nullptr ? std::string(type.code) : std::string(to_string(dtype)), shape,
         bytes, offsets);
  }
  return {.name = name,
          .dtype = dtype,
          .shape = shape,
          .begin = static_cast<std::uint64_t>(offsets[0]),
          .end = static_cast<std::uint64_t>(offsets[1]),
          .stored = &type};
}

Metadata parse_metadata(const Json& object) {
  Metadata metadata;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_string()) {
      fail(ErrorKind::kValue, "the metadata '{}' must be a string, not {:.100}", key, value.dump());
    }
    metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

/// Takes each entry from the JSON parser as soon as it ends, and stops at the first thing that no
/// header holds. A document of any size or depth is therefore never built.
class HeaderReader {
 public:
  /// Returns whether the parser should keep `parsed`.
  bool on_event(int depth, Json::parse_event_t event, const Json& parsed) {
    using enum Json::parse_event_t;
    if (depth == 0) {
      if (event == object_start || event == object_end) return true;
      fail(ErrorKind::kValue, "the header is not a JSON object");
    }
    if (depth > 1) {
      if (event == object_start || (event == array_start && depth > 2)) {
        fail(ErrorKind::kValue, "the header's entry '{}' is nested too deeply", name_);
      }
      const bool is_bounded = name_ != kMetadataKey || depth > 2;
      if (is_bounded && ++parts_ > kMaxPartsPerEntry) {
        fail(ErrorKind::kValue, "the header's entry '{}' is too long", name_);
      }
      return true;
    }
    if (event == key) {
      start_entry(parsed.get<std::string>());
    } else if (event == object_end) {
      finish_entry(parsed);
      return false;
    } else if (event != object_start && !(name_ == kMetadataKey && parsed.is_null())) {
      fail(ErrorKind::kValue, "the header's entry '{}' is not a JSON object", name_);
    }
    return true;
  }

  SafetensorsHeader take_header() { return std::move(header_); }

 private:
  void start_entry(std::string name) {
    if (!names_.insert(name).second) fail(ErrorKind::kValue, "the header names '{}' twice", name);
    name_ = std::move(name);
    parts_ = 0;
  }

  void finish_entry(const Json& entry) {
    if (name_ == kMetadataKey) {
      header_.metadata = parse_metadata(entry);
      return;
    }
    header_.entries.push_back(naming_errors(fmt::format("tensor '{}'", name_),
                                            [&] { return parse_entry(name_, entry); }));
  }

  SafetensorsHeader header_;
  std::set<std::string> names_;
  std::string name_;
  int parts_ = 0;
};

/// Entries that overlapped could make a small file fill the memory.
void check_tiling(const std::vector<TensorEntry>& entries, std::uint64_t data_bytes) {
  std::uint64_t end = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.begin != end) {
      fail(ErrorKind::kValue, "tensor '{}' starts at offset {}, but the data before it ends at {}",
           entry.name, entry.begin, end);
    }
    end = entry.end;
  }
  if (end != data_bytes) {
    fail(ErrorKind::kValue, "the file is {}: its tensors take {} bytes, and {} follow the header",
         end > data_bytes ? "truncated" : "too long", end, data_bytes);
  }
}

}  // namespace

SafetensorsHeader lay_out(const TensorTypes& types, const Metadata& metadata) {
  SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::uint64_t end = 0;
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, type] : types) {
      if (itemsize(type.dtype) != width) continue;
      if (name == kMetadataKey) fail(ErrorKind::kValue, "the format reserves the name '{}'", name);
      const std::uint64_t begin = end;
      end += type.shape.numel().value() * width;
      header.entries.push_back(
          {name, type.dtype, type.shape, begin, end, &stored_type_of(type.dtype)});
    }
  }
  return header;
}

std::string format_header(const SafetensorsHeader& header) {
  Json document = Json::object();
  if (!header.metadata.empty()) document[std::string(kMetadataKey)] = header.metadata;
  for (const TensorEntry& entry : header.entries) {
    const Ints sizes = entry.shape.sizes();
    Json& object = document[entry.name];
    object["dtype"] = entry.stored->code;
    object["shape"] = std::vector<std::int64_t>(sizes.begin(), sizes.end());
    object["data_offsets"] = Json::array({entry.begin, entry.end});
  }
  std::string text;
  try {
    text = document.dump();
  } catch (const Json::type_error& error) {
    fail(ErrorKind::kValue, "names and metadata must be UTF-8: {}", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > kMaxHeaderBytes) {
    fail(ErrorKind::kValue, "the names and metadata take {} bytes, and the format allows {}",
         text.size(), kMaxHeaderBytes);
  }
  return text;
}

SafetensorsHeader parse_header(std::string_view text, std::uint64_t data_bytes) {
  HeaderReader reader;
  try {
    std::ignore = Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
      return reader.on_event(depth, event, parsed);
    });
  } catch (const Json::parse_error& error) {
    // The library's own message quotes the input, which may be huge and not text.
    fail(ErrorKind::kValue, "the header is not valid JSON, at its byte {}", error.byte);
  } catch (const Json::out_of_range&) {
    fail(ErrorKind::kValue, "the header holds a number that is too large");
  }
  SafetensorsHeader header = reader.take_header();
  std::ranges::sort(header.entries, {},
                    [](const TensorEntry& entry) { return std::pair(entry.begin, entry.end); });
  check_tiling(header.entries, data_bytes);
  return header;
}

}  // namespace plait::io
