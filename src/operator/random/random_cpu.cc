#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/cpu/copy.h"
#include "backend/cpu/threads.h"
#include "core/element.h"
#include "core/philox.h"
#include "operator/random/distributions.h"
#include "operator/random/random.h"
#include "plait/extension/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/random/random_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using distributions::Word;

static_assert(std::endian::native == std::endian::little, "words are read from blocks in memory");

/// Words are made and used in batches that stay in the first-level cache.
constexpr std::int64_t kBatchBytes = 4096;
constexpr std::int64_t kBlockBytes = sizeof(PhiloxBlock);

/// Writes `count` blocks, rounded up to whole vectors, to `batch`.
///
/// Each 64-bit lane works on one block, and holds one of its words in its low half. The high halves
/// are junk that the multiplication never reads, which saves all shuffles within the rounds.
HWY_NOINLINE void philox_blocks(RandomState draw, std::int64_t first, std::int64_t count,
                                std::byte* batch) {
  const hn::CappedTag<std::uint64_t, 8> d;
  const hn::CappedTag<std::uint32_t, 16> halves;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto low_half = hn::Set(d, 0xffffffffU);
  auto blocks = hn::Add(hn::Iota(d, 0), hn::Set(d, first));
  for (std::int64_t i = 0; i < count; i += lanes) {
    auto w0 = blocks;
    auto w1 = hn::ShiftRight<32>(blocks);
    auto w2 = hn::Set(d, draw.offset);
    auto w3 = hn::Set(d, draw.offset >> 32);
#pragma GCC unroll 10
    for (std::uint64_t round = 0; round < kPhiloxRounds; ++round) {
      const auto p0 = hn::MulEven(hn::BitCast(halves, w0), hn::Set(halves, kPhiloxMultiplier0));
      const auto p1 = hn::MulEven(hn::BitCast(halves, w2), hn::Set(halves, kPhiloxMultiplier1));
      const auto key0 = hn::Set(d, draw.seed + round * kPhiloxKeyStep0);
      const auto key1 = hn::Set(d, (draw.seed >> 32) + round * kPhiloxKeyStep1);
      w0 = hn::Xor3(hn::ShiftRight<32>(p1), w1, key0);
      w2 = hn::Xor3(hn::ShiftRight<32>(p0), w3, key1);
      w1 = p1;
      w3 = p0;
    }
    hn::StoreInterleaved2(hn::OrAnd(hn::ShiftLeft<32>(w1), w0, low_half),
                          hn::OrAnd(hn::ShiftLeft<32>(w3), w2, low_half), d,
                          reinterpret_cast<std::uint64_t*>(batch + i * kBlockBytes));
    blocks = hn::Add(blocks, hn::Set(d, lanes));
  }
}

/// The words of a range of elements, a batch at a time. A batch holds whole blocks, so it may be
/// read past `count()` to the end of the last one.
template <class W>
class Batches {
 public:
  /// `begin` is the first word of a block.
  Batches(RandomState draw, std::int64_t begin, std::int64_t end)
      : draw_(draw), start_(begin), end_(end) {}

  /// Moves to the next batch, or returns false if there is none.
  bool next() {
    start_ += count_;
    count_ = std::min(end_ - start_, kBatchBytes / kWordBytes);
    constexpr std::int64_t kWordsInBlock = kBlockBytes / kWordBytes;
    philox_blocks(draw_, start_ / kWordsInBlock, ceil_div(count_, kWordsInBlock), bytes_);
    return count_ > 0;
  }
  [[nodiscard]] std::int64_t start() const { return start_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  W operator[](std::int64_t index) const {
    W word;
    std::memcpy(&word, bytes_ + index * kWordBytes, sizeof(W));
    return word;
  }

 private:
  static constexpr std::int64_t kWordBytes = sizeof(W);

  RandomState draw_;
  std::int64_t start_;
  std::int64_t end_;
  std::int64_t count_ = 0;
  alignas(64) std::byte bytes_[kBatchBytes];
};

/// The type in which values for `T` are computed.
template <class T>
using RealFor = std::conditional_t<std::is_class_v<T>, float, T>;

template <class T>
void fill_uniform(RandomState draw, std::int64_t begin, std::int64_t end, T* values) {
  using Real = RealFor<T>;
  for (Batches<Word<Real>> words(draw, begin, end); words.next();) {
    T* HWY_RESTRICT out = values + words.start();
    const std::int64_t count = words.count();
    for (std::int64_t i = 0; i < count; ++i) {
      Real value = distributions::uniform_from<Real>(words[i]);
      if constexpr (std::is_class_v<T>) {
        value = distributions::keep_leading_bits(value, std::is_same_v<T, Float16> ? 11 : 8);
      }
      out[i] = convert<T>(value);
    }
  }
}

template <class T>
void fill_normal(RandomState draw, std::int64_t begin, std::int64_t end, T* values) {
  using Real = RealFor<T>;
  // An odd count leaves half a pair, which the output has no room for.
  Real normals[kBatchBytes / sizeof(Real)];
  for (Batches<Word<Real>> words(draw, begin, end); words.next();) {
    const std::int64_t count = words.count();
    for (std::int64_t i = 0; i < count; i += 2) {
      const auto pair = distributions::normals_from<Real>(words[i], words[i + 1]);
      normals[i] = pair.first;
      normals[i + 1] = pair.second;
    }
    T* out = values + words.start();
    for (std::int64_t i = 0; i < count; ++i) out[i] = convert<T>(normals[i]);
  }
}

}  // namespace

// These fill the elements from `begin` to `end` of a row-major array.

