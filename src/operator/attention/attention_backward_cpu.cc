// The backward pass computes the scores again. A task sums the gradients of a family's keys and
// values for itself, and if several tasks share a family, their sums are added afterwards.

#include <array>
#include <cmath>

#include "backend/cpu/threads.h"
#include "operator/attention/blocks_cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/attention/attention_backward_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "operator/attention/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using In = AttentionInput;

/// The gradients of a family's keys, and then those of its values, as rows of `T`.
template <class T>
struct FamilySums {
  static std::int64_t size(const Blocking& blocking) {
    return blocking.keys * (blocking.width + blocking.value_width);
  }

  FamilySums(T* first, const Blocking& blocking)
      : keys{first, blocking.keys, blocking.width},
        values{first + blocking.keys * blocking.width, blocking.keys, blocking.value_width} {}

  /// Writes some rows to the outputs.
  void store(const KernelCall& call, const Blocking& blocking, std::int64_t family,
             IndexRange rows) const {
    for (const auto& [sums, index] : {std::pair(keys, In::kKey), std::pair(values, In::kValue)}) {
      const cpu::AnyMatrix target = blocking.of_family(call.outputs[index], family);
      for (std::int64_t row = rows.begin; row < rows.end; ++row)
        store_scaled<T>(sums.at(row, 0), 1, target.at(row, 0), sums.columns);
    }
  }

  cpu::Matrix<T> keys;
  cpu::Matrix<T> values;
};

template <class T>
class Backward {
 public:
  Backward(const KernelCall& call, const Blocking& blocking, cpu::Carver& memory)
      : call_(call),
        blocking_(blocking),
        scores_(call, blocking, memory),
        slopes_(memory.take<T>(blocking.height * kScorePitch)),
        query_sums_{memory.take<T>(blocking.height * blocking.width), blocking.height,
                    blocking.width},
        key_memory_(scores_.take_factor(memory, blocking.keys, blocking.width)),
        value_memory_(scores_.take_factor(memory, blocking.value_width, blocking.keys)),
        query_memory_(memory.take(
            cpu::ReusedFactor::bytes_for(blocking.height, blocking.width, blocking.dtype))),
        gradient_memory_(memory.take(
            cpu::ReusedFactor::bytes_for(blocking.height, blocking.value_width, blocking.dtype))) {}

  void run(std::int64_t family, IndexRange blocks, const FamilySums<T>& sums) {
    std::fill_n(sums.keys.data, FamilySums<T>::size(blocking_), 0);
    scores_.begin_family(family);
    keys_ = {blocking_.of_family(call_.inputs[In::kKey], family), blocking_.dtype, key_memory_};
    values_ = {blocking_.of_family(call_.inputs[In::kValue], family).transposed(), blocking_.dtype,
               value_memory_};
    for (std::int64_t index = blocks.begin; index < std::min(blocks.end, blocking_.blocks); ++index)
      differentiate(blocking_.block(family, index), sums);
  }

 private:
  HWY_NOINLINE void differentiate(const QueryBlock& block, const FamilySums<T>& sums) {
    const double scale = blocking_.attrs.scale;
    const cpu::AnyMatrix gradient = rows_of(call_.inputs[In::kOutputGradient], block);
    const cpu::ReusedFactor gradients(gradient, blocking_.dtype, gradient_memory_);
    const cpu::ReusedFactor queries(rows_of(call_.inputs[In::kQuery], block), blocking_.dtype,
                                    query_memory_);
    const cpu::Matrix<T> query_sums = query_sums_.row_range(0, block.count);
    find_shifts(block);
    find_means(rows_of(call_.inputs[In::kOutput], block), gradient);
    const ScoreFactor<T> weights(scores_.row(0), blocking_.dtype);
    const ScoreFactor<T> slopes(slopes_, blocking_.dtype);
    std::byte* left = scores_.left_memory();
    scores_.for_each_key_block(block, [&](IndexRange keys, bool is_later) {
      values_.multiply(gradient, cpu::Matrix<T>{slopes_, block.count, keys.size(), kScorePitch},
                       left, scores_.kept_scale(), 0, 0, keys.begin);
      for (std::int64_t row = 0; row < block.count; ++row)
        std::fill(slopes_ + row * kScorePitch + keys.size(),
                  slopes_ + row * kScorePitch + scores_.padded(), 0);
      scores_.has_dropout() ? weigh<true>(block.count, weights, slopes)
                            : weigh<false>(block.count, weights, slopes);
      const cpu::AnyMatrix by_score = slopes.matrix(block.count, keys.size());
      gradients.multiply(weights.matrix(block.count, keys.size()).transposed(),
                         sums.values.row_range(keys.begin, keys.size()), left, scores_.kept_scale(),
                         1);
      queries.multiply(by_score.transposed(), sums.keys.row_range(keys.begin, keys.size()), left,
                       scale, 1);
      keys_.multiply(by_score, query_sums, left, scale, is_later ? 1 : 0, keys.begin);
    });
    if (blocking_.keys_of(block).size() == 0)
      std::fill_n(query_sums.data, query_sums.rows * query_sums.columns, 0);
    const cpu::AnyMatrix target = rows_of(call_.outputs[In::kQuery], block);
    for (std::int64_t row = 0; row < block.count; ++row)
      store_scaled<T>(query_sums.at(row, 0), 1, target.at(row, 0), query_sums.columns);
  }

