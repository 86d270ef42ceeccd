#pragma once

#include <array>
#include <cstdint>

#include "operator/convolution/image.h"

/// Winograd's F(2x2, 3x3) computes a square of outputs as `A'((G g G') * (B' d B))A`, for a filter
/// `g` and a 4x4 patch `d`. The 16 elements of the product in the middle are its "terms".
///
/// Each function transforms `count` squares or filters. Those that read terms need the channels of
/// each item side by side.
namespace plait::cpu::winograd {

inline constexpr std::int64_t kTerms = 16;

/// Panel `p` of term `t` of item `i` is at `data + t * term_step + i * item_step + p * panel_step`.
struct Terms {
  float* data;
  std::int64_t term_step;
  std::int64_t item_step;
  std::int64_t panel_step;
};

/// The pixels of a patch, or of a square, in row-major order.
using Patch = std::array<const float*, 16>;
template <class Float>
using Square = std::array<Float*, 4>;

/// `B' d B`.
void transform_patches(const Patch* patches, std::int64_t count, IndexRange channels,
                       const Terms& terms);
/// `G g G'`, for `filters` of `(9, count, kPanelWidth)`.
void transform_filters(const float* filters, std::int64_t count, const Terms& terms);
/// `A' m A`, plus `bias` unless that is null. Returns false if a result is not finite.
bool restore_squares(const Terms& terms, std::int64_t count, IndexRange channels, const float* bias,
                     const Square<float>* squares);

/// The transposes of the last two, for the weight's gradient. `A y A'`:
void transform_squares(const Square<const float>* squares, std::int64_t count, IndexRange channels,
                       const Terms& terms);
/// Adds `G' m G` to the filters, whose taps are `tap_step` apart. Returns false if a result is not
/// finite.
bool add_to_filters(const Terms& terms, std::int64_t count, std::int64_t width, float* filters,
                    std::int64_t filter_step, std::int64_t tap_step);

}  // namespace plait::cpu::winograd
