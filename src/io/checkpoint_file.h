#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "plait/io.h"
#include "plait/state_dict.h"

/// A checkpoint is a safetensors file. docs/checkpoints.md gives its keys. Errors leave the path
/// out.
namespace plait::io {

struct CheckpointContents {
  /// Those with no tensors too.
  std::set<std::string> objects;
  /// By rank, and then by "OBJECT/KEY". After the first, each has only what differs from the first.
  std::vector<StateDict> ranks;
};

/// Of the name, the type and the elements. `values` comes from `host_snapshot`.
std::uint32_t checksum_of(const std::string& name, const Tensor& values);

/// Throws if these are the contents of a checkpoint file, and fail its checksum.
void verify_if_checkpoint(const Metadata& metadata, const StateDict& tensors);

void write_checkpoint(const std::filesystem::path& path, const CheckpointContents& contents);
/// Also gives the checksum of the whole, which has held.
CheckpointContents read_checkpoint(const std::filesystem::path& path, std::uint32_t& checksum);

}  // namespace plait::io
