#include "operator/linalg/decomposition.h"
#include "operator/linalg/lapack_call.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/linalg.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/matrices.h"

namespace plait::linalg {
namespace {

/// A number for each matrix, shaped to scale it.
Tensor per_matrix(const Tensor& x) { return expand_dims(expand_dims(x, -1), -1); }

const Operator kCofactors({
    .name = "linalg.cofactors",
    .infer =
        [](Inference& call) {
          require_matrices(call);
          add_matrices(call, call.input(0).shape(-1), call.input(0).shape(-1));
          call.keep_input(0);
          call.keep_output(0);
        },
    .cpu = {.run = cpu::cofactors_kernel},
    .gradient = [](const GradientCall& call) -> TensorList {
      const Tensor cofactors = call.output();
      const Tensor inverse = inv(call.input(0)).mT();
      return {(call.grad() * cofactors).sum({-2, -1}, true) * inverse -
              matmul(cofactors, matmul(call.grad().mT(), inverse))};
    },
});

OperatorSpec determinant(std::string_view name, decltype(OperatorSpec::gradient) gradient) {
  return {.name = name,
          .infer =
              [](Inference& call) {
                require_matrices(call);
                for (int i = 0; i < 3; ++i) call.add_output(batch_of(call.shape(0)), float64);
                call.keep_input(0);
              },
          .cpu = {.run = cpu::determinant_kernel},
          .gradient = gradient};
}

// Each function differentiates only the result that it returns.
const Operator kDet(determinant("linalg.det", [](const GradientCall& call) -> TensorList {
  return {per_matrix(call.grad(0)) * invoke(kCofactors, {call.input(0)})[0]};
}));
const Operator kLogDet(determinant("linalg.slogdet", [](const GradientCall& call) -> TensorList {
  return {per_matrix(call.grad(2)) * inv(call.input(0)).mT()};
}));

}  // namespace

Tensor det(const Tensor& x) {
  PLAIT_FUNCTION_IN(kLinalg, det, "linalg.det(x)", "The determinant of each matrix. CPU only.", x);
  return rounded_to_input(invoke(kDet, {square_matrices(kDet, x)})[0], x.dtype());
}

std::pair<Tensor, Tensor> slogdet(const Tensor& x) {
  PLAIT_FUNCTION_IN(kLinalg, slogdet, "linalg.slogdet(x)",
                    "The sign and the logarithm, which `plait.linalg.slogdet` names.", x);
  const Outputs results = invoke(kLogDet, {square_matrices(kLogDet, x)});
  return {rounded_to_input(results[1], x.dtype()), rounded_to_input(results[2], x.dtype())};
}

}  // namespace plait::linalg
