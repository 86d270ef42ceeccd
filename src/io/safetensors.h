#pragma once

#include <filesystem>
#include <string>

#include "io/safetensors_header.h"
#include "plait/function_ref.h"

namespace plait::io {

/// The body of `save`, for values that are not all tensors yet. `snapshot` is called once for each
/// name, in turn, and returns its values as `host_snapshot` does. Errors leave the path out.
void write_safetensors(const std::filesystem::path& path, const TensorTypes& types,
                       const Metadata& metadata, FunctionRef<Tensor(const std::string&)> snapshot);

/// The body of `load`. `check` sees the metadata before any tensor is read. Errors leave the path
/// out.
StateDict read_safetensors(const std::filesystem::path& path, Device device,
                           FunctionRef<void(const Metadata&)> check);

}  // namespace plait::io
