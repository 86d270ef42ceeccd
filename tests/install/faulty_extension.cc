// An extension that makes the mistakes which test_extension.py asks for, through the environment
// and through its function's argument.

#include <plait/extension.h>

#include <cstdlib>

namespace {

const char* setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

struct FaultAttrs {
  std::int64_t fault;

  bool operator==(const FaultAttrs&) const = default;
};

const plait::cuda::KernelSource kSource("__global__ void fill(float* y) { *y = 1; }");

void kernel(const plait::KernelCall& call) {
  const std::int64_t fault = call.attrs<FaultAttrs>().fault;
  const plait::Buffer& y = call.outputs[0];
  if (fault == 0) {
    plait::cpu::parallel_for(2, 1, [&](std::int64_t /*begin*/, std::int64_t end) {
      if (end == 2) plait::throw_error(plait::ErrorKind::kIndex, "row ", 1, " of ", y.sizes);
    });
  }
  kSource.launch(fault == 1 ? "missing" : "fill", {y}, {.grid = {1}, .block = {1}});
}

const plait::Operator kFaulty({
    .name = setting("OPERATOR", "faulty"),
    .infer = [](plait::Inference& call) { call.add_output(call.shape(0), call.dtype(0)); },
    .cpu = {.run = kernel},
});

const plait::KernelRegistration kOnGpu(plait::DeviceType::kCuda,
                                       {setting("KERNEL_FOR", setting("OPERATOR", "faulty"))},
                                       {.run = kernel});

}  // namespace

plait::Tensor faulty(const plait::Tensor& x, std::int64_t fault) {
  PLAIT_FUNCTION(faulty, setting("SIGNATURE", "faulty(x, fault)"), "", x, fault);
  return plait::invoke(kFaulty, {x}, FaultAttrs{fault})[0];
}
