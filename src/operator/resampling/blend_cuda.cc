#include <fmt/format.h>

#include "backend/cuda/tiling.h"
#include "operator/resampling/blend.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

void blend_kernel(const KernelCall& call) {
  const Buffer& source = call.inputs[0];
  const Buffer& result = call.outputs[0];
  const BlendExtents extents = blend_extents(call);
  const int width = pack_width(source.dtype, extents.inner, {&source, &result});
  const std::int64_t count = result.numel() / width;
  launch("operator/resampling/blend.cuh",
         fmt::format("blend<{}, {}>", type_name(source.dtype), width), striding_over(count),
         source.address, call.inputs[1].address, call.inputs[2].address, result.address, count,
         extents.source, extents.result, extents.inner / width);
}

const KernelRegistration kBlend(DeviceType::kCuda, {"blend"}, {.run = blend_kernel});

}  // namespace
}  // namespace plait::cuda
