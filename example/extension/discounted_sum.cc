#include "discounted_sum.h"

#include <plait/extension.h>

namespace example {
namespace {

using plait::Buffer;
using plait::ErrorKind;

struct DiscountAttrs {
  double decay;
  bool reverse;

  bool operator==(const DiscountAttrs&) const = default;
};

void infer(plait::Inference& call) {
  const double decay = call.attrs<DiscountAttrs>().decay;
  if (!(decay >= 0 && decay <= 1)) {
    plait::throw_error(ErrorKind::kValue, "decay must lie in [0, 1]; received ", decay);
  }
  if (call.input(0).ndim() == 0) plait::throw_error(ErrorKind::kValue, "x needs an axis");
  call.require_layout(0);
  call.add_output(call.shape(0), call.common_float_dtype({0}));
}

void run_on_cpu(const plait::KernelCall& call) {
  const auto& attrs = call.attrs<DiscountAttrs>();
  const Buffer& x = call.inputs[0];
  const Buffer& y = call.outputs[0];
  const std::int64_t length = x.size(-1);
  plait::visit_float(x.dtype, [&]<class T>() {
    const auto sum_rows = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        double total = 0;
        for (std::int64_t step = 0; step < length; ++step) {
          const std::int64_t i = row * length + (attrs.reverse ? length - 1 - step : step);
          total = x.data<T>()[i] + attrs.decay * total;
          y.data<T>()[i] = static_cast<T>(total);
        }
      }
    };
    plait::cpu::parallel_for(x.numel() / length, plait::cpu::grain_for(length), sum_rows);
  });
}

plait::TensorList gradient(const plait::GradientCall& call) {
  const auto& attrs = call.attrs<DiscountAttrs>();
  return {discounted_sum(call.grad(), attrs.decay, !attrs.reverse)};
}

const plait::Operator kDiscountedSum({
    .name = "discounted_sum",
    .infer = infer,
    .cpu = {.run = run_on_cpu, .widens_halves = true},
    .gradient = gradient,
});

// The GPU's kernel, which is optional. Each thread sums one row.

const plait::cuda::KernelSource kSource(R"(
template <class T>
__global__ void sum_rows(const T* x, T* y, long long rows, long long length, double decay,
                         bool reverse) {
  const long long row = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (row >= rows) return;
  double total = 0;
  for (long long step = 0; step < length; ++step) {
    const long long i = row * length + (reverse ? length - 1 - step : step);
    total = x[i] + decay * total;
    y[i] = static_cast<T>(total);
  }
})");

void run_on_gpu(const plait::KernelCall& call) {
  const auto& attrs = call.attrs<DiscountAttrs>();
  const Buffer& x = call.inputs[0];
  const std::int64_t length = x.size(-1);
  const std::int64_t rows = x.numel() / length;
  kSource.launch("sum_rows<" + plait::cuda::source_type(x.dtype) + ">",
                 {x, call.outputs[0], rows, length, attrs.decay, attrs.reverse},
                 {.grid = {plait::ceil_div(rows, 128)}, .block = {128}});
}

const plait::KernelRegistration kOnGpu(plait::DeviceType::kCuda, {"discounted_sum"},
                                       {.run = run_on_gpu, .widens_halves = true});

}  // namespace

plait::Tensor discounted_sum(const plait::Tensor& x, double decay, bool reverse) {
  PLAIT_FUNCTION(discounted_sum, "discounted_sum(x, decay=0.99, *, reverse=False)",
                 "Along the last axis, y[i] = x[i] + decay * y[i - 1], or that from the end.", x,
                 decay, reverse);
  return plait::invoke(kDiscountedSum, {x}, DiscountAttrs{decay, reverse})[0];
}

}  // namespace example
