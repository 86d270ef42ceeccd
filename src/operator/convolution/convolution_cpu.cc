// Each pass goes to the first of these that takes it: Winograd's algorithm, direct tile products,
// oneDNN, and unfolded patches. The first two are for the processors and shapes on which they beat
// oneDNN, and the last takes everything. bfloat16 goes to oneDNN, or else through float32 copies.

#include <algorithm>

#include "backend/cpu/onednn.h"
#include "backend/cpu/widened_call.h"
#include "core/element.h"
#include "operator/convolution/convolution.h"
#include "operator/convolution/direct_cpu.h"
#include "operator/convolution/unfolded_cpu.h"
#include "operator/convolution/winograd_cpu.h"
#include "operator/elementwise/fused.h"
#include "plait/extension/kernel.h"

namespace plait::cpu {
namespace {

using Pass = ConvolutionPass;

ConvolutionGeometry geometry_of(Pass pass, const KernelCall& call, const Attributes& attributes) {
  const auto& attrs = attributes.as<ConvolutionAttrs>();
  const Buffer& first = call.inputs[0];
  const Buffer& second = call.inputs[1];
  const Buffer& result = call.outputs[0];
  if (pass == Pass::kForward) return convolution_geometry(attrs, first, second, result);
  if (pass == Pass::kInputGradient) return convolution_geometry(attrs, result, second, first);
  return convolution_geometry(attrs, second, result, first);
}

bool suits_tuned_code(const KernelCall& call, const ConvolutionGeometry& geometry) {
  return call.outputs[0].dtype == float32 && !geometry.has_empty_array();
}

/// Calls `pass` on the inputs' elements, then the result's, and then `last`.
template <class T, Pass kPass>
auto run(const auto& pass, const KernelCall& call, const ConvolutionGeometry& geometry,
         auto... last) {
  const auto input = [&](int index) { return call.inputs[index].data<const T>(); };
  T* result = call.outputs[0].data<T>();
  if constexpr (kPass == Pass::kForward) {
    return pass(geometry, input(0), input(1), input(2), result, last...);
  } else {
    return pass(geometry, input(0), input(1), result, last...);
  }
}

/// The functions that can do one pass. The first two take `last` as well.
template <Pass kPass, auto kWinograd, auto kDirect, auto kOneDnn, auto kBFloat16, auto kFloat,
          auto kDouble>
struct Algorithms {
  /// Returns true if one of the first two did it.
  static bool run_first(const KernelCall& call, const Attributes& attributes, auto... last) {
    const ConvolutionGeometry geometry = geometry_of(kPass, call, attributes);
    if (call.outputs[0].dtype == bfloat16) {
      if (geometry.has_empty_array() || !run<BFloat16, kPass>(kBFloat16, call, geometry)) {
        const WidenedCall widened(call, kPass == Pass::kForward ? 3 : 2);
        run_first(widened.call(), attributes, decltype(last)()...);
        widened.finish();
      }
      return false;
    }
    if (suits_tuned_code(call, geometry)) {
      if (run<float, kPass>(kWinograd, call, geometry, last...) ||
          run<float, kPass>(kDirect, call, geometry, last...)) {
        return true;
      }
      if (run<float, kPass>(kOneDnn, call, geometry)) return false;
    }
    call.outputs[0].dtype == float32 ? run<float, kPass>(kFloat, call, geometry)
                                     : run<double, kPass>(kDouble, call, geometry);
    return false;
  }

  static void run_fused(const KernelCall& call) {
    const Epilogue epilogue(call);
    if (!run_first(call, call.attrs<FusedAttrs>().own, epilogue.formula()))
      epilogue.formula()->run();
  }
};

using Forward =
    Algorithms<Pass::kForward, winograd::convolve, direct::convolve, onednn::convolve<float>,
               onednn::convolve<BFloat16>, unfolded::convolve<float>, unfolded::convolve<double>>;
using InputGradient =
    Algorithms<Pass::kInputGradient, winograd::input_gradient, direct::input_gradient,
               onednn::input_gradient<float>, onednn::input_gradient<BFloat16>,
               unfolded::input_gradient<float>, unfolded::input_gradient<double>>;
using WeightGradient =
    Algorithms<Pass::kWeightGradient, winograd::weight_gradient, direct::weight_gradient,
               onednn::weight_gradient<float>, onednn::weight_gradient<BFloat16>,
               unfolded::weight_gradient<float>, unfolded::weight_gradient<double>>;

template <Pass kPass>
std::int64_t workspace(const KernelCall& call) {
  const ConvolutionGeometry geometry = geometry_of(kPass, call, call.attributes);
  if (geometry.has_empty_array()) return 0;
  if (call.outputs[0].dtype == bfloat16) {
    if (const auto bytes = onednn::workspace(kPass, geometry, bfloat16)) return *bytes;
    return WidenedCall::bytes_for(call) + workspace<kPass>(WidenedCall::describe(call));
  }
  if (suits_tuned_code(call, geometry)) {
    // The direct algorithm takes over what Winograd's refuses for its values, such as a mask.
    const auto own =
        std::max(winograd::workspace(kPass, geometry), direct::workspace(kPass, geometry));
    if (own) return *own;
    if (const auto bytes = onednn::workspace(kPass, geometry, float32)) return *bytes;
  }
  return unfolded::workspace(kPass, geometry, call.outputs[0].dtype);
}

}  // namespace

void conv2d_kernel(const KernelCall& call) { Forward::run_first(call, call.attributes, nullptr); }

void conv2d_input_gradient_kernel(const KernelCall& call) {
  InputGradient::run_first(call, call.attributes, nullptr);
}

void conv2d_weight_gradient_kernel(const KernelCall& call) {
  WeightGradient::run_first(call, call.attributes);
}

void fused_conv2d_kernel(const KernelCall& call) { Forward::run_fused(call); }

void fused_conv2d_input_gradient_kernel(const KernelCall& call) { InputGradient::run_fused(call); }

std::int64_t conv2d_workspace(const KernelCall& call, Device /*device*/) {
  return workspace<Pass::kForward>(call);
}

std::int64_t conv2d_input_gradient_workspace(const KernelCall& call, Device /*device*/) {
  return workspace<Pass::kInputGradient>(call);
}

std::int64_t conv2d_weight_gradient_workspace(const KernelCall& call, Device /*device*/) {
  return workspace<Pass::kWeightGradient>(call);
}

}  // namespace plait::cpu
