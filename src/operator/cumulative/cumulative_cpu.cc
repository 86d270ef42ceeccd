#include <algorithm>
#include <array>
#include <functional>

#include "backend/cpu/threads.h"
#include "core/element.h"
#include "operator/cumulative/cumulative.h"

namespace plait::cpu {
namespace {

/// Calls `step(state, place, position)` for each element of each line in turn, where `place` is its
/// offset. Several lines advance together, so that no step waits for the last.
template <class State, class Step>
void for_each_step(LineExtents extents, bool backwards, State initial, const Step& step) {
  constexpr std::int64_t kBand = 256;
  constexpr std::int64_t kRows = 4;
  const std::int64_t length = extents.length;
  const std::int64_t inner = extents.inner;
  const auto position = [=](std::int64_t turn) { return backwards ? length - 1 - turn : turn; };
  const auto run_rows = [&]<std::int64_t kCount>(std::int64_t first) {
    std::array<State, kCount> states;
    states.fill(initial);
    for (std::int64_t turn = 0; turn < length; ++turn) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < kCount; ++i)
        step(states[i], (first + i) * length + position(turn), position(turn));
    }
  };
  // Threads take whole groups of neighbouring lines, or they would write to the same cache lines.
  const std::int64_t group = std::min<std::int64_t>(inner, 16);
  const std::int64_t groups = ceil_div(inner, group);
  const auto first_line = [=](std::int64_t item) {
    return item / groups * inner + item % groups * group;
  };
  parallel_for(extents.outer * groups, grain_for(4 * length * group), [&](auto begin, auto stop) {
    std::int64_t line = first_line(begin);
    const std::int64_t end = first_line(stop);
    if (inner == 1) {
      for (; line + kRows <= end; line += kRows) run_rows.template operator()<kRows>(line);
      for (; line < end; ++line) run_rows.template operator()<1>(line);
    }
    std::array<State, kBand> states;
    while (line < end) {
      const std::int64_t width = std::min({kBand, inner - line % inner, end - line});
      const std::int64_t start = line / inner * length * inner + line % inner;
      std::fill_n(states.begin(), width, initial);
      for (std::int64_t turn = 0; turn < length; ++turn) {
        for (std::int64_t i = 0; i < width; ++i)
          step(states[i], start + position(turn) * inner + i, position(turn));
      }
      line += width;
    }
  });
}

template <class T, class Total, class Combine>
void accumulate(const KernelCall& call, Total initial, Combine combine) {
  const T* input = call.inputs[0].data<T>();
  T* output = call.outputs[0].data<T>();
  for_each_step(cumulative_extents(call), false, initial,
                [=](Total& total, std::int64_t place, std::int64_t /*position*/) {
                  total = combine(total, static_cast<Total>(input[place]));
                  output[place] = static_cast<T>(total);
                });
}

template <class T, class Wins>
void find_running_extremes(const KernelCall& call, T weakest, Wins wins) {
  const T* input = call.inputs[0].data<T>();
  T* values = call.outputs[0].data<T>();
  auto* positions = call.outputs[1].data<std::int64_t>();
  using Best = std::pair<T, std::int64_t>;
  for_each_step(extents_along(call.outputs[0], call.attrs<RunningExtremeAttrs>().axis), false,
                Best(weakest, 0), [=](Best& best, std::int64_t place, std::int64_t position) {
                  const T x = input[place];
                  if (wins(x, best.first) || x != x) best = {x, position};
                  values[place] = best.first;
                  positions[place] = best.second;
                });
}

}  // namespace

void cumulative_kernel(const KernelCall& call) {
  visit_compute_dtype(call.inputs[0].dtype, [&]<class T>() {
    // Unsigned arithmetic wraps, where signed overflow is undefined.
    using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
    if (call.attrs<CumulativeAttrs>().multiplies) {
      accumulate<T>(call, Total{1}, std::multiplies<Total>());
    } else {
      accumulate<T>(call, Total{0}, std::plus<Total>());
    }
  });
}

void carry_back_kernel(const KernelCall& call) {
  const auto* terms = call.inputs[0].data<const double>();
  const auto* factors = call.inputs[1].data<const double>();
  auto* sums = call.outputs[0].data<double>();
  for_each_step(cumulative_extents(call), true, 0.0,
                [=](double& carried, std::int64_t place, std::int64_t /*position*/) {
                  sums[place] = terms[place] + carried;
                  carried = sums[place] * factors[place];
                });
}

void running_extreme_kernel(const KernelCall& call) {
  visit_compute_dtype(call.inputs[0].dtype, [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const T lowest = Limits::has_infinity ? -highest : Limits::lowest();
    call.attrs<RunningExtremeAttrs>().is_max
        ? find_running_extremes(call, lowest, std::greater_equal<T>())
        : find_running_extremes(call, highest, std::less_equal<T>());
  });
}

}  // namespace plait::cpu
