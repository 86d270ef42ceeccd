#include "operator/convolution/unfolded_cpu.h"

#include <algorithm>
#include <functional>

#include "backend/cpu/threads.h"
#include "operator/convolution/image.h"
#include "plait/extension/layout.h"

namespace plait::cpu::unfolded {
namespace {

/// Some consecutive output pixels, counted across the batch, of one group.
struct Block {
  std::int64_t group;
  std::int64_t first;
  std::int64_t pixels;
};

template <class T>
Matrix<T> filters_of(const ConvolutionGeometry& geometry, T* weight, const Block& block) {
  return {weight + block.group * geometry.out_channels * geometry.patch_size(),
          geometry.out_channels, geometry.patch_size()};
}

template <class T>
Matrix<T> outputs_of(const ConvolutionGeometry& geometry, T* output, const Block& block) {
  const std::int64_t pitch = geometry.groups * geometry.out_channels;
  return {output + block.first * pitch + block.group * geometry.out_channels, block.pixels,
          geometry.out_channels, pitch};
}

std::int64_t pixels_in_block(const ConvolutionGeometry& geometry, std::int64_t pixels) {
  constexpr std::int64_t kCachedElements = 1 << 16;
  constexpr std::int64_t kFewestPixels = 128;
  return std::min(pixels, std::max(kCachedElements / geometry.patch_size(), kFewestPixels));
}

/// Calls `visit(block, patches)` for the blocks from pixel `begin` to `end`, in order. `patches` is
/// scratch memory with a row for each of the block's pixels.
template <class T, class Visit>
void for_each_block(const ConvolutionGeometry& geometry, std::int64_t begin, std::int64_t end,
                    const Visit& visit) {
  const std::int64_t patch = geometry.patch_size();
  const std::int64_t step = pixels_in_block(geometry, end - begin);
  const Scratch memory(step * patch * itemsize(dtype_of<T>()));
  for (std::int64_t first = begin; first < end; first += step) {
    for (std::int64_t group = 0; group < geometry.groups; ++group) {
      const Block block = {.group = group, .first = first, .pixels = std::min(step, end - first)};
      visit(block, Matrix<T>{memory.data<T>(), block.pixels, patch});
    }
  }
}

/// Calls `visit(in_patches, in_images, length)` for runs of elements that are contiguous in both
/// arrays, with their two offsets. The second is -1 for a run in the padding.
template <class Visit>
void for_each_run(const ConvolutionGeometry& geometry, const Block& block, std::int64_t pitch,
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

template <class T>
void fold_onto(const ConvolutionGeometry& geometry, const Block& block, const Matrix<T>& patches,
               T* images) {
  for_each_run(geometry, block, patches.row_stride,
               [&](std::int64_t in_patches, std::int64_t in_images, std::int64_t length) {
                 if (in_images < 0) return;
                 T* totals = images + in_images;
                 std::transform(totals, totals + length, patches.data + in_patches, totals,
                                std::plus<T>());
               });
}

}  // namespace

template <class T>
void unfold(const ConvolutionGeometry& geometry, const T* input, std::int64_t group,
            std::int64_t first, const Matrix<T>& patches) {
  for_each_run(geometry, {.group = group, .first = first, .pixels = patches.rows},
               patches.row_stride,
               [&](std::int64_t in_patches, std::int64_t in_images, std::int64_t length) {
                 if (in_images < 0) {
                   std::fill_n(patches.data + in_patches, length, 0);
                 } else {
                   std::copy_n(input + in_images, length, patches.data + in_patches);
                 }
               });
}

template <class T>
void convolve(const ConvolutionGeometry& geometry, const T* input, const T* weight, const T* bias,
              T* output) {
  const std::int64_t width = geometry.groups * geometry.out_channels;
  const auto convolve_pixels = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t pixel = begin; pixel < end; ++pixel) {
      if (bias != nullptr) {
        std::copy_n(bias, width, output + pixel * width);
      } else {
        std::fill_n(output + pixel * width, width, 0);
      }
    }
    if (geometry.in_channels == 0) return;
    for_each_block<T>(geometry, begin, end, [&](const Block& block, const Matrix<T>& patches) {
      unfold(geometry, input, block.group, block.first, patches);
      gemm(patches, filters_of(geometry, weight, block).transposed(),
           outputs_of(geometry, output, block), 1, 1);
    });
  };
  parallel_for(geometry.output_pixels(), grain_for(width * geometry.patch_size()), convolve_pixels);
}

template <class T>
void input_gradient(const ConvolutionGeometry& geometry, const T* output_grad, const T* weight,
                    T* input_grad) {
  const auto& [batch, groups, in_channels, out_channels, rows, columns] = geometry;
  const std::int64_t image_size = rows.input * columns.input * groups * in_channels;
  const std::int64_t pixels = rows.output * columns.output;
  // Windows overlap, so a thread takes whole images.
  const auto fold_images = [&](std::int64_t begin, std::int64_t end) {
    std::fill(input_grad + begin * image_size, input_grad + end * image_size, 0);
    if (geometry.out_channels == 0) return;
    for_each_block<T>(geometry, begin * pixels, end * pixels,
                      [&](const Block& block, const Matrix<T>& patches) {
                        gemm(outputs_of(geometry, output_grad, block),
                             filters_of(geometry, weight, block), patches);
                        fold_onto(geometry, block, patches, input_grad);
                      });
  };
  parallel_for(batch, grain_for(image_size * out_channels), fold_images);
}

template <class T>
void weight_gradient(const ConvolutionGeometry& geometry, const T* output_grad, const T* input,
                     T* weight_grad) {
  std::fill_n(weight_grad, geometry.groups * geometry.out_channels * geometry.patch_size(), 0);
  for_each_block<T>(geometry, 0, geometry.output_pixels(),
                    [&](const Block& block, const Matrix<T>& patches) {
                      unfold(geometry, input, block.group, block.first, patches);
                      gemm(outputs_of(geometry, output_grad, block).transposed(), patches,
                           filters_of(geometry, weight_grad, block), 1, 1);
                    });
}

std::int64_t workspace(ConvolutionPass pass, const ConvolutionGeometry& geometry, DType dtype) {
  const std::int64_t threads = pass == ConvolutionPass::kWeightGradient ? 1 : thread_count();
  const std::int64_t pixels =
      pixels_in_block(geometry, ceil_div(geometry.output_pixels(), threads));
  return threads *
         engine::MemoryPool::capacity_for(pixels * geometry.patch_size() * itemsize(dtype));
}

template void unfold(const ConvolutionGeometry&, const float*, std::int64_t, std::int64_t,
                     const Matrix<float>&);
template void convolve(const ConvolutionGeometry&, const float*, const float*, const float*,
                       float*);
template void convolve(const ConvolutionGeometry&, const double*, const double*, const double*,
                       double*);
template void input_gradient(const ConvolutionGeometry&, const float*, const float*, float*);
template void input_gradient(const ConvolutionGeometry&, const double*, const double*, double*);
template void weight_gradient(const ConvolutionGeometry&, const float*, const float*, float*);
template void weight_gradient(const ConvolutionGeometry&, const double*, const double*, double*);

}  // namespace plait::cpu::unfolded
