#include <fmt/format.h>

#include "backend/cuda/tiling.h"
#include "core/element.h"
#include "operator/normalization/batch_norm.h"
#include "operator/normalization/parameter_cuda.h"

namespace plait::cuda {
namespace {

constexpr std::string_view kFile = "operator/normalization/batch_norm.cuh";
/// As the kernels' launch bounds say.
constexpr int kBlocksPerMultiprocessor = 3;

/// What the launches of one call share. batch_norm.cuh describes them.
class Passes {
 public:
  /// `arrays` are the others that have the shape of `x`.
  Passes(const Buffer& x, std::initializer_list<const Buffer*> arrays, bool takes_sums)
      : type_(type_name(x.dtype)),
        channels_(x.size(1)),
        wide_bytes_(itemsize(compute_dtype(x.dtype))),
        width_(
            std::min(pack_width(x.dtype, channels_, {&x}), pack_width(x.dtype, channels_, arrays))),
        tiling_(split_lines({.length = x.numel() / channels_,
                             .inner = channels_ / width_,
                             .pack_bytes = width_ * itemsize(x.dtype)},
                            kBlocksPerMultiprocessor)),
        chunks_(takes_sums && x.numel() > 0 ? tiling_.chunks : 0),
        memory_((kTableRows + kPartialsPerChunk * chunks_) * channels_ * wide_bytes_) {}

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] std::byte* table() const { return memory_.data<std::byte>(); }
  [[nodiscard]] std::byte* partials() const {
    return table() + kTableRows * channels_ * wide_bytes_;
  }

  /// `options` are the kernel's template arguments after the width, each after a comma.
  template <class... Args>
  void sum(std::string_view kernel, std::string_view options, const Args&... args) const {
    if (chunks_ == 0) return;
    launch(kFile, fmt::format("{}<{}, {}{}>", kernel, type_, width_, options), shape_of(tiling_),
           tiling_, args...);
  }

  template <class... Args>
  void plan(std::string_view kernel, const Args&... args) const {
    // Only latency counts here. A thread reads a chunk's partial sums together, and counting them
    // all allows narrower tiles, whose larger teams need fewer turns.
    const Tiling tiling = whole_lines(
        {.length = chunks_, .inner = channels_, .pack_bytes = kPartialsPerChunk * wide_bytes_});
    launch(kFile, fmt::format("{}<{}>", kernel, type_), shape_of(tiling), tiling, args..., table());
  }

  void map(const Buffer& x, const Buffer& g, const Buffer& relu_output, bool relu,
           const Buffer& result) const {
    if (result.numel() == 0) return;
    launch(kFile,
           fmt::format("map_channels<{}, {}, {}, {}, {}>", type_, width_, x.present(), g.present(),
                       relu_output.present()),
           shape_of(tiling_), tiling_, x.address, g.address, relu_output.address, table(), relu,
           result.address);
  }

 private:
  static constexpr std::int64_t kTableRows = 4;
  static constexpr std::int64_t kPartialsPerChunk = 3;

  std::string_view type_;
  std::int64_t channels_;
  std::int64_t wide_bytes_;
  int width_;
  Tiling tiling_;
  std::int64_t chunks_;
  Scratch memory_;
};

void batch_norm(const KernelCall& call) {
  const auto [eps, relu, cpu_ceiling] = call.attrs<BatchNormAttrs>();
  const Buffer& x = call.inputs[0];
  const Buffer& mean = call.inputs[3];
  const Buffer residual = call.inputs[BatchNormInput::kResidual];
  const Buffer& result = call.outputs[0];
  const Passes passes(x, {&residual, &result}, !mean.present());
  passes.sum("sum_channels", "", x.address, passes.partials());
  passes.plan("plan_batch_norm", passes.tiling(), passes.partials(), parameter_of(call.inputs[1]),
              parameter_of(call.inputs[2]), parameter_of(mean), parameter_of(call.inputs[4]), eps,
              call.outputs[1].address);
  passes.map(x, residual, {}, relu, result);
}

void batch_norm_backward(const KernelCall& call) {
  const auto [eps, training, wanted, cpu_relu, cpu_ceiling] = call.attrs<BatchNormBackwardAttrs>();
  const Buffer& g = call.inputs[0];
  const Buffer& x = call.inputs[1];
  const Buffer& moments = call.inputs[3];
  const Buffer relu_output = call.inputs[NormalizationBackwardInput::kReluResult];
  const Buffer& result = call.outputs[0];
  const Passes passes(x, {&g, &relu_output, &result}, training || wanted.parameters);
  passes.sum("sum_gradients", relu_output.present() ? ", true" : ", false", x.address, g.address,
             relu_output.address, moments.address, passes.partials());
  passes.plan("plan_batch_norm_backward", passes.tiling().length, passes.partials(),
              parameter_of(call.inputs[2]), moments.address, eps,
              wanted.parameters ? call.outputs[1].address : nullptr, call.outputs[2].address);
  passes.map(training ? x : Buffer(), g, relu_output, false, result);
}

const KernelRegistration kForward(DeviceType::kCuda, {"batch_norm"},
                                  {.run = batch_norm, .fusions = kBatchNormFusions});
const KernelRegistration kBackward(
    DeviceType::kCuda, {"batch_norm_backward"},
    {.run = batch_norm_backward,
     .fusions = {.relu_result_input = NormalizationBackwardInput::kReluResult}});

}  // namespace
}  // namespace plait::cuda
