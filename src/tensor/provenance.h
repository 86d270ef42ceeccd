#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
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
  /// What the program has read from its tensors. `process_mutex` guards both.
  mutable std::set<std::int64_t> lengths_read = {};
  mutable std::vector<double> totals_read = {};
};

using Batches = std::vector<std::shared_ptr<const Batch>>;

struct Provenance {
  /// The latest of each loader, or null for none.
  std::shared_ptr<const Batches> batches;
  /// It comes from some of this rank's samples, such as a single one, and not from all.
  bool is_part = false;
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

/// The program has read the value of `x`, which is a total over this rank's samples.
void note_total_read(const Tensor& x, double total);
/// The program has read its length or its whole shape, and so may know how many samples this rank
/// has, or how many tokens or pixels.
void note_length_read(const Tensor& x);
void note_shape_read(const Tensor& x);

/// How `count` relates to the numbers that the program has read from the batches behind `x`.
enum class Likeness : std::uint8_t { kNone, kMultipleOfLength, kLength, kTotal };
[[nodiscard]] Likeness likeness_to_local_counts(const Tensor& x, double count);

}  // namespace plait
