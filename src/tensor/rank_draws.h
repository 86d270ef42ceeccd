#pragma once

#include <cstdint>
#include <span>

#include "plait/runtime.h"
#include "plait/tensor.h"

/// Ranks that share a seed draw alike while they build the model and the data, and differently
/// while they train. Each then takes its draws from a stream of its own, at the same positions, so
/// the generators stay in step.
namespace plait {

/// The stream for a draw of these tensors: this rank's number, or 0 for the one that all share.
int stream_of_draw(std::span<const Tensor> outputs);

/// What a stream adds to a draw's offset.
constexpr std::int64_t offset_of_stream(int stream) { return std::int64_t{stream} << 48; }

inline RandomState in_stream(RandomState draw, int stream) {
  return {.seed = draw.seed, .offset = draw.offset + offset_of_stream(stream)};
}

/// Training goes on while a loop over divided batches is open. It also goes on while this is set,
/// as for batches that were kept. Seeding clears it.
void set_trains_outside_loops(bool is_on);
bool trains_outside_loops();

/// Noise of this shape is probably for a weight or its gradient, so it is alike on all ranks.
void add_parameter_shape(const Ints& sizes);

/// A run from a checkpoint of format 1 has only the shared stream, until it is seeded again.
void set_has_one_stream(bool is_on);
bool has_one_stream();

/// Decides for this thread's draws in a scope, whether or not training goes on. Of nested ones, any
/// that says `kShared` wins.
class DrawScope {
 public:
  enum class Kind : std::uint8_t { kUndecided, kOwn, kShared };

  explicit DrawScope(Kind kind);
  ~DrawScope();
  DrawScope(const DrawScope&) = delete;
  DrawScope& operator=(const DrawScope&) = delete;

 private:
  Kind outer_;
};

}  // namespace plait
