// Attention works through one block of queries and one block of keys at a time, so that the scores
// never leave the cache. The forward pass keeps a running maximum and sum for each query, and the
// backward pass computes the same scores again.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/cpu/gemm.h"
#include "backend/cpu/threads.h"
#include "operator/attention/attention.h"
#include "operator/attention/score_loops_cpu.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

using In = AttentionInput;

constexpr std::int64_t kMostQueries = 128;
constexpr std::int64_t kMostKeys = 256;

template <class T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

/// What to subtract from scores before `exp`. If all are hidden, their maximum would give NaN.
template <class T>
T shift_for(T peak) {
  return peak == kHidden<T> ? 0 : peak;
}

/// Consecutive queries of one head.
struct QueryBlock {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t first;
  std::int64_t count;
};

template <class T>
Matrix<T> head_of(const Buffer& x, std::int64_t batch, std::int64_t head) {
  return {x.data<T>() + batch * x.stride(0) + head * x.stride(1), x.size(2), x.size(3), x.stride(2),
          x.stride(3)};
}

template <class T>
Matrix<T> rows_of(const Buffer& x, const QueryBlock& block) {
  return head_of<T>(x, block.batch, block.head).row_range(block.first, block.count);
}

/// For a matrix with contiguous rows.
template <class T>
void scale_row(const Matrix<T>& x, std::int64_t row, T factor) {
  T* values = x.data + row * x.row_stride;
  for (std::int64_t i = 0; i < x.columns; ++i) values[i] *= factor;
}

template <class T>
void clear(const Matrix<T>& x) {
  for (std::int64_t row = 0; row < x.rows; ++row) {
    std::fill_n(x.data + row * x.row_stride, x.columns, 0);
  }
}

/// The mask holds `T`s to add, or bools as bytes.
template <class T, class Element>
void apply_mask(T* scores, std::int64_t count, const Element* mask, std::int64_t stride) {
  const auto masked = [](T score, Element element) {
    if constexpr (std::is_same_v<Element, T>) {
      return score + element;
    } else {
      return element != 0 ? score : kHidden<T>;
    }
  };
  // The compiler vectorises the first loop.
  if (stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) scores[i] = masked(scores[i], mask[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) scores[i] = masked(scores[i], mask[i * stride]);
  }
}

/// How a call divides into blocks. Both passes divide alike, and so get the very same scores.
struct Blocking {
  explicit Blocking(const KernelCall& call)
      : heads(call.inputs[In::kQuery].size(1)),
        queries(call.inputs[In::kQuery].size(2)),
        keys(call.inputs[In::kKey].size(2)),
        group(heads / call.inputs[In::kKey].size(1)),
        is_causal(call.attrs<AttentionAttrs>().is_causal),
        // Shorter blocks skip more of a causal mask, and taller ones multiply faster.
        height(is_causal ? std::clamp<std::int64_t>(queries / 256 * 32, 32, kMostQueries)
                         : kMostQueries),
        blocks(ceil_div(queries, height)),
        work(std::min(queries, height) * std::min(keys, kMostKeys) *
             (1 + std::min(call.inputs[In::kQuery].size(3), kMostKeys) / 4)) {}

  [[nodiscard]] QueryBlock block(std::int64_t batch, std::int64_t head, std::int64_t index) const {
    return {batch, head, index * height, std::min(height, queries - index * height)};
  }
  /// The keys from this one on are hidden from the whole block.
  [[nodiscard]] std::int64_t end_of_keys(const QueryBlock& block) const {
    return is_causal ? std::min(keys, block.first + block.count) : keys;
  }
  /// The block's place in the log-sum-exp.
  [[nodiscard]] std::int64_t position(const QueryBlock& block) const {
    return (block.batch * heads + block.head) * queries + block.first;
  }

  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  /// The number of query heads that share a key head.
  std::int64_t group;
  bool is_causal;
  /// The queries in a block, and the blocks in a head.
  std::int64_t height;
  std::int64_t blocks;
  /// Roughly what a block costs, in the units of `grain_for`.
  std::int64_t work;
};

/// One thread's masked scores of a block of queries against a block of keys.
template <class T>
class Scores {
 public:
  Scores(const KernelCall& call, const Blocking& blocking)
      : call_(call), blocking_(blocking), memory_(bytes_for(blocking)) {}

  static std::int64_t bytes_for(const Blocking& blocking) {
    return 2 * blocking.height * kRowStride * itemsize(dtype_of<T>());
  }

  /// Computes the scores for each block of keys that `block` can see, and calls
  /// `visit(first_key, scores)`.
  template <class Visit>
  void for_each_key_block(const QueryBlock& block, const Visit& visit) {
    const auto scale = static_cast<T>(call_.attrs<AttentionAttrs>().scale);
    const Matrix<const T> query = rows_of<const T>(call_.inputs[In::kQuery], block);
    const std::int64_t end = blocking_.end_of_keys(block);
    for (std::int64_t first = 0; first < end; first += kMostKeys) {
      const Matrix<T> scores = {memory_.data<T>(), block.count, std::min(kMostKeys, end - first),
                                kRowStride};
      padded_ = ceil_div(scores.columns, kScorePadding) * kScorePadding;
      gemm(query, key_rows<const T>(call_.inputs[In::kKey], block, first).transposed(), scores,
           scale);
      for (std::int64_t row = 0; row < block.count; ++row) mask_row(block, row, first, scores);
      visit(first, scores);
    }
  }

