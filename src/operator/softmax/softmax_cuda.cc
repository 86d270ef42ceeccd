#include <fmt/format.h>

#include "backend/cuda/tiling.h"
#include "operator/softmax/softmax.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

template <class... Inputs>
void launch_on_lines(std::string_view kernel, bool is_log, const KernelCall& call,
                     const Inputs&... inputs) {
  const Buffer& output = call.outputs[0];
  const auto [outer, length, inner] = softmax_extents(call);
  const int width = inner == 1 ? pack_width(output.dtype, length, {&output, &inputs...}) : 1;
  const Tiling tiling = whole_lines({.outer = outer,
                                     .length = length / width,
                                     .inner = inner,
                                     .pack_bytes = width * itemsize(output.dtype)});
  launch("operator/softmax/softmax.cuh",
         fmt::format("{}<{}, {}, {}>", kernel, type_name(output.dtype), width, is_log),
         shape_of(tiling), tiling, inputs.address..., output.address);
}

template <bool kLog>
void forward(const KernelCall& call) {
  launch_on_lines("softmax", kLog, call, call.inputs[0]);
}

template <bool kLog>
void backward(const KernelCall& call) {
  launch_on_lines("softmax_backward", kLog, call, call.inputs[0], call.inputs[1]);
}

const KernelRegistration kSoftmax(DeviceType::kCuda, {"softmax"}, {.run = forward<false>});
const KernelRegistration kLogSoftmax(DeviceType::kCuda, {"log_softmax"}, {.run = forward<true>});
const KernelRegistration kBackward(DeviceType::kCuda, {"softmax_backward"},
                                   {.run = backward<false>});
const KernelRegistration kLogBackward(DeviceType::kCuda, {"log_softmax_backward"},
                                      {.run = backward<true>});

}  // namespace
}  // namespace plait::cuda
