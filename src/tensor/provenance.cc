#include "tensor/provenance.h"

#include <algorithm>

#include "tensor/tensor_impl.h"

namespace plait {

void Provenance::merge(const Provenance& other) {
  if (!other.batches) return;
  is_part = other.is_part && (is_part || !batches);
  has_total = has_total || other.has_total;
  has_mean = has_mean || other.has_mean;
  is_spread = is_spread || other.is_spread;
  has_job_total = has_job_total || other.has_job_total;
  has_job_size = has_job_size || other.has_job_size;
  if (!count) count = other.count;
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
  bool has_samples = false;
  for (const Tensor& x : inputs) {
    if (!x.defined() || !x.impl().provenance.batches) continue;
    merged.merge(x.impl().provenance);
    has_samples = has_samples || (x.ndim() > 0 && !x.impl().provenance.is_reduced());
  }
  if (has_samples && merged.is_reduced() && !merged.is_spread) {
    merged.is_spread = true;
    merged.count = nullptr;
  }
  return merged;
}

}  // namespace plait
