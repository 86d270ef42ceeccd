#include "backend/cuda/launch.h"
#include "core/fail.h"
#include "operator/normalization/running_statistics.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

void update_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<RunningStatisticsAttrs>();
  if (attrs.is_empty()) return;
  const Buffer& moments = call.inputs[0];
  const Buffer& mean = call.inputs[1];
  const Buffer& variance = call.inputs[2];
  launch("operator/normalization/running_statistics.cuh",
         fmt::format("update_running_statistics<{}, {}, {}>", type_name(moments.dtype),
                     type_name(mean.dtype), type_name(variance.dtype)),
         {.grid = 1, .block = 512}, current_gate(), mean.numel(), moments.address,
         attrs.rule(call.inputs[3].data<std::int64_t>()), mean.address, variance.address);
}

const KernelRegistration kUpdate(DeviceType::kCuda, {"batch_norm_update"}, {.run = update_kernel});

}  // namespace
}  // namespace plait::cuda
