#pragma once

#include <cstdint>

namespace plait {

/// What an operation does to an operand, in rising order of strength.
enum class Access : std::uint8_t {
  kRead,
  kOverwrite,  ///< Writes all of it and reads none, which clears an earlier failure.
  kUpdate,     ///< Writes part of it, or reads and writes.
};

}  // namespace plait
