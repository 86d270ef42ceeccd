// No function asks for these results, so the tests call the GPU's kernels themselves.

#include <gtest/gtest.h>

#include "plait/cuda.h"
#include "plait/ops/creation.h"
#include "tensor/kernel_operation.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

/// The float32 result of an operator's kernel on a GPU.
std::vector<double> wide_result(std::string_view name, const TensorList& inputs,
                                const Shape& shape) {
  const Device device = inputs[0].device();
  const Tensor result = allocate_tensor(shape, float32, device);
  DeviceContext& context = context_of(device);
  for (const Operator* op : all_operators()) {
    if (op->name != name) continue;
    auto operation =
        std::make_unique<KernelOperation>(*op, op->kernel_on(DeviceType::kCuda).run, Attributes(),
                                          context, context.compute_stream, false);
    for (const Tensor& input : inputs) operation->add_input(input, Access::kRead);
    operation->add_output(result);
    KernelOperation::push(std::move(operation));
  }
  return result.to_vector<double>();
}

TEST(CudaProducts, HalvesGiveAFloat32ResultWithAllItsDigits) {
  if (!cuda::is_available()) GTEST_SKIP() << "needs a GPU, or the shim";
  for (const DType dtype : {bfloat16, float16}) {
    const auto filled = [&](const Shape& shape, double value) {
      return full(shape, value, {.dtype = dtype, .device = Device("cuda:0")});
    };
    // Neither dtype holds 4097 or 4097.5.
    EXPECT_EQ(wide_result("matmul", {filled({8, 4097}, 1), filled({4097, 16}, 1)}, {8, 16}),
              std::vector<double>(128, 4097));
    EXPECT_EQ(
        wide_result("linear", {filled({8, 4097}, 1), filled({16, 4097}, 1), filled({16}, 0.5)},
                    {8, 16}),
        std::vector<double>(128, 4097.5));
  }
}

}  // namespace
}  // namespace plait
