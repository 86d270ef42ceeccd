// The forward pass keeps a running maximum and sum for each query.

#include <array>
#include <cmath>

#include "backend/cpu/threads.h"
#include "operator/attention/blocks_cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/attention/attention_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "operator/attention/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using In = AttentionInput;

template <class T>
class Forward {
 public:
  Forward(const KernelCall& call, const Blocking& blocking, cpu::Carver& memory)
      : call_(call),
        blocking_(blocking),
        scores_(call, blocking, memory),
        value_memory_(scores_.take_factor(memory, blocking.keys, blocking.value_width)),
        mixed_{memory.take<T>(blocking.height * blocking.value_width), blocking.height,
               blocking.value_width} {}

  void run(std::int64_t family, IndexRange blocks) {
    scores_.begin_family(family);
    values_ = {blocking_.of_family(call_.inputs[In::kValue], family), blocking_.dtype,
               value_memory_};
    for (std::int64_t index = blocks.begin; index < blocks.end; ++index)
      attend(blocking_.block(family, index));
  }

 private:
  HWY_NOINLINE void attend(const QueryBlock& block) {
    peaks_.fill(kMinusInfinity<T>);
    sums_.fill(0);
    const ScoreFactor<T> weights(scores_.row(0), blocking_.dtype);
    scores_.for_each_key_block(block, [&](IndexRange keys, bool is_later) {
      raise_peaks(block.count, is_later);
      scores_.has_dropout() ? exponentiate<true>(block.count, weights)
                            : exponentiate<false>(block.count, weights);
      values_.multiply(weights.matrix(block.count, keys.size()), mixed_.row_range(0, block.count),
                       scores_.left_memory(), 1, is_later ? 1 : 0, keys.begin);
    });
    const cpu::AnyMatrix output = rows_of(call_.outputs[0], block);
    T* log_sum_exp = call_.outputs[1].data<T>() + blocking_.position(block);
    for (std::int64_t row = 0; row < block.count; ++row) {
      if (sums_[row] == 0) std::fill_n(mixed_.at(row, 0), mixed_.columns, 0);
      store_scaled<T>(mixed_.at(row, 0), sums_[row] == 0 ? 0 : scores_.kept_scale() / sums_[row],
                      output.at(row, 0), mixed_.columns);
    }
    for_each_vector<T>(0, block.count, [&](auto at) HWY_ATTR {
      const auto log_sum = vector_log(hn::ScalableTag<T>(), at.load(sums_.data(), 1));
      at.store(hn::Add(at.load(peaks_.data()), log_sum), log_sum_exp);
    });
  }

  HWY_NOINLINE HWY_FLATTEN void raise_peaks(std::int64_t rows, bool has_sums) {
    for (std::int64_t row = 0; row < rows; ++row) {
      const T peak = std::max(peaks_[row], row_max<T>(scores_.row(row), scores_.padded()));
      if (has_sums && peak > peaks_[row]) {
        const T decay = std::exp(peaks_[row] - peak);
        sums_[row] *= decay;
        store_scaled<T>(mixed_.at(row, 0), decay, mixed_.at(row, 0), mixed_.columns);
      }
      peaks_[row] = peak;
    }
  }

  /// A NaN that the maximum has overlooked still reaches the sum.
  template <bool kDrops>
  HWY_NOINLINE HWY_FLATTEN void exponentiate(std::int64_t rows, const ScoreFactor<T> weights) {
    const hn::ScalableTag<T> d;
    const Scores<T> scores = scores_;
    const std::int64_t lanes = lane_count<T>();
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto shift = splat(shift_for(peaks_[row]));
      auto sum = hn::Zero(d);
      const auto weight = [&](std::int64_t i) HWY_ATTR {
        const auto power = vector_exp_bounded(d, hn::Sub(hn::Load(d, scores.row(row) + i), shift));
        sum = hn::Add(sum, power);
        return scores.template dropped<kDrops>(power, row, i);
      };
      for (std::int64_t i = 0; i < scores.padded(); i += 2 * lanes) {
        const auto low = weight(i);
        weights.store(low, weight(i + lanes), row, i);
      }
      sums_[row] += hn::GetLane(hn::SumOfLanes(d, sum));
    }
  }

  const KernelCall& call_;
  const Blocking& blocking_;
  Scores<T> scores_;
  std::byte* value_memory_;
  cpu::ReusedFactor values_;
  /// The weighted sums of the values, before they are divided by `sums_`.
  cpu::Matrix<T> mixed_;
  std::array<T, kMostQueries> peaks_ = {};
  std::array<T, kMostQueries> sums_ = {};
};

std::int64_t thread_bytes(const KernelCall& call, const Blocking& blocking) {
  cpu::Carver counter;
  visit_computed(blocking.dtype, [&]<class T>() { Forward<T>(call, blocking, counter); });
  return counter.used();
}

cpu::TaskGrid plan(const Blocking& blocking) { return blocking.divide(2, 0); }

void run_attention(const KernelCall& call) {
  const Blocking blocking(call);
  const cpu::TaskGrid grid = plan(blocking);
  cpu::for_each_task(grid.tasks(), thread_bytes(call, blocking),
                     [&](std::int64_t task, std::byte* own) {
                       visit_computed(blocking.dtype, [&]<class T>() {
                         cpu::Carver memory(own);
                         Forward<T> forward(call, blocking, memory);
                         const IndexRange families = grid.span_of(task, 0);
                         for (std::int64_t family = families.begin; family < families.end; ++family)
                           forward.run(family, grid.span_of(task, 1));
                       });
                     });
}

std::int64_t measure_attention(const KernelCall& call) {
  const Blocking blocking(call);
  return cpu::task_workspace(plan(blocking).tasks(), thread_bytes(call, blocking));
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_attention);
HWY_EXPORT(measure_attention);

void cpu::attention_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_attention)(call); }

std::int64_t cpu::attention_workspace(const KernelCall& call, Device /*device*/) {
  return HWY_DYNAMIC_DISPATCH(measure_attention)(call);
}

}  // namespace plait
#endif
