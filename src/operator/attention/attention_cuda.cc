// The filter keeps to what cuDNN does right in both directions, judging by shapes alone. Operands
// that lie in a way that it cannot read are copied.

#include <algorithm>
#include <array>
#include <optional>

#include "backend/cuda/context.h"
#include "backend/cuda/cudnn.h"
#include "backend/cuda/cudnn_attention.h"
#include "backend/cuda/evaluate.h"
#include "backend/cuda/scratch_array.h"
#include "operator/attention/attention.h"
#include "plait/cuda.h"
#include "plait/extension/kernel.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

using In = AttentionInput;

/// Rows start on multiples of 16 bytes.
constexpr std::int64_t kRowAlignment = 8;
constexpr std::int64_t kLargestOffset = 0x7fffffff;

/// These can also repeat the backward pass bit for bit.
bool has_fused_attention(Device device) {
  const int generation = static_cast<Context&>(context_of(device)).properties.capability / 10;
  if (generation == 9) return cudnn_version_number() >= 91200;
  return (generation == 8 || generation == 10 || generation == 12) &&
         cudnn_version_number() >= 91801;
}

bool are_fusable(const Ints& query, const Ints& key, const Ints& value, bool is_causal) {
  constexpr std::int64_t kMostBlocks = 65535;
  constexpr std::int64_t kWidestHead = 128;
  // cuDNN compiles kernels for each shape, which shorter sequences do not repay.
  constexpr std::int64_t kShortest = 16;
  const std::int64_t queries = query[2];
  const std::int64_t keys = key[2];
  const std::int64_t width = query[3];
  // Without the causal mask, the backward pass on Hopper counts the padding of a half-full tile
  // among the keys, which gives NaN for a query whose scores are all very low.
  const bool has_safe_lengths = is_causal ? queries == keys : keys % 128 != 64;
  return product(query) > 0 &&
         product(query) / queries * std::max(queries, keys) < kLargestOffset &&
         std::max(query[0], query[1]) <= kMostBlocks && std::min(queries, keys) >= kShortest &&
         has_safe_lengths && width == value[3] && width % kRowAlignment == 0 &&
         width <= kWidestHead;
}

/// With no mask, and at least one key, no query is left with nothing to attend to.
bool accepts(Inputs inputs, const Attributes& attributes) {
  const auto& attrs = attributes.as<AttentionAttrs>();
  const Tensor& query = inputs[In::kQuery];
  // cuDNN finds the greatest score before it scales, and scales in float32.
  const bool has_usable_scale = attrs.scale >= 0x1p-64 && attrs.scale <= 0x1p64;
  return is_half(query.dtype()) && !inputs[In::kMask].defined() && !inputs[In::kBounds].defined() &&
         has_usable_scale &&
         are_fusable(query.shape().sizes(), inputs[In::kKey].shape().sizes(),
                     inputs[In::kValue].shape().sizes(), attrs.is_causal) &&
         has_fused_attention(query.device());
}

/// The same elements. Axes of length 1 get the strides that they have in `order`.
Buffer with_plain_strides(Buffer x, const AxisOrder& order) {
  std::int64_t span = 1;
  for (int place = x.ndim(); place-- > 0;) {
    const int axis = static_cast<int>(order[place]);
    if (x.size(axis) == 1) x.strides[axis] = span;
    span = std::max(span, x.size(axis) * x.stride(axis));
  }
  return x;
}

bool suits_cudnn(const Buffer& x) {
  const auto is_usable = [](std::int64_t stride) {
    return stride > 0 && stride % kRowAlignment == 0 && stride < kLargestOffset;
  };
  return x.stride(3) == 1 && std::all_of(x.strides.begin(), x.strides.end() - 1, is_usable) &&
         is_aligned(x.address, kLibraryAlignment) && !may_overlap_itself(x.sizes, x.strides) &&
         extent_of(x.sizes, x.strides).end < kLargestOffset;
}

/// One call of cuDNN, whose arrays are added in the order of `AttentionProblem::Array`.
class Pass {
 public:
  Pass(const KernelCall& call, bool must_repeat)
      : problem_{.dtype = call.inputs[In::kQuery].dtype,
                 .arrays = {},
                 .scale = static_cast<float>(call.attrs<AttentionAttrs>().scale),
                 .is_causal = call.attrs<AttentionAttrs>().is_causal,
                 .must_repeat = must_repeat} {}