void sample_uniform(const KernelCall& call, std::int64_t begin, std::int64_t end, void* values) {
  visit_dtype(call.outputs[0].dtype, [&]<class T>() {
    if constexpr (!std::is_integral_v<T> && !std::is_same_v<T, Bool>) {
      fill_uniform(call.draw, begin, end, static_cast<T*>(values));
    }
  });
}

void sample_normal(const KernelCall& call, std::int64_t begin, std::int64_t end, void* values) {
  visit_dtype(call.outputs[0].dtype, [&]<class T>() {
    if constexpr (!std::is_integral_v<T> && !std::is_same_v<T, Bool>) {
      fill_normal(call.draw, begin, end, static_cast<T*>(values));
    }
  });
}

void sample_integers(const KernelCall& call, std::int64_t begin, std::int64_t end, void* values) {
  const auto low = static_cast<std::uint64_t>(call.attrs<RandintAttrs>().low);
  const std::uint64_t span = static_cast<std::uint64_t>(call.attrs<RandintAttrs>().high) - low;
  for (Batches<PhiloxBlock> blocks(call.draw, begin, end); blocks.next();) {
    auto* out = static_cast<std::int64_t*>(values) + blocks.start();
    const std::int64_t count = blocks.count();
    for (std::int64_t i = 0; i < count; ++i) {
      out[i] = static_cast<std::int64_t>(low + uniform_below(blocks[i], span));
    }
  }
}

void fill_mask(RandomState draw, std::int64_t threshold, std::int64_t first, std::int64_t count,
               std::uint8_t* mask) {
  if (threshold > std::numeric_limits<std::uint32_t>::max()) {
    std::fill_n(mask, count, 0);
    return;
  }
  const auto lowest_kept = static_cast<std::uint32_t>(threshold);
  constexpr std::int64_t kWordsInBlock = kBlockBytes / sizeof(lowest_kept);
  for (Batches<std::uint32_t> words(draw, first - first % kWordsInBlock, first + count);
       words.next();) {
    std::uint8_t* HWY_RESTRICT out = mask + (words.start() - first);
    const std::int64_t end = words.count();
    for (std::int64_t i = std::max<std::int64_t>(first - words.start(), 0); i < end; ++i)
      out[i] = words[i] >= lowest_kept ? 1 : 0;
  }
}

void sample_mask(const KernelCall& call, std::int64_t begin, std::int64_t end, void* values) {
  const auto* given = call.inputs.empty() ? nullptr : call.inputs[0].data<std::uint64_t>();
  fill_mask(given != nullptr ? RandomState{given[0], given[1]} : call.draw,
            call.attrs<DropoutMaskAttrs>().threshold, begin, end - begin,
            static_cast<std::uint8_t*>(values) + begin);
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(sample_uniform);
HWY_EXPORT(sample_normal);
HWY_EXPORT(sample_integers);
HWY_EXPORT(sample_mask);
HWY_EXPORT(fill_mask);

namespace cpu {
namespace {

using Sampler = void (*)(const KernelCall&, std::int64_t, std::int64_t, void*);

void sample_row_major(const KernelCall& call, Sampler sampler, void* values) {
  // Each thread starts on a block, and on a cache line.
  constexpr std::int64_t kGroup = 64;
  const std::int64_t count = call.outputs[0].numel();
  parallel_for(ceil_div(count, kGroup), grain_for(4 * kGroup),
               [&](std::int64_t begin, std::int64_t end) {
                 sampler(call, begin * kGroup, std::min(end * kGroup, count), values);
               });
}

void sample(const KernelCall& call, Sampler sampler) {
  const Buffer& output = call.outputs[0];
  if (is_dense(output.sizes, output.strides)) {
    sample_row_major(call, sampler, output.address);
    return;
  }
  // A block serves neighbours in row-major order, so moving its values is cheaper than making it
  // again for each of them.
  const Scratch scratch(output.numel() * itemsize(output.dtype));
  sample_row_major(call, sampler, scratch.data<void>());
  copy({.address = scratch.data<std::byte>(),
        .dtype = output.dtype,
        .sizes = output.sizes,
        .strides = dense_strides(output.sizes)},
       output);
}

}  // namespace
}  // namespace cpu

void cpu::rand_kernel(const KernelCall& call) {
  sample(call, HWY_DYNAMIC_DISPATCH(sample_uniform));
}
void cpu::randn_kernel(const KernelCall& call) {
  sample(call, HWY_DYNAMIC_DISPATCH(sample_normal));
}
void cpu::randint_kernel(const KernelCall& call) {
  sample(call, HWY_DYNAMIC_DISPATCH(sample_integers));
}
void cpu::dropout_mask_kernel(const KernelCall& call) {
  sample(call, HWY_DYNAMIC_DISPATCH(sample_mask));
}

void cpu::fill_dropout_mask(RandomState draw, double p, std::int64_t first, std::int64_t count,
                            std::uint8_t* mask) {
  HWY_DYNAMIC_DISPATCH(fill_mask)(draw, dropout_threshold(p), first, count, mask);
}

void cpu::randperm_kernel(const KernelCall& call) {
  const Buffer& output = call.outputs[0];
  fill_permutation({output.data<std::int64_t>(), static_cast<std::size_t>(output.numel())},
                   call.draw.seed, call.draw.offset);
}

std::int64_t cpu::dropout_mask_workspace(const KernelCall& call, Device /*device*/) {
  const Buffer& mask = call.outputs[0];
  if (is_dense(mask.sizes, mask.strides)) return 0;
  return engine::MemoryPool::capacity_for(mask.numel() * itemsize(mask.dtype));
}

}  // namespace plait
#endif
