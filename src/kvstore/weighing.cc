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

/// All ranks must send as many numbers, whatever terms they have. A loss with more means than fit
/// counts as a mean over the samples.
constexpr std::size_t kMostMeans = 100;

/// The ranks add up their counts in this form, and then each turns its own into factors.
struct Message {
  struct Means {
    std::array<double, kMostMeans> values;
    /// How many of those a rank has, and the square of that.
    double number;
    double squared;
  };
  /// The known ones, and the guessed ones.
  std::array<Means, 2> means;
  /// On the way out, 1 if the rank has samples. Afterwards, its weight.
  double of_rank;
  double of_sums;
};
constexpr std::int64_t kLength = sizeof(Message) / sizeof(double);
constexpr std::int64_t kMeansLength = sizeof(Message::Means) / sizeof(double);

void exchange_counts(Transport& transport, const Buffer& buffer, double share,
                     std::array<std::size_t, 2> numbers) {
  Message& message = *buffer.data<Message>();
  if (share == 0) message = {};
  message.of_rank = share > 0 ? 1 : 0;
  for (std::size_t kind = 0; kind < 2; ++kind) {
    message.means[kind].number = message.of_rank * static_cast<double>(numbers[kind]);
    message.means[kind].squared = message.means[kind].number * message.means[kind].number;
  }
  const Message own = message;
  transport.all_reduce({&buffer, 1});

  message.of_sums = share > 0 ? 1 / share : 0;
  for (std::size_t kind = 0; kind < 2; ++kind) {
    auto& [totals, number, squared] = message.means[kind];
    // With different numbers of means, there is no telling which belong together. A guess that
    // some rank has not made was wrong.
    const bool do_match =
        number * number == message.of_rank * squared && numbers[kind] <= kMostMeans;
    const double otherwise = kind == 1 && numbers[kind] <= kMostMeans ? message.of_sums : 1;
    for (std::size_t i = 0; i < kMostMeans; ++i) {
      const double count = own.means[kind].values[i];
      totals[i] = !do_match ? otherwise : count != 0 ? count / totals[i] / share : 0;
    }
  }
  message.of_rank = share;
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

  const Tensor exchanged = zeros({kLength}, {.dtype = float64});
  std::vector<std::int64_t> places;
  std::array<std::size_t, 2> numbers = {};
  for (const autograd::LossTerm* term : terms) {
    if (!term->count.defined()) {
      places.push_back(offsetof(Message, of_sums) / sizeof(double));
      continue;
    }
    const int kind = term->is_guessed ? 1 : 0;
    const auto number = static_cast<std::int64_t>(std::min(numbers[kind]++, kMostMeans - 1));
    places.push_back(kind * kMeansLength + number);
    select(exchanged, 0, places.back()).assign(term->count.to(Device()));
  }
  world_.push(
      "weighing", exchanged, [batches = weights.batches] { return "the loss" + batches; },
      [share, numbers](Transport& transport, const Buffer& buffer) {
        exchange_counts(transport, buffer, share, numbers);
      });
  weights.of_rank = select(exchanged, 0, offsetof(Message, of_rank) / sizeof(double));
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
