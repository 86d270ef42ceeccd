#include "backend/cpu/cpu_context.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "backend/cpu/openmp_team.h"
#include "backend/cpu/platform.h"
#include "backend/cpu/processor.h"
#include "backend/cpu/threads.h"
#include "core/fail.h"

namespace plait::cpu {
namespace {

/// Large blocks are mapped directly, so that freeing one really gives its memory back.
class HostAllocator final : public engine::Allocator {
 public:
  void* allocate(std::int64_t bytes) override {
    if (bytes < kMappedBytes) return std::aligned_alloc(64, bytes);
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    if (bytes >= kHugePageBytes) madvise(data, bytes, MADV_HUGEPAGE);
    return data;
  }

  void free(void* data, std::int64_t bytes, const engine::StreamPositions& touched) override {
    for (const engine::StreamPosition mark : touched) engine::Stream::wait_in_place(mark);
    if (bytes < kMappedBytes) {
      std::free(data);
    } else {
      munmap(data, bytes);
    }
  }

 private:
  static constexpr std::int64_t kMappedBytes = std::int64_t{256} << 10;
  static constexpr std::int64_t kHugePageBytes = std::int64_t{2} << 20;
};

class CpuContext final : public DeviceContext {
 public:
  explicit CpuContext(Device device)
      : DeviceContext(engine::Stream::create(fmt::format("{} compute", device)),
                      engine::Stream::create(fmt::format("{} copy", device)),
                      make_host_pool(device)),
        index_(device.index()) {}

  [[nodiscard]] DeviceType kernel_type() const override { return DeviceType::kCpu; }

  int schedule(engine::Operation& operation) override {
    const ThreadShare share = claim_threads(index_);
    operation.prefers_worker = operation.is_long && share.devices > 1;
    return share.threads;
  }

  void launch(const Launch& launch) override {
    const FullTeams full_teams;
    const KernelScope scope(launch.threads, pool);
    launch.call();
  }

 private:
  int index_;
};

}  // namespace

DeviceContext* create_context(Device device) { return new CpuContext(device); }

engine::MemoryPool make_host_pool(Device device) {
  // Every device that runs the CPU's kernels starts here.
  [[maybe_unused]] static const bool kIsLimited = (limit_vector_code(), true);
  const std::int64_t physical_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return {to_string(device), std::make_unique<HostAllocator>(), physical_bytes, physical_bytes / 4};
}

}  // namespace plait::cpu