  void add_input(const Buffer& given) {
    const Buffer x = with_plain_strides(given, heads_inside_length());
    add(suits_cudnn(x) ? x : copy_of(x, heads_inside_length()));
  }
  void add_output(const Buffer& x) { add(with_plain_strides(x, heads_inside_length())); }
  /// Only a part of the forward's can be out of line, and the backward pass only reads that.
  void add_statistics(Buffer x) {
    x.sizes.push_back(1);
    x.strides.push_back(1);
    const AxisOrder order = {0, 1, 2, 3};
    const bool is_usable = is_aligned(x.address, kLibraryAlignment) && is_dense(x.sizes, x.strides);
    add(is_usable ? with_plain_strides(x, order) : copy_of(x, order));
  }

  void run() const { cudnn_attend(problem_, {addresses_.data(), problem_.arrays.size()}); }

 private:
  static constexpr std::size_t kMostArrays = AttentionProblem::kValueGradient + 1;

  Buffer copy_of(const Buffer& x, const AxisOrder& order) {
    const Buffer& own = copies_[problem_.arrays.size()].emplace(x.dtype, x.sizes, order).buffer();
    copy(x, own);
    return with_plain_strides(own, order);
  }

  void add(const Buffer& x) {
    addresses_[problem_.arrays.size()] = x.address;
    problem_.arrays.push_back({.sizes = {x.size(0), x.size(1), x.size(2), x.size(3)},
                               .strides = {x.stride(0), x.stride(1), x.stride(2), x.stride(3)}});
  }

  AttentionProblem problem_;
  std::array<void*, kMostArrays> addresses_ = {};
  std::array<std::optional<ScratchArray>, kMostArrays> copies_;
};

void attention_kernel(const KernelCall& call) {
  Pass pass(call, /*must_repeat=*/false);
  for (const int input : {In::kQuery, In::kKey, In::kValue}) pass.add_input(call.inputs[input]);
  pass.add_output(call.outputs[0]);
  pass.add_statistics(call.outputs[1]);
  pass.run();
}

/// To repeat, cuDNN keeps the gradient of every score in its workspace. The batch goes in parts to
/// hold that to 1 GiB, or else to one sample's.
std::int64_t samples_at_once(const Buffer& query, const Buffer& key) {
  constexpr std::int64_t kMostScores = std::int64_t{1} << 29;
  const std::int64_t most =
      std::max<std::int64_t>(kMostScores / (query.size(1) * query.size(2) * key.size(2)), 1);
  return ceil_div(query.size(0), ceil_div(query.size(0), most));
}

void attention_backward_kernel(const KernelCall& call) {
  const Buffer& query = call.inputs[In::kQuery];
  const bool must_repeat = get_repeatable();
  const std::int64_t batch = query.size(0);
  const std::int64_t step = must_repeat ? samples_at_once(query, call.inputs[In::kKey]) : batch;
  for (std::int64_t first = 0; first < batch; first += step) {
    const auto part = [&](const Buffer& x) {
      return x.narrowed(0, first, std::min(step, batch - first));
    };
    Pass pass(call, must_repeat);
    for (const int input : {In::kQuery, In::kKey, In::kValue, In::kOutput}) {
      pass.add_input(part(call.inputs[input]));
    }
    pass.add_statistics(part(call.inputs[In::kLogSumExp]));
    pass.add_input(part(call.inputs[In::kOutputGradient]));
    for (const Buffer& gradient : call.outputs) pass.add_output(part(gradient));
    pass.run();
  }
}

/// An estimate, for forecasts: float32 sums, and two bytes for each score of a part of the batch.
std::int64_t backward_workspace(const KernelCall& call, Device /*device*/) {
  const Buffer& query = call.inputs[AttentionInput::kQuery];
  const std::int64_t of_sample =
      2 * query.size(1) * query.size(2) * call.inputs[AttentionInput::kKey].size(2);
  const std::int64_t scores =
      std::min(query.size(0) * of_sample, std::max(of_sample, std::int64_t{1} << 30));
  return operand_bytes(call) / 2 + (get_repeatable() ? scores : 0);
}

const KernelRegistration kAttention(DeviceType::kCuda, {"attention"},
                                    {.run = attention_kernel, .accepts = accepts});
const KernelRegistration kAttentionBackward(DeviceType::kCuda, {"attention_backward"},
                                            {.run = attention_backward_kernel,
                                             .workspace = backward_workspace});

}  // namespace
}  // namespace plait::cuda
