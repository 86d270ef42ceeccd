#pragma once

#include <array>
#include <cstdint>

#include "plait/version.h"

namespace plait {

/// An ELF note with the release that a library was compiled against. `load_library` reads it before
/// it runs any of the library's code, so its layout must never change.
struct VersionNote {
  std::uint32_t owner_bytes = 16;
  std::uint32_t version_bytes = 32;
  std::uint32_t type = 1;
  std::array<char, 16> owner = {"Plait extension"};
  std::array<char, 32> version = {PLAIT_VERSION};
};

}  // namespace plait
