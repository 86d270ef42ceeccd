#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "core/fail.h"
#include "operator/random/variates.h"
#include "plait/extension/parallel.h"

namespace plait::cpu {
namespace {

/// SplitMix64, which costs nothing to seed.
class ElementGenerator {
 public:
  using result_type = std::uint64_t;

  explicit ElementGenerator(double seed) : state_(std::bit_cast<result_type>(seed)) {}

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()() {
    result_type bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

 private:
  result_type state_;
};

/// Above this, the logarithms of factorials that decide a rejection lose their digits.
constexpr double kMostEvents = 1e12;

/// `distribution_at(i)` gives the distribution of element `i`.
template <class Function>
void draw_each(const KernelCall& call, const Function& distribution_at) {
  constexpr std::int64_t kCost = 200;
  parallel_for(call.outputs[0].numel(), grain_for(kCost),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   ElementGenerator generator(call.inputs[0].data<double>()[i]);
                   call.outputs[0].data<double>()[i] = distribution_at(i)(generator);
                 }
               });
}

/// Throws unless all of an input lies from `low` to `high`.
const double* parameter(const KernelCall& call, int input, std::string_view name, double low,
                        double high) {
  const double* values = call.inputs[input].data<double>();
  for (std::int64_t i = 0; i < call.inputs[input].numel(); ++i) {
    if (!(values[i] >= low && values[i] <= high)) {
      fail(ErrorKind::kValue, "the {} must lie in [{:g}, {:g}]; received {}", name, low, high,
           values[i]);
    }
  }
  return values;
}

}  // namespace

void gamma_kernel(const KernelCall& call) {
  const double* concentrations = parameter(call, 1, "concentration", 1e-300, 1e300);
  draw_each(call,
            [&](std::int64_t i) { return std::gamma_distribution<double>(concentrations[i]); });
}

void poisson_kernel(const KernelCall& call) {
  const double* rates = parameter(call, 1, "rate", 0, kMostEvents);
  draw_each(call, [&](std::int64_t i) {
    // The library needs a positive rate, and the least one gives only zeros.
    return std::poisson_distribution<std::int64_t>(
        std::max(rates[i], std::numeric_limits<double>::min()));
  });
}

void binomial_kernel(const KernelCall& call) {
  const double* counts = parameter(call, 1, "count", 0, kMostEvents);
  const double* probabilities = parameter(call, 2, "probability", 0, 1);
  draw_each(call, [&](std::int64_t i) {
    return std::binomial_distribution<std::int64_t>(std::llround(counts[i]), probabilities[i]);
  });
}

}  // namespace plait::cpu
