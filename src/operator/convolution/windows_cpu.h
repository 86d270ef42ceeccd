#pragma once

#include "backend/convolution_geometry.h"
#include "operator/convolution/image.h"

namespace plait::cpu {

/// Some consecutive output pixels, counted across the batch, of one group.
struct Windows {
  std::int64_t group;
  std::int64_t first;
  std::int64_t pixels;
};

/// Calls `visit(in_patches, in_images, length)` for runs of elements that are contiguous both in
/// the input and in a matrix with a row for each window, with their two offsets. The second is -1
/// for a run in the padding.
template <class Visit>
void for_each_run(const ConvolutionGeometry& geometry, const Windows& block, std::int64_t pitch,
                  const Visit& visit) {
  const auto& [batch, groups, channels, out_channels, rows, columns] = geometry;
  const bool taps_adjoin = groups == 1 && columns.dilation == 1;
  for (std::int64_t pixel = 0; pixel < block.pixels; ++pixel) {
    const auto [image, out_row, out_column] =
        Place::of(block.first + pixel, rows.output, columns.output);
    const bool is_inside = columns.contains(columns.source(out_column, 0)) &&
                           columns.contains(columns.source(out_column, columns.kernel - 1));
    const std::int64_t taps = taps_adjoin && is_inside ? columns.kernel : 1;
    std::int64_t in_patches = pixel * pitch;
    for (std::int64_t i = 0; i < rows.kernel; ++i) {
      const std::int64_t row = rows.source(out_row, i);
      for (std::int64_t j = 0; j < columns.kernel; j += taps, in_patches += taps * channels) {
        const std::int64_t column = columns.source(out_column, j);
        if (rows.contains(row) && columns.contains(column)) {
          const std::int64_t source = (image * rows.input + row) * columns.input + column;
          visit(in_patches, (source * groups + block.group) * channels, taps * channels);
        } else {
          visit(in_patches, -1, taps * channels);
        }
      }
    }
  }
}

}  // namespace plait::cpu
