#pragma once

// All that it takes to write an operator outside Plait's tree. See "Adding an operator" in the
// manual. The functions that a gradient is written with come from <plait/plait.h>.
// IWYU pragma: begin_exports
#include "plait/extension/cuda_source.h"
#include "plait/extension/element.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/extension/operator.h"
#include "plait/extension/parallel.h"
#include "plait/extension/throw_error.h"
#include "plait/extension/version_note.h"
// IWYU pragma: end_exports

namespace plait {

/// Marks whatever includes this header as an extension for this release.
[[gnu::used, gnu::section(".note.plait"), gnu::aligned(4)]] constexpr VersionNote kVersionNote;

}  // namespace plait
