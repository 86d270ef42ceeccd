#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "plait/device.h"
#include "plait/state_dict.h"

/// Weight files, in the safetensors format. Every error names the path.
namespace plait {

/// Text that a weights file carries beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// Writes tensors of any layout and device. Equal input gives equal bytes, and tensors that share
/// memory are each written in full. Whatever goes wrong, `path` holds all of the old file or all of
/// the new one. The tensors are those of one moment: another thread that would change one waits.
void save(const StateDict& state_dict, const std::filesystem::path& path,
          const Metadata& metadata = {});

/// Reads every tensor onto `device`, each into memory of its own. The file need not be trusted: no
/// code in it runs, and its sizes are checked against its length before any tensor is allocated.
/// If it is a checkpoint, its checksum is verified.
StateDict load(const std::filesystem::path& path, Device device = {});

/// Reads the metadata and none of the tensors.
Metadata load_metadata(const std::filesystem::path& path);

}  // namespace plait
