#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/tensor.h"

/// Which batches a tensor was computed from. A backward pass takes its weight among the ranks, and
/// a loader its place to resume, from the batches behind the loss.
namespace plait {

/// This rank's part of one batch of a loader.
struct Batch {
  const void* loader = nullptr;
  /// Higher for a batch that its loader handed out later.
  std::uint64_t serial = 0;
  /// This rank's fraction of the samples, if they are divided among ranks.
  std::optional<double> share = {};
  std::int64_t samples = 0;
  /// Its place in the run, on which all ranks must agree.
  std::string name = {};
  std::function<void()> on_backward = {};
  /// Lengths and totals that the program has read from its tensors, which are this rank's own.
  /// `process_mutex` guards it.
  mutable std::vector<double> local_counts = {};
};

using Batches = std::vector<std::shared_ptr<const Batch>>;

struct Provenance {
  /// The latest of each loader, or null for none.
  std::shared_ptr<const Batches> batches;
  /// It comes from a single sample, not from the batch as a whole.
  bool is_one_sample = false;
  /// A sum over this rank's samples has gone into it, or else a mean over them.
  bool has_total = false;
  bool has_mean = false;

  void merge(const Provenance& other);
  /// A backward pass has started from it.
  void note_backward() const;
  /// One of the batches that is divided among ranks, or null.
  [[nodiscard]] const Batch* divided_batch() const;
};

/// What a result of these tensors has.
Provenance provenance_of(std::span<const Tensor> inputs);

/// The program has turned a length or total of `x` into a number of its own.
void note_local_count(const Tensor& x, double count);
/// The same for all that it could work out from the shape.
void note_shape_read(const Tensor& x);
[[nodiscard]] bool is_local_count(const Batch& batch, double count);

}  // namespace plait