  /// The block that starts at `first` of the keys, the values or their gradients.
  template <class Element>
  [[nodiscard]] Matrix<Element> key_rows(const Buffer& x, const QueryBlock& block,
                                         std::int64_t first) const {
    return head_of<Element>(x, block.batch, block.head / blocking_.group)
        .row_range(first, std::min(kMostKeys, blocking_.end_of_keys(block) - first));
  }

  /// A second matrix like `scores`.
  [[nodiscard]] Matrix<T> spare(Matrix<T> scores) const {
    scores.data += blocking_.height * kRowStride;
    return scores;
  }

  [[nodiscard]] T largest(std::int64_t row) const { return loops_.largest(start_of(row), padded_); }
  T exponentiate(std::int64_t row, T shift) {
    return loops_.exponentiate(start_of(row), padded_, shift);
  }

 private:
  /// Not a power of two, which would put a column in a few cache sets.
  static constexpr std::int64_t kRowStride = kMostKeys + kScorePadding;

  [[nodiscard]] T* start_of(std::int64_t row) const { return memory_.data<T>() + row * kRowStride; }

  void mask_row(const QueryBlock& block, std::int64_t row, std::int64_t first_key,
                const Matrix<T>& scores) const {
    const std::int64_t query = block.first + row;
    const std::int64_t visible =
        blocking_.is_causal ? std::clamp<std::int64_t>(query + 1 - first_key, 0, scores.columns)
                            : scores.columns;
    T* values = start_of(row);
    std::fill(values + visible, values + padded_, kHidden<T>);
    const Buffer& mask = call_.inputs[In::kMask];
    if (!mask.present()) return;
    const auto stride = [&](int axis) { return mask.size(axis) == 1 ? 0 : mask.stride(axis); };
    const std::int64_t step = stride(3);
    const std::int64_t offset =
        block.batch * stride(0) + block.head * stride(1) + query * stride(2) + first_key * step;
    if (mask.dtype == bool_) {
      apply_mask(values, visible, mask.data<std::uint8_t>() + offset, step);
    } else {
      apply_mask(values, visible, mask.data<T>() + offset, step);
    }
  }

  const KernelCall& call_;
  const Blocking& blocking_;
  const ScoreLoops<T>& loops_ = score_loops<T>();
  Scratch memory_;
  std::int64_t padded_ = 0;
};

template <class T>
void attend_block(const KernelCall& call, const QueryBlock& block, Scores<T>& scores,
                  T* log_sum_exp) {
  const Matrix<T> output = rows_of<T>(call.outputs[0], block);
  std::array<T, kMostQueries> peaks;
  peaks.fill(kHidden<T>);
  std::array<T, kMostQueries> sums = {};
  scores.for_each_key_block(block, [&](std::int64_t first, const Matrix<T>& weights) {
    for (std::int64_t row = 0; row < block.count; ++row) {
      const T peak = std::max(peaks[row], scores.largest(row));
      if (first > 0 && peak > peaks[row]) {
        const T decay = std::exp(peaks[row] - peak);
        sums[row] *= decay;
        scale_row(output, row, decay);
      }
      peaks[row] = peak;
      sums[row] += scores.exponentiate(row, shift_for(peak));
    }
    gemm(weights, scores.template key_rows<const T>(call.inputs[In::kValue], block, first), output,
         1, first > 0 ? 1 : 0);
  });
  for (std::int64_t row = 0; row < block.count; ++row) {
    if (sums[row] == 0) {
      clear(output.row_range(row, 1));
    } else {
      scale_row(output, row, 1 / sums[row]);
    }
    log_sum_exp[row] = peaks[row] + std::log(sums[row]);
  }
}

template <class T>
void attend(const KernelCall& call) {
  const Blocking blocking(call);
  const std::int64_t items = call.outputs[0].size(0) * blocking.heads * blocking.blocks;
  parallel_for(items, grain_for(blocking.work), [&](std::int64_t begin, std::int64_t end) {
    Scores<T> scores(call, blocking);
    for (std::int64_t item = begin; item < end; ++item) {
      // Early and late blocks alternate, which evens out causal work among the threads.
      const std::int64_t turn = item % blocking.blocks;
      const std::int64_t index = turn % 2 == 0 ? turn / 2 : blocking.blocks - 1 - turn / 2;
      const std::int64_t head = item / blocking.blocks;
      const QueryBlock block = blocking.block(head / blocking.heads, head % blocking.heads, index);
      attend_block(call, block, scores, call.outputs[1].data<T>() + blocking.position(block));
    }
  });
}

