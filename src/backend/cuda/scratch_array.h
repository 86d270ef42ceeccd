#pragma once

#include <optional>

#include "backend/cuda/launch.h"
#include "plait/extension/buffer.h"

/// Memory for the operands and the work of kernels, and of NVIDIA's libraries.
namespace plait::cuda {

/// No library's algorithm asks more of an operand's address.
inline constexpr std::int64_t kLibraryAlignment = 16;

/// The greatest power of two, up to `kLibraryAlignment`, that divides an address.
inline std::int64_t alignment_of(const void* address) {
  const auto bits = static_cast<std::int64_t>(device_address(address)) | kLibraryAlignment;
  return bits & -bits;
}

/// A dense, uninitialised array in `Scratch`, to stand in for one whose layout will not do.
class ScratchArray {
 public:
  ScratchArray(DType dtype, const Ints& sizes, const AxisOrder& order = {})
      : memory_(product(sizes) * itemsize(dtype)),
        buffer_{.address = memory_.data<std::byte>(),
                .dtype = dtype,
                .sizes = sizes,
                .strides = dense_strides(sizes, order)} {}

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Scratch memory_;
  Buffer buffer_;
};

/// `Scratch` that takes nothing, and is null, if it has no bytes.
class Workspace {
 public:
  explicit Workspace(std::int64_t bytes) {
    if (bytes > 0) memory_.emplace(bytes);
  }

  [[nodiscard]] void* data() const { return memory_ ? memory_->data<void>() : nullptr; }

 private:
  std::optional<Scratch> memory_;
};

}  // namespace plait::cuda
