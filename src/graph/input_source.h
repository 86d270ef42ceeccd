#pragma once

#include <memory>

#include "tensor/storage.h"

namespace plait::graph {

/// Where an input slot's memory comes from in each call.
struct InputSource {
  enum class Kind : std::uint8_t {
    kCaptured,  ///< A storage that the function reached by itself.
    kArgument,  ///< The elements of an argument, and of any that overlap it.
    kNumber,
    kGradient,  ///< The `grad` of one of the trace's gradient slots.
    kCotangent,
  };

  Kind kind;
  int index = 0;
  std::shared_ptr<Storage> captured = nullptr;
  /// How far the slot starts before the tensor's first element, in bytes.
  std::int64_t lead = 0;
};

}  // namespace plait::graph
