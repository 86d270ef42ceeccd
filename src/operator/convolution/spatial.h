#pragma once

#include <string_view>

#include "operator/convolution/size_arguments.h"
#include "plait/nn/functional/sizes.h"

/// Lets the operators on images serve inputs with one or three spatial axes.
namespace plait {

using nn::functional::PaddingSizes;
using nn::functional::Size2;
using nn::functional::Sizes;

/// A value for each of `axes` axes. Throws unless they are at least `lowest` and fit in 32 bits.
Ints for_each_axis(std::string_view name, const Sizes& setting, int axes, std::int64_t lowest);
/// The setting for the images of `as_images`. `neutral` is for the one row that a sequence has.
Size2 for_images(const Ints& setting, std::int64_t neutral);

/// `input` with a batch axis. Throws unless it has `axes` spatial axes after its channels.
Tensor with_batch(const Tensor& input, int axes);

/// A batch with one to three spatial axes as a batch of images: a sequence is one row, and each
/// plane of a volume is an image. It is a view of a batch that lies channels-last.
Tensor as_images(const Tensor& batch);
/// The reverse, for `images` that were computed from a batch of shape `source`.
Tensor from_images(const Tensor& images, const Shape& source);

}  // namespace plait
