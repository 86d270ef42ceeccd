#include "autograd/gradient_use.h"

#include "tensor/storage.h"

namespace plait::autograd {

std::uint64_t GradientUse::weights_version() const {
  const std::shared_ptr<Storage> weights = weights_.lock();
  return weights ? weights->version.load() : 0;
}

void GradientUse::note(Event event) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const Stage stage = stage_;
  if (event == Event::kStepped) return stage_.store(Stage::kStepped, kRelaxed);
  if (event == Event::kRead) {
    if (stage == Stage::kStepped) stage_.store(Stage::kSteppedAndRead, kRelaxed);
    return;
  }
  stage_.store(Stage::kOpen, kRelaxed);
  if (event == Event::kDropped) {
    if (stage != Stage::kOpen) fate.store(Fate::kDropped, kRelaxed);
    return;
  }
  seen_version_.store(weights_version(), kRelaxed);
  // Zeroing a gradient in place shows only as a read.
  const bool is_kept = event == Event::kAdded && stage == Stage::kStepped;
  if (stage != Stage::kOpen) fate.store(is_kept ? Fate::kKept : Fate::kZeroed, kRelaxed);
}

}  // namespace plait::autograd
