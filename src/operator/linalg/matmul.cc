#include "operator/linalg/matmul.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/linalg.h"
#include "plait/ops/manipulation.h"
#include "tensor/autocast.h"
#include "tensor/loss_term.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

Shape batch_of(const Shape& shape) { return shape.slice(0, std::max(shape.ndim() - 2, 0)); }

/// The shape of the product of matrices or vectors, with a vector still counted as a matrix.
Shape product_shape(const Shape& a, const Shape& b) {
  const Dim depth = b[std::max(b.ndim() - 2, 0)];
  if (!a.back().matches(depth)) {
    fail(ErrorKind::kValue, "the summed axes have lengths {} and {}", a.back(), depth);
  }
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  shape.push_back(a.ndim() > 1 ? a[a.ndim() - 2] : 1);
  shape.push_back(b.ndim() > 1 ? b.back() : 1);
  return shape;
}

void infer_matmul(Inference& call) {
  call.add_output(product_shape(call.shape(0), call.shape(1)), call.dtype(0),
                  call.attrs<MatmulAttrs>().order);
  if (call.needs_gradient(0)) call.keep_input(1);
  if (call.needs_gradient(1)) call.keep_input(0);
}

/// The gradient of an input, `left.mT() @ right`, in that input's layout.
Tensor factor_gradient(const GradientCall& call, int input, const Tensor& left,
                       const Tensor& right) {
  const Shape& shape = call.input_shape(input);
  const AxisOrder order = call.input_order(input);
  const int ndim = std::max(left.ndim(), right.ndim());
  if (ndim > 2 && batch_of(shape).numel().matches(1)) {
    // One matrix served the whole batch, so the sum over the batch joins the product's own.
    const AxisOrder matrix_order = order.back() == shape.ndim() - 1 ? row_major() : Ints{1, 0};
    return matmul_in_order(stack_rows(left).mT(), stack_rows(right), matrix_order).reshape(shape);
  }
  // Autograd sums over the axes that broadcasting added, which go outermost.
  const int added = ndim - shape.ndim();
  AxisOrder widened = Axes().resolve(added);
  for (const std::int64_t axis : order) widened.push_back(axis + added);
  return matmul_in_order(left.mT(), right, widened);
}

TensorList matmul_gradient(const GradientCall& call) {
  const Tensor grad = call.grad();
  return {call.needs(0) ? factor_gradient(call, 0, grad.mT(), call.input(1).mT()) : Tensor(),
          call.needs(1) ? factor_gradient(call, 1, call.input(0), grad) : Tensor()};
}

bool has_contiguous_rows_or_columns(const Buffer& matrices) {
  const auto is_contiguous = [&](int axis) {
    return matrices.size(axis) > 1 && matrices.stride(axis) == 1;
  };
  return is_contiguous(-2) || is_contiguous(-1);
}

const Operator kMatmul({
    .name = "matmul",
    .infer = infer_matmul,
    .cpu = {.run = cpu::matmul_kernel,
            .workspace = cpu::matmul_workspace,
            .fusions = {.with_epilogue = cpu::fused_matmul_kernel,
                        .writes_layout = has_contiguous_rows_or_columns,
                        .stores_as = stores_unrounded,
                        .rounded_input = 1,
                        .may_mix_dtypes = cpu::gemm_may_mix_dtypes,
                        .product = Fusions::Product::kPlain}},
    .gradient = matmul_gradient,
    .multiply_adds = [](std::span<const Shape> inputs,
                        const Shape& result) { return result.numel() * inputs[0].back(); },
    .autocast = Autocast::kLower,
});

/// Vectors are checked before they are reshaped, so that an error shows what the caller passed.
void check_vector_product(const Tensor& x1, const Tensor& x2) {
  try {
    if (x1.ndim() == 0 || x2.ndim() == 0) fail(ErrorKind::kValue, "needs at least one axis");
    product_shape(x1.shape(), x2.shape());
  } catch (const Error& error) {
    fail(error.kind(), "matmul: {}; received {}, {}", error.what(), describe(x1), describe(x2));
  }
}

}  // namespace

Tensor matmul_in_order(const Tensor& a, const Tensor& b, const AxisOrder& order) {
  return invoke(kMatmul, {a, b}, MatmulAttrs{order})[0];
}

Tensor stack_rows(const Tensor& x) {
  return x.ndim() == 2 ? x : x.reshape({x.shape().slice(0, x.ndim() - 1).numel(), x.shape(-1)});
}

Tensor matmul(const Tensor& x1, const Tensor& x2) {
  PLAIT_FUNCTION_IN(kPlait, matmul, "matmul(x1, x2)",
                    "The matrix product over the last two axes; the others broadcast. A vector "
                    "counts as a row on the left and as a column on the right.",
                    x1, x2);
  const DType dtype = autocast(promote_types(x1.dtype(), x2.dtype()), kMatmul.autocast);
  if (x1.ndim() >= 2 && x2.ndim() >= 2) {
    return matmul_in_order(x1.astype(dtype), x2.astype(dtype), row_major());
  }
  check_vector_product(x1, x2);
  const Tensor product =
      matmul(x1.ndim() == 1 ? expand_dims(x1, 0) : x1, x2.ndim() == 1 ? expand_dims(x2, 1) : x2);
  Shape shape = batch_of(product.shape());
  if (x1.ndim() > 1) shape.push_back(product.shape(-2));
  if (x2.ndim() > 1) shape.push_back(product.shape(-1));
  return autograd::after_contraction(product.reshape(shape), std::array{x1, x2});
}

}  // namespace plait