  /// A weight is `exp(score - shift) * correction`. The correction is 1, except where the
  /// log-sum-exp is so large that rounding it has mattered.
  void find_shifts(const QueryBlock& block) {
    constexpr T kLarge = 64;
    const T* log_sum_exp = call_.inputs[In::kLogSumExp].data<T>() + blocking_.position(block);
    std::transform(log_sum_exp, log_sum_exp + block.count, shifts_.begin(), shift_for<T>);
    corrections_.fill(0);
    if (std::any_of(shifts_.begin(), shifts_.begin() + block.count,
                    [](T shift) { return std::abs(shift) > kLarge; })) {
      scores_.for_each_key_block(block, [&](IndexRange /*keys*/, bool /*is_later*/) HWY_ATTR {
        for (std::int64_t row = 0; row < block.count; ++row) {
          corrections_[row] += static_cast<T>(sum_terms<T>(scores_.padded(), [&](auto at) HWY_ATTR {
            return vector_exp_bounded(hn::ScalableTag<T>(),
                                      hn::Sub(at.load(scores_.row(row)), splat(shifts_[row])));
          }));
        }
      });
    }
    for (T& each : corrections_) each = each == 0 ? 1 : 1 / each;
  }

  /// The weighted mean of each query's weight gradients, which softmax's derivative subtracts.
  HWY_NOINLINE HWY_FLATTEN void find_means(const cpu::AnyMatrix& output,
                                           const cpu::AnyMatrix& gradient) {
    for (std::int64_t row = 0; row < output.rows; ++row) {
      const Values<T> results = output.at(row, 0);
      const Values<T> slopes = gradient.at(row, 0);
      auto sum = splat<T>(0);
      if (gradient.has_contiguous_rows()) {
        for_each_vector<T>(0, output.columns, [&](auto at) HWY_ATTR {
          sum = hn::MulAdd(at.load(results), at.load(slopes), sum);
        });
      }
      means_[row] = hn::GetLane(hn::SumOfLanes(hn::ScalableTag<T>(), sum));
      for (std::int64_t i = 0; !gradient.has_contiguous_rows() && i < output.columns; ++i)
        means_[row] += results[i] * slopes[i * gradient.column_stride];
    }
  }

  /// Turns the scores into weights, and the weights' gradients into those of the scores.
  template <bool kDrops>
  HWY_NOINLINE HWY_FLATTEN void weigh(std::int64_t rows, const ScoreFactor<T> weights,
                                      const ScoreFactor<T> slopes) {
    const hn::ScalableTag<T> d;
    const Scores<T> scores = scores_;
    const std::int64_t lanes = lane_count<T>();
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto shift = splat(shifts_[row]);
      const auto correction = splat(corrections_[row]);
      const auto mean = splat(means_[row]);
      const T* by_weight = slopes_ + row * kScorePitch;
      const auto weight = [&](std::int64_t i) HWY_ATTR {
        return hn::Mul(vector_exp_bounded(d, hn::Sub(hn::Load(d, scores.row(row) + i), shift)),
                       correction);
      };
      const auto kept = [&](Vector<T> x, std::int64_t i)
                            HWY_ATTR { return scores.template dropped<kDrops>(x, row, i); };
      const auto slope = [&](Vector<T> own, std::int64_t i) HWY_ATTR {
        return hn::Mul(own, hn::Sub(kept(hn::Load(d, by_weight + i), i), mean));
      };
      for (std::int64_t i = 0; i < scores.padded(); i += 2 * lanes) {
        const auto low = weight(i);
        const auto high = weight(i + lanes);
        slopes.store(slope(low, i), slope(high, i + lanes), row, i);
        weights.store(kept(low, i), kept(high, i + lanes), row, i);
      }
    }
  }

  const KernelCall& call_;
  const Blocking& blocking_;
  Scores<T> scores_;
  T* slopes_;
  cpu::Matrix<T> query_sums_;
  std::byte* key_memory_;
  std::byte* value_memory_;
  std::byte* query_memory_;
  std::byte* gradient_memory_;
  cpu::ReusedFactor keys_;
  cpu::ReusedFactor values_;
  std::array<T, kMostQueries> shifts_ = {};
  std::array<T, kMostQueries> corrections_ = {};
  std::array<T, kMostQueries> means_ = {};
};

