#include "kvstore/weighing.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "kvstore/world.h"
#include "plait/ops/creation.h"
#include "plait/ops/manipulation.h"
#include "tensor/open_loops.h"
#include "tensor/rank_draws.h"
#include "tensor/tracer.h"

namespace plait::kvstore {
namespace {

/// All ranks must send as many numbers, whatever terms they have. Any more means than fit count as
/// means over the samples.
constexpr std::int64_t kMostMeans = 125;

/// What the ranks add up.
struct Counts {
  std::array<double, kMostMeans> of_means;
  /// Over the ranks that have samples: 1, and the number of means and its square.
  double ranks;
  double means;
  double squares;
};

/// What that is then turned into, in the same memory.
struct Factors {
  std::array<double, kMostMeans> of_means;
  double of_rank;
  double of_sums;
  double of_other_means;
};
constexpr std::int64_t kLength = sizeof(Counts) / sizeof(double);

void exchange_counts(Transport& transport, const Buffer& buffer, double share, double means) {
  Counts own = *buffer.data<Counts>();
  if (share == 0) own = {};
  own.ranks = share > 0 ? 1 : 0;
  own.means = own.ranks * means;
  own.squares = own.means * means;
  *buffer.data<Counts>() = own;
  transport.all_reduce({&buffer, 1});
  const Counts all = *buffer.data<Counts>();

  // With different numbers of means, there is no telling which belong together.
  const bool do_match = all.means * all.means == all.ranks * all.squares && means <= kMostMeans;
  Factors factors = {{}, share, share > 0 ? 1 / share : 0, 1};
  for (std::size_t i = 0; i < kMostMeans; ++i) {
    const double part = own.of_means[i] != 0 ? own.of_means[i] / all.of_means[i] / share : 0;
    factors.of_means[i] = do_match ? part : 1;
  }
  *buffer.data<Factors>() = factors;
}

}  // namespace

autograd::PassWeights Weighing::weigh(const Provenance& loss,
                                      const std::vector<const autograd::LossTerm*>& terms) {
  const bool is_known = loss.divided_batch() != nullptr;
  const std::shared_ptr<const Batches> batches =
      is_known ? loss.batches : innermost_divided_batch();
  autograd::PassWeights weights;
  double shares = 0;
  int divided = 0;
  for (const std::shared_ptr<const Batch>& batch : batches ? *batches : Batches()) {
    if (!batch->share) continue;
    shares += *batch->share;
    weights.batches += fmt::format("{} {}", divided++ == 0 ? " for" : " and", batch->name);
  }
  const double share = divided > 0 ? shares / divided : 1.0 / world_.job().size;
  if (static_tracer() == nullptr) {
    last_share_ = share;
    if (divided == 0) set_trains_outside_loops(true);
  }
  if (given_by_ != std::thread::id()) {
    weights.of_rank = given_weight_.copy();
    return weights;
  }

  TensorList counts;
  std::vector<std::int64_t> places;
  std::int64_t means = 0;
  for (const autograd::LossTerm* term : terms) {
    if (!term->count.defined()) {
      places.push_back(offsetof(Factors, of_sums) / sizeof(double));
    } else if (means++ >= kMostMeans) {
      places.push_back(offsetof(Factors, of_other_means) / sizeof(double));
    } else {
      places.push_back(std::ssize(counts));
      counts.push_back(term->count.to(Device()).astype(float64).reshape({1}));
    }
  }
  counts.push_back(zeros({kLength - std::ssize(counts)}, {.dtype = float64}));
  const Tensor exchanged = concat(counts);
  world_.push(
      "all_reduce", exchanged,
      [batches = weights.batches] { return "the losses' counts" + batches; },
      [share, means](Transport& transport, const Buffer& buffer) {
        exchange_counts(transport, buffer, share, static_cast<double>(means));
      });
  weights.of_rank = select(exchanged, 0, offsetof(Factors, of_rank) / sizeof(double));
  for (const std::int64_t place : places) weights.of_terms.push_back(select(exchanged, 0, place));
  return weights;
}

void Weighing::set_weight(const Tensor& weight) {
  if (static_tracer() != nullptr) return;
  if (!given_weight_.defined()) {
    const TracerScope really(nullptr);
    given_weight_ = zeros({}, {.dtype = float64});
  }
  given_weight_.assign(weight);
  given_by_ = std::this_thread::get_id();
}

void Weighing::unset_weight() {
  std::thread::id own = std::this_thread::get_id();
  given_by_.compare_exchange_strong(own, {});
}

}  // namespace plait::kvstore