/// For each query, the sum of `exp(score - log_sum_exp)`. It is 1, except where the log-sum-exp is
/// so large that rounding it has mattered.
template <class T>
std::array<T, kMostQueries> weight_sums(const QueryBlock& block, Scores<T>& scores,
                                        const T* log_sum_exp) {
  constexpr T kLarge = 64;
  std::array<T, kMostQueries> sums = {};
  if (std::any_of(log_sum_exp, log_sum_exp + block.count,
                  [](T value) { return std::abs(shift_for(value)) > kLarge; })) {
    scores.for_each_key_block(block, [&](std::int64_t /*first*/, const Matrix<T>& /*weights*/) {
      for (std::int64_t row = 0; row < block.count; ++row) {
        sums[row] += scores.exponentiate(row, shift_for(log_sum_exp[row]));
      }
    });
  }
  std::replace(sums.begin(), sums.end(), T{0}, T{1});
  return sums;
}

template <class T>
T dot_rows(const Matrix<const T>& a, const Matrix<const T>& b, std::int64_t row) {
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < a.columns; ++i) sum += a(row, i) * b(row, i);
  return sum;
}

/// Writes the gradient of the block's queries, and adds to those of the keys and values.
template <class T>
void differentiate_block(const KernelCall& call, const QueryBlock& block, Scores<T>& scores,
                         const T* log_sum_exp) {
  const auto scale = static_cast<T>(call.attrs<AttentionAttrs>().scale);
  const Matrix<const T> query = rows_of<const T>(call.inputs[In::kQuery], block);
  const Matrix<const T> output = rows_of<const T>(call.inputs[In::kOutput], block);
  const Matrix<const T> output_grad = rows_of<const T>(call.inputs[In::kOutputGradient], block);
  const Matrix<T> query_grad = rows_of<T>(call.outputs[In::kQuery], block);
  if (call.inputs[In::kKey].size(2) == 0) return clear(query_grad);

  const std::array<T, kMostQueries> sums = weight_sums(block, scores, log_sum_exp);
  // The weighted mean of a query's weight gradients, which softmax's derivative subtracts.
  std::array<T, kMostQueries> means;
  for (std::int64_t row = 0; row < block.count; ++row)
    means[row] = dot_rows(output, output_grad, row);

  scores.for_each_key_block(block, [&](std::int64_t first, const Matrix<T>& weights) {
    const auto input = [&](int index) {
      return scores.template key_rows<const T>(call.inputs[index], block, first);
    };
    const auto gradient = [&](int index) {
      return scores.template key_rows<T>(call.outputs[index], block, first);
    };
    const Matrix<T> score_grad = scores.spare(weights);
    gemm(output_grad, input(In::kValue).transposed(), score_grad);
    for (std::int64_t row = 0; row < block.count; ++row) {
      scores.exponentiate(row, shift_for(log_sum_exp[row]));
      if (sums[row] != 1) scale_row(weights, row, 1 / sums[row]);
      const T* weight = &weights(row, 0);
      T* grad = &score_grad(row, 0);
      const T mean = means[row];
      for (std::int64_t i = 0; i < weights.columns; ++i) grad[i] = weight[i] * (grad[i] - mean);
    }
    gemm(weights.transposed(), output_grad, gradient(In::kValue), 1, 1);
    gemm(score_grad.transposed(), query, gradient(In::kKey), scale, 1);
    gemm(score_grad, input(In::kKey), query_grad, scale, first > 0 ? 1 : 0);
  });
}

/// A key head and all its query heads go to one thread, so no two threads add to one gradient.
template <class T>
void differentiate(const KernelCall& call) {
  const Blocking blocking(call);
  const std::int64_t key_heads = call.inputs[In::kKey].size(1);
  const T* log_sum_exp = call.inputs[In::kLogSumExp].data<T>();
  const auto run_items = [&](std::int64_t begin, std::int64_t end) {
    Scores<T> scores(call, blocking);
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t batch = item / key_heads;
      const std::int64_t key_head = item % key_heads;
      clear(head_of<T>(call.outputs[In::kKey], batch, key_head));
      clear(head_of<T>(call.outputs[In::kValue], batch, key_head));
      for (std::int64_t member = 0; member < blocking.group; ++member) {
        for (std::int64_t index = 0; index < blocking.blocks; ++index) {
          const QueryBlock block = blocking.block(batch, key_head * blocking.group + member, index);
          differentiate_block(call, block, scores, log_sum_exp + blocking.position(block));
        }
      }
    }
  };
  parallel_for(call.inputs[In::kKey].size(0) * key_heads,
               grain_for(2 * blocking.work * blocking.blocks), run_items);
}

}  // namespace

void attention_kernel(const KernelCall& call) {
  if (call.outputs[0].dtype == float32) {
    attend<float>(call);
  } else {
    attend<double>(call);
  }
}

void attention_backward_kernel(const KernelCall& call) {
  if (call.outputs[0].dtype == float32) {
    differentiate<float>(call);
  } else {
    differentiate<double>(call);
  }
}

std::int64_t attention_workspace(const KernelCall& call, Device /*device*/) {
  const Blocking blocking(call);
  return thread_count() *
         engine::MemoryPool::capacity_for(call.outputs[0].dtype == float32
                                              ? Scores<float>::bytes_for(blocking)
                                              : Scores<double>::bytes_for(blocking));
}

}  // namespace plait::cpu
