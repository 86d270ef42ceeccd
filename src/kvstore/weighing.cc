#include "kvstore/weighing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "kvstore/world.h"
#include "plait/ops/creation.h"
#include "plait/ops/manipulation.h"
#include "tensor/open_loops.h"
#include "tensor/rank_draws.h"
#include "tensor/tracer.h"

namespace plait::kvstore {
namespace {

using autograd::LossTerm;

/// All ranks must send as many numbers, whatever terms they have. A loss with more means than fit
/// counts as a mean over the samples.
constexpr std::size_t kMostMeans = 100;
constexpr std::size_t kMostDivisions = 32;

/// One number from each rank that has samples.
struct Tally {
  double sum;
  double squares;

  static Tally of(double own) { return {own, own * own}; }
  [[nodiscard]] bool is_alike_on(double ranks) const {
    return std::abs(ranks * squares - sum * sum) <= 1e-12 * sum * sum;
  }
};

/// The ranks add up their counts in this form. Each then turns its own into factors, in place.
struct Message {
  std::array<double, kMostMeans> means;
  std::array<double, kMostDivisions> divisors;
  /// On the way out, 1. Afterwards, the rank's weight.
  double of_rank;
  double of_sums;
  /// Each is over the ranks that have samples in that term.
  struct Evidence {
    double ranks;
    double squared_divisors;
    Tally samples;
    /// The ranks that take it for a count, and for one if the shares are even.
    double counts;
    double likely_counts;
  };
  std::array<Evidence, kMostDivisions> evidence;
  Tally mean_terms;
  Tally division_terms;
};

constexpr std::int64_t place_of(std::size_t offset) {
  return static_cast<std::int64_t>(offset / sizeof(double));
}

/// What a rank knows of its loss without reading a tensor.
struct Terms {
  double share;
  std::size_t means = 0;
  std::vector<std::pair<LossTerm::Divisor, std::int64_t>> divisors = {};
};

void complete(Message& message, const Terms& terms) {
  message.of_rank = 1;
  message.mean_terms = Tally::of(static_cast<double>(terms.means));
  message.division_terms = Tally::of(static_cast<double>(terms.divisors.size()));
  for (std::size_t i = 0; i < std::min(terms.divisors.size(), kMostDivisions); ++i) {
    const auto [guess, samples] = terms.divisors[i];
    if (samples == 0) {
      message.divisors[i] = 0;
      continue;
    }
    message.evidence[i] = {.ranks = 1,
                           .squared_divisors = message.divisors[i] * message.divisors[i],
                           .samples = Tally::of(static_cast<double>(samples)),
                           .counts = guess == LossTerm::Divisor::kCount ? 1.0 : 0.0,
                           .likely_counts = guess != LossTerm::Divisor::kConstant ? 1.0 : 0.0};
  }
}

void exchange_counts(Transport& transport, const Buffer& buffer, const Terms& terms) {
  Message& message = *buffer.data<Message>();
  const double share = terms.share;
  share > 0 ? complete(message, terms) : static_cast<void>(message = {});
  const Message own = message;
  transport.all_reduce({&buffer, 1});

  const double ranks = message.of_rank;
  const auto part = [](double count, double total) { return count != 0 ? count / total : 0; };
  // With different numbers of terms, there is no telling which belong together.
  const bool means_match = message.mean_terms.is_alike_on(ranks) && terms.means <= kMostMeans;
  for (std::size_t i = 0; i < kMostMeans; ++i)
    message.means[i] = means_match ? part(part(own.means[i], message.means[i]), share) : 1;
  const bool divisions_match =
      message.division_terms.is_alike_on(ranks) && terms.divisors.size() <= kMostDivisions;
  for (std::size_t i = 0; i < kMostDivisions; ++i) {
    const auto [voters, squares, samples, counts, likely_counts] = message.evidence[i];
    const bool is_count = !Tally{message.divisors[i], squares}.is_alike_on(voters) ||
                          counts == voters ||
                          (likely_counts == voters && samples.is_alike_on(voters));
    const double matched = is_count ? part(own.divisors[i], message.divisors[i]) : 1;
    message.divisors[i] = divisions_match                      ? matched
                          : own.evidence[i].likely_counts != 0 ? share
                                                               : 1;
  }
  message.of_rank = share;
  message.of_sums = share > 0 ? 1 / share : 0;
}

}  // namespace

autograd::PassWeights Weighing::weigh(const Provenance& loss,
                                      const std::vector<const autograd::LossTerm*>& terms,
                                      Pass pass) {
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

  const bool compares = pass == Pass::kAlone || (is_known && !loss.is_part);
  if (!compares && pass == Pass::kAccumulates) {
    weights.of_rank = full({}, share, {.dtype = float64});
    return weights;
  }
  const Tensor exchanged = zeros({place_of(sizeof(Message))}, {.dtype = float64});
  std::vector<std::int64_t> places;
  Terms own = {.share = share};
  for (const LossTerm* term : compares ? terms : std::vector<const LossTerm*>()) {
    std::size_t offset = offsetof(Message, of_sums);
    if (term->kind == LossTerm::Kind::kMean) {
      offset = offsetof(Message, means) + std::min(own.means++, kMostMeans - 1) * sizeof(double);
    } else if (term->kind == LossTerm::Kind::kDivision) {
      offset = offsetof(Message, divisors) +
               std::min(own.divisors.size(), kMostDivisions - 1) * sizeof(double);
      own.divisors.emplace_back(term->divisor, term->samples);
    }
    places.push_back(place_of(offset));
    if (term->count.defined()) select(exchanged, 0, places.back()).assign(term->count.to(Device()));
  }
  world_.push(
      "weighing", exchanged, [batches = weights.batches] { return "the loss" + batches; },
      [own](Transport& transport, const Buffer& buffer) {
        exchange_counts(transport, buffer, own);
      });
  weights.of_rank = select(exchanged, 0, place_of(offsetof(Message, of_rank)));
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
