#include "backend/cpu/blocked_gemm.h"
#include "core/element.h"
#include "core/fail.h"
#include "operator/elementwise/fused.h"
#include "operator/linalg/product_sum.h"

namespace plait {
namespace {

/// The first product, and the others.
struct Sum {
  /// Without `reads_scales`, it reads no element.
  Sum(const KernelCall& call, const Attributes& attributes, bool reads_scales = true) {
    const Buffer* own = call.inputs.data() + 1;
    for (const auto& constants : attributes.as<ProductSumAttrs>().scales) {
      const auto scale = [&](int index) {
        const Buffer& given = own[2 + index];
        return static_cast<float>(given.present() && reads_scales
                                      ? load_scalar(given.address, given.dtype).as<double>()
                                      : constants[index]);
      };
      terms.push_back({cpu::first_matrix(own[0]), cpu::first_matrix(own[1]), scale(0) * scale(1)});
      own += kInputsOfProduct;
    }
    const auto& [a, b, alpha] = terms[0];
    first = {.a = a,
             .b = b,
             .c = {call.outputs[0], a.rows, b.columns},
             .alpha = alpha,
             .bias = call.inputs[0]};
  }

  [[nodiscard]] std::span<const cpu::ProductTerm> others() const {
    return {terms.data() + 1, terms.size() - 1};
  }

  SmallVector<cpu::ProductTerm, 8> terms;
  cpu::Product first;
};

void sum_products(const KernelCall& call) {
  const Sum sum(call, call.attributes);
  cpu::blocked_gemm(sum.first, sum.others());
}

void sum_products_and_finish(const KernelCall& call) {
  const Sum sum(call, call.attrs<FusedAttrs>().own);
  cpu::with_epilogue(sum.first, cpu::Epilogue(call).formula(), 0,
                     [&](const cpu::Product& first) { cpu::blocked_gemm(first, sum.others()); });
}

}  // namespace

const Operator kProductSum({
    .name = "product_sum",
    .infer = [](Inference& /*call*/) { fail(ErrorKind::kRuntime, "only compile calls it"); },
    .cpu = {.run = sum_products,
            .workspace =
                [](const KernelCall& call, Device /*device*/) {
                  const Sum sum(call, call.attributes, /*reads_scales=*/false);
                  return cpu::blocked_gemm_workspace(sum.first, sum.others());
                },
            .fusions = {.with_epilogue = sum_products_and_finish, .stores_as = stores_unrounded}},
    .multiply_adds =
        [](std::span<const Shape> inputs, const Shape& result) {
          Dim depth = 0;
          for (std::size_t i = 1; i < inputs.size(); i += kInputsOfProduct)
            depth = depth + (inputs[i].ndim() == 2 ? inputs[i][1] : 0);
          return result.numel() * depth;
        },
});

}  // namespace plait