template <class T>
struct Plan {
  explicit Plan(const KernelCall& call)
      : blocking(call),
        grid(blocking.divide(5, 20)),
        splits(grid.parts(1)),
        sums_size(FamilySums<T>::size(blocking)),
        shared_bytes(splits > 1 ? blocking.families * splits * sums_size * itemsize(dtype_of<T>())
                                : 0) {
    cpu::Carver counter;
    Backward<T>(call, blocking, counter);
    counter.take<T>(splits > 1 ? 0 : sums_size);
    thread_bytes = counter.used();
  }

  Blocking blocking;
  cpu::TaskGrid grid;
  /// The tasks that share a family.
  std::int64_t splits;
  std::int64_t sums_size;
  std::int64_t shared_bytes;
  std::int64_t thread_bytes = 0;
};

template <class T>
void add_up_splits(const KernelCall& call, const Plan<T>& plan, T* shared) {
  const Blocking& blocking = plan.blocking;
  const auto add_up = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t family = item / blocking.keys;
      const std::int64_t row = item % blocking.keys;
      const FamilySums<T> total(shared + family * plan.splits * plan.sums_size, blocking);
      for (const cpu::Matrix<T>& sums : {total.keys, total.values}) {
        T* first = sums.at(row, 0);
        for (std::int64_t split = 1; split < plan.splits; ++split) {
          for (std::int64_t i = 0; i < sums.columns; ++i)
            first[i] += first[split * plan.sums_size + i];
        }
      }
      total.store(call, blocking, family, {row, row + 1});
    }
  };
  cpu::parallel_for(blocking.families * blocking.keys,
                    cpu::grain_for(plan.splits * (blocking.width + blocking.value_width)), add_up);
}

void run_attention_backward(const KernelCall& call) {
  visit_computed(call.outputs[0].dtype, [&]<class T>() {
    const Plan<T> plan(call);
    const cpu::Scratch shared(plan.shared_bytes);
    cpu::for_each_task(
        plan.grid.tasks(), plan.thread_bytes, [&](std::int64_t task, std::byte* own) {
          cpu::Carver memory(own);
          Backward<T> backward(call, plan.blocking, memory);
          const IndexRange families = plan.grid.span_of(task, 0);
          for (std::int64_t family = families.begin; family < families.end; ++family) {
            const std::int64_t split = family * plan.splits + plan.grid.part_of(task, 1);
            const FamilySums<T> sums(
                plan.splits > 1 ? shared.data<T>() + split * plan.sums_size : memory.take<T>(0),
                plan.blocking);
            backward.run(family, plan.grid.span_of(task, 1), sums);
            if (plan.splits == 1) sums.store(call, plan.blocking, family, {0, plan.blocking.keys});
          }
        });
    if (plan.splits > 1) add_up_splits(call, plan, shared.data<T>());
  });
}

std::int64_t measure_attention_backward(const KernelCall& call) {
  std::int64_t bytes = 0;
  visit_computed(call.outputs[0].dtype, [&]<class T>() {
    const Plan<T> plan(call);
    bytes = cpu::Scratch::footprint(plan.shared_bytes) +
            cpu::task_workspace(plan.grid.tasks(), plan.thread_bytes);
  });
  return bytes;
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_attention_backward);
HWY_EXPORT(measure_attention_backward);

void cpu::attention_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_attention_backward)(call);
}

std::int64_t cpu::attention_backward_workspace(const KernelCall& call, Device /*device*/) {
  return HWY_DYNAMIC_DISPATCH(measure_attention_backward)(call);
}

}  // namespace plait
#endif
