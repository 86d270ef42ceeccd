#include "optim/blend.h"

#include <algorithm>

#include "core/element.h"
#include "core/fail.h"
#include "engine/host.h"
#include "operator/update/update.h"
#include "optim/range.h"
#include "plait/autograd.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

namespace plait::optim {
namespace {

void check_alike(const TensorList& own, const TensorList& given) {
  if (own.size() != given.size()) {
    fail(ErrorKind::kValue, "AveragedModel: it has {} parameters and buffers, but the model has {}",
         own.size(), given.size());
  }
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i].shape() != given[i].shape()) {
      fail(ErrorKind::kValue, "AveragedModel: its tensor {} is {}, but the model's is {}", i,
           describe(own[i]), describe(given[i]));
    }
  }
}

}  // namespace

std::optional<double> checked_decay(std::optional<double> decay) {
  if (decay) check_range("AveragedModel: decay", *decay, Range::kUpToOne);
  return decay;
}

void update_averages(const TensorList& own, const TensorList& given, std::size_t averaged,
                     const Tensor& count, std::optional<double> decay) {
  check_alike(own, given);
  const NoGrad no_grad;
  // The count stays on its device, so one compiled step serves every update.
  const Tensor before = count.astype(float64).reshape({1});
  const Tensor weight =
      checked_decay(decay) ? where(before == 0, ones_like(before), 1 - *decay) : 1 / (before + 1);
  // No optimizer's rounding stream is negative, so the average's noise is not the weights'.
  const Tensor settings = concat({weight, -1 - before});
  const auto is_averaged = [&](std::size_t i) {
    return i < averaged && is_floating(own[i].dtype());
  };
  std::vector<TensorList> updates;
  // If a blend advances the count, a failure on a GPU skips both.
  Tensor uncounted = count;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!is_averaged(i)) continue;
    const Device device = own[i].device();
    const auto found =
        std::ranges::find(updates, device, [](const TensorList& each) { return each[0].device(); });
    add_blend(found != updates.end()
                  ? *found
                  : updates.emplace_back(TensorList{settings.to(device), Tensor()}),
              own[i], given[i], device == count.device() ? std::exchange(uncounted, {}) : Tensor());
  }
  const engine::Uninterruptible all_or_nothing;
  for (const TensorList& inputs : updates) blend_update(inputs);
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!is_averaged(i)) own[i].assign(given[i].to(own[i].device()));
  }
  if (uncounted.defined()) count += 1;
}

}  // namespace plait::optim
