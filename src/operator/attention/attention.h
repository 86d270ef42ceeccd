#pragma once

#include <cstdint>

#include "plait/extension/kernel.h"
#include "plait/extension/layout.h"

namespace plait {

struct AttentionAttrs {
  /// Multiplies the products of queries and keys, before the mask is added.
  double scale;
  /// Query `i` attends to no key after the `i`th, whatever the two lengths and the mask are.
  bool is_causal;
  double dropout_p = 0;

  bool operator==(const AttentionAttrs&) const = default;
};

/// The places of the inputs. The forward operator has the first six.
struct AttentionInput {
  enum : std::uint8_t {
    kQuery,
    kKey,
    kValue,
    kMask,
    kDraw,
    kBounds,
    kOutput,
    kLogSumExp,
    kOutputGradient
  };
};

/// (batch, length, heads, dim), from which merging the heads is a view.
inline AxisOrder heads_inside_length() { return {0, 2, 1, 3}; }

namespace cpu {

/// The inputs have any strides, and the first three share a floating dtype:
/// - query (batch, heads, L, E);
/// - key (batch, key_heads, S, E) and value (batch, key_heads, S, Ev), where `heads` is a multiple
///   of `key_heads`, and query head `h` uses key head `h / (heads / key_heads)`;
/// - an optional mask of four axes, each of length 1 or as in (batch, heads, L, S). It is bool,
///   true where a query may attend, or is added to the scores, and then has the query's dtype or,
///   beside halves, may be float32;
/// - with dropout, a draw from `take_draw`. The weights are dropped as `dropout` would drop them;
/// - optional int64 bounds (batch, L, 2): the first and the last key that each query may see.
///
/// The outputs are:
/// - the result (batch, heads, L, Ev), which lies in memory as (batch, L, heads, Ev);
/// - the log-sum-exp of each query's scores, a row-major (batch, heads, L), in float32 unless the
///   inputs are float64.
///
/// A query whose scores are all minus infinity, or that has none, gets zeros, and minus infinity as
/// its log-sum-exp. Any length may be 0.
void attention_kernel(const KernelCall& call);

/// The inputs are the forward's six, its two outputs as it made them, and the result's gradient
/// with any strides. The outputs are the gradients of query, key and value, each of which lies in
/// memory as (batch, length, heads, dim).
///
/// A large log-sum-exp, such as a row masked by -1e9 gives, has lost its low digits, so the weights
/// recomputed from it must be normalised again.
void attention_backward_kernel(const KernelCall& call);

std::int64_t attention_workspace(const KernelCall& call, Device device);
std::int64_t attention_backward_workspace(const KernelCall& call, Device device);

}  // namespace cpu
}  // namespace plait
