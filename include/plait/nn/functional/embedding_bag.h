#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "plait/tensor.h"

namespace plait::nn::functional {

/// The "sum", "mean" or "max" of the rows of `weight` that each bag of ids names. A bag is a row of
/// a matrix `input`, or the part of a vector from one of the rising `offsets` to the next. With
/// `include_last_offset`, the last one only ends a bag. Ids equal to `padding_idx` are left out,
/// and an empty bag gives zeros. `per_sample_weights` scale the terms of a sum.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets = {},
                     std::string_view mode = "mean", const Tensor& per_sample_weights = {},
                     bool include_last_offset = false,
                     std::optional<std::int64_t> padding_idx = {});

}  // namespace plait::nn::functional
