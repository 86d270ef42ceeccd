#pragma once

#include "plait/runtime.h"

namespace plait {

/// Returns the generator's state and counts draws. Draws are given out in program order, so
/// random numbers do not depend on when or where their kernels run.
RandomState next_draw(std::uint64_t count = 1);

/// Gives this thread a generator of its own for a scope. Draws, seeding and reading the random
/// state all go to it, and leave the process's generator alone.
class LocalGenerator {
 public:
  LocalGenerator();
  ~LocalGenerator();
  LocalGenerator(const LocalGenerator&) = delete;
  LocalGenerator& operator=(const LocalGenerator&) = delete;

 private:
  RandomState state_;
  RandomState* outer_;
};

}  // namespace plait
