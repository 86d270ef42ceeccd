#pragma once

#include <optional>

#include "plait/tensor.h"

namespace plait::nn::functional {

/// `softmax(scale * query @ key.mT + attn_mask) @ value`, for a query of (..., heads, L, E), a key
/// of (..., heads, S, E) and a value of (..., heads, S, Ev), of one floating dtype. The leading
/// axes broadcast, and may be absent.
///
/// `attn_mask` broadcasts to (..., heads, L, S). A bool mask is true where a query may attend, and
/// a floating one is added to the scores. `is_causal` hides key `j` from query `i` if `j > i`, on
/// top of any mask. A query that may attend to nothing gives 0, with a gradient of 0.
///
/// `dropout_p` drops attention weights whenever it is above 0, so pass 0 to evaluate. `scale` is
/// `1 / sqrt(E)` by default. With `enable_gqa`, key and value may have fewer heads than the query,
/// each shared by a run of neighbouring query heads.
///
/// The (L, S) scores are never stored, unless the mask needs a gradient, or there is dropout on a
/// GPU.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0,
                                    bool is_causal = false, std::optional<double> scale = {},
                                    bool enable_gqa = false);

/// The same for four axes and grouped heads, where each query attends to the keys from its first to
/// its last, inclusive. Those are integers that broadcast to (batch, L). On the CPU, keys outside
/// the bounds of a whole block of queries cost nothing. All values must be finite.
Tensor bounded_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const Tensor& first_keys, const Tensor& last_keys,
                         std::optional<double> scale = {}, double dropout_p = 0);

}  // namespace plait::nn::functional
