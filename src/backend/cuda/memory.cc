#include "backend/cuda/memory.h"

#include <cstdlib>
#include <optional>

#include "core/byte_size.h"
#include "core/fail.h"

namespace plait::cuda {
namespace {

class GpuAllocator final : public engine::Allocator {
 public:
  explicit GpuAllocator(CUcontext context) : context_(context) {}

  void* allocate(std::int64_t bytes) override {
    const ContextScope scope(context_);
    CUdeviceptr address = 0;
    const CUresult result = PLAIT_DRIVER(cuMemAlloc)(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    // A GPU that has faulted must not pass for a full one.
    check(result, "cuMemAlloc");
    return reinterpret_cast<void*>(address);
  }

  void free(void* data, std::int64_t /*bytes*/, const engine::StreamPositions& touched) override {
    for (const engine::StreamPosition mark : touched) engine::Stream::wait_in_place(mark);
    const ContextScope scope(context_);
    PLAIT_DRIVER(cuMemFree)(device_address(data));
  }

 private:
  CUcontext context_;
};

/// Nothing if the variable is unset or empty. A limit of 0 bytes means none.
std::optional<engine::MemoryLimit> limit_from(const std::string& variable, std::int64_t whole) {
  const char* text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return std::nullopt;
  return engine::MemoryLimit{naming_errors(variable, [&] { return parse_byte_size(text, whole); }),
                             fmt::format("{}={}", variable, text)};
}

/// What is left of a share for tensors, after the context and the code that libraries will load.
engine::MemoryLimit ceiling_within(const engine::MemoryLimit& share) {
  constexpr std::int64_t kTypicalContextBytes = std::int64_t{600} << 20;
  constexpr std::int64_t kLibraryBytes = std::int64_t{192} << 20;
  std::size_t free = 0;
  std::size_t total = 0;
  // HAMi answers for the share, or fails when it is exceeded. Without HAMi the answer is for the
  // whole GPU, other processes included, and says nothing of ours.
  const bool is_known = PLAIT_DRIVER(cuMemGetInfo)(&free, &total) == CUDA_SUCCESS &&
                        std::cmp_less_equal(total, share.bytes);
  const std::int64_t reserved =
      kLibraryBytes +
      (is_known ? share.bytes - static_cast<std::int64_t>(free) : kTypicalContextBytes);
  return {std::max<std::int64_t>(share.bytes - reserved, 0),
          fmt::format("{} less {} for the context and libraries", share.source,
                      describe_bytes(reserved))};
}

}  // namespace

std::optional<engine::MemoryLimit> share_of(int index, std::int64_t total_bytes) {
  auto share = limit_from(fmt::format("CUDA_DEVICE_MEMORY_LIMIT_{}", index), total_bytes);
  if (!share || share->bytes == 0) share = limit_from("CUDA_DEVICE_MEMORY_LIMIT", total_bytes);
  return share && share->bytes > 0 ? share : std::nullopt;
}

engine::MemoryPool make_pool(Device device, CUcontext context, std::int64_t total_bytes) {
  const std::optional<engine::MemoryLimit> share = share_of(device.index(), total_bytes);
  if (share) total_bytes = std::min(total_bytes, share->bytes);
  engine::MemoryPool pool(to_string(device), std::make_unique<GpuAllocator>(context), total_bytes,
                          total_bytes, share ? ceiling_within(*share) : engine::MemoryLimit());
  if (const auto own = limit_from("PLAIT_CUDA_MEMORY_LIMIT", total_bytes); own && own->bytes > 0)
    pool.set_limit(*own);
  return pool;
}

}  // namespace plait::cuda
