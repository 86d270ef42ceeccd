#include "tensor/provenance.h"

#include <algorithm>
#include <cmath>

#include "core/process_mutex.h"
#include "tensor/tensor_impl.h"

namespace plait {

void Provenance::merge(const Provenance& other) {
  if (!other.batches) return;
  is_one_sample = other.is_one_sample && (is_one_sample || !batches);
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
  batches = all == *other.batches ? other.batches : std::make_shared<Batches>(std::move(all));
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

bool is_local_count(const Batch& batch, double count) {
  // It may have been through a reciprocal.
  constexpr double kRounding = 1e-12;
  const std::lock_guard lock(process_mutex());
  return std::ranges::any_of(batch.local_counts, [&](double known) {
    return std::abs(known - count) <= kRounding * std::abs(known);
  });
}

void note_local_count(const Tensor& x, double count) {
  constexpr std::size_t kMostKept = 256;
  const Batch* batch = x.impl().provenance.divided_batch();
  if (batch == nullptr || is_local_count(*batch, count)) return;
  const std::lock_guard lock(process_mutex());
  if (batch->local_counts.size() < kMostKept) batch->local_counts.push_back(count);
}

void note_shape_read(const Tensor& x) {
  const Batch* batch = x.defined() ? x.impl().provenance.divided_batch() : nullptr;
  if (batch == nullptr) return;
  note_local_count(x, static_cast<double>(batch->samples));
  std::int64_t leading = 1;
  for (const std::int64_t length : x.shape().sizes()) {
    leading *= length;
    if (batch->samples > 0 && leading % batch->samples == 0)
      note_local_count(x, static_cast<double>(leading));
  }
}

}  // namespace plait
