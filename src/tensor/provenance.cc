#include "tensor/provenance.h"

#include <algorithm>
#include <cmath>

#include "core/process_mutex.h"
#include "tensor/tensor_impl.h"

namespace plait {

void Provenance::merge(const Provenance& other) {
  if (!other.batches) return;
  is_part = other.is_part && (is_part || !batches);
  has_total = has_total || other.has_total;
  has_mean = has_mean || other.has_mean;
  if (!batches) batches = other.batches;
  if (batches == other.batches) return;
  Batches all = *batches;
  for (const std::shared_ptr<const Batch>& batch : *other.batches) {
    const auto known = std::ranges::find(all, batch->loader, &Batch::loader);
    if (known == all.end()) {
      all.push_back(batch);
    } else if ((*known)->serial < batch->serial) {
      *known = batch;
    }
  }
  if (all == *batches) return;
  if (all == *other.batches) {
    batches = other.batches;
  } else {
    batches = std::make_shared<const Batches>(std::move(all));
  }
}

void Provenance::note_backward() const {
  if (!batches) return;
  for (const std::shared_ptr<const Batch>& batch : *batches) batch->on_backward();
}

const Batch* Provenance::divided_batch() const {
  if (!batches) return nullptr;
  const auto found =
      std::ranges::find_if(*batches, [](const auto& batch) { return batch->share.has_value(); });
  return found != batches->end() ? found->get() : nullptr;
}

Provenance provenance_of(std::span<const Tensor> inputs) {
  Provenance merged;
  for (const Tensor& x : inputs) {
    if (x.defined()) merged.merge(x.impl().provenance);
  }
  return merged;
}

void note_total_read(const Tensor& x, double total) {
  constexpr std::size_t kMostKept = 256;
  const Batch* batch = x.impl().provenance.divided_batch();
  if (batch == nullptr) return;
  const std::lock_guard lock(process_mutex());
  if (batch->totals_read.size() < kMostKept) batch->totals_read.push_back(total);
}

void note_length_read(const Tensor& x) {
  if (!x.defined() || x.impl().provenance.divided_batch() == nullptr) return;
  const std::lock_guard lock(process_mutex());
  for (const auto& batch : *x.impl().provenance.batches) {
    batch->lengths_read.insert(batch->samples);
    // Half a mean is common too, but less so than a division by the whole batch's size.
    if (batch->share != 0.5) batch->lengths_read.insert(2 * batch->samples);
  }
}

void note_shape_read(const Tensor& x) {
  const Batch* batch = x.defined() ? x.impl().provenance.divided_batch() : nullptr;
  if (batch == nullptr || batch->samples == 0) return;
  note_length_read(x);
  const std::lock_guard lock(process_mutex());
  std::int64_t leading = 1;
  for (const std::int64_t length : x.shape().sizes()) {
    // One position of a sequence has no next token to predict.
    if (leading == batch->samples && length > 1) batch->lengths_read.insert(leading * (length - 1));
    leading *= length;
    if (leading % batch->samples == 0) batch->lengths_read.insert(leading);
  }
}

Likeness likeness_to_local_counts(const Tensor& x, double count) {
  // It may have been through a reciprocal, or had an epsilon added.
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-4; };
  Likeness best = Likeness::kNone;
  if (!x.impl().provenance.batches) return best;
  const std::lock_guard lock(process_mutex());
  for (const auto& batch : *x.impl().provenance.batches) {
    if (std::ranges::any_of(batch->totals_read, std::bind_front(is_near, count)))
      return Likeness::kTotal;
    for (const std::int64_t length : batch->lengths_read) {
      if (is_near(count, static_cast<double>(length)))
        best = std::max(best,
                        length == batch->samples ? Likeness::kLength : Likeness::kMultipleOfLength);
    }
  }
  return best;
}

}  // namespace plait
