#include "tensor/copy.h"

#include "backend/cpu/copy.h"
#include "backend/cpu/evaluate.h"
#include "core/element.h"
#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "tensor/elementwise_attrs.h"
#include "tensor/tape.h"
#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

void copy_kernel(const KernelCall& call) { cpu::copy(call.inputs[0], call.outputs[0]); }
void assign_kernel(const KernelCall& call) { cpu::copy(call.inputs[1], call.inputs[0]); }
void fill_kernel(const KernelCall& call) {
  cpu::fill(call.inputs[0], call.attrs<FillAttrs>().value);
}

struct CopyAttrs {
  DType dtype;
  AxisOrder order;

  bool operator==(const CopyAttrs&) const = default;
};

ElementwiseAttrs as_copy(const Attributes& /*attributes*/, DType source, DType result) {
  return copy_formula(source, result);
}

TensorList pass_gradient_on(const GradientCall& call) { return {call.grad()}; }

const Operator kAssign({
    .name = "assign",
    .infer =
        [](Inference& call) {
          check_assignable(call.shape(1), call.shape(0));
          call.mutate(0, Access::kOverwrite);
        },
    .cpu = {.run = assign_kernel},
    .as_formula = as_copy,
});

const Operator kFill({
    .name = "fill",
    .infer =
        [](Inference& call) {
          check_fits(call.dtype(0), call.attrs<FillAttrs>().value);
          call.mutate(0, Access::kOverwrite);
        },
    .cpu = {.run = fill_kernel},
    .as_formula =
        [](const Attributes& attributes, DType /*source*/, DType result) {
          return fill_formula(attributes.as<FillAttrs>().value, result);
        },
});

/// Runs `write`, which overwrites `target` with `value`, and tells autograd.
template <class Write>
void recording_write(const Tensor& target, const Tensor& value, const Write& write) {
  const bool recorded = write_needs_recording(target, value);
  if (recorded) {
    tape().check_write(target);
    if (const StaticTracer* tracer = static_tracer();
        tracer != nullptr && !tracer->is_local(target)) {
      refuse_while_static("a tracked write to an argument, or to a tensor from outside,",
                          "write under no_grad, detach the value, or copy the target first");
    }
  }
  {
    const NoGrad no_grad;
    write();
  }
  if (recorded) tape().record_write(target, value);
}

Tensor copied(const Tensor& x) {
  PLAIT_FUNCTION_IN(kMethod, copied, "copy(x)",
                    "A copy with memory of its own, through which gradients flow.", x);
  return copy_as(x, x.dtype(), memory_order(x));
}

Tensor converted(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  PLAIT_FUNCTION_IN(kNowhere, converted, "astype(x, dtype)", "", x, dtype);
  return copy_as(x, dtype, memory_order(x));
}

void overwrite(const Tensor& x, const Operand& value) {
  PLAIT_FUNCTION_IN(
      kMethod, overwrite, "assign(x, value)",
      "Overwrites the elements with `value`, broadcast and converted, as `x[...] = value` does.", x,
      value);
  if (!value.is_tensor()) {
    return recording_write(x, {}, [&] { invoke(kFill, {x}, FillAttrs{value.scalar()}); });
  }
  recording_write(x, value.tensor(), [&] {
    const Tensor near = value.tensor().to(x.device());
    invoke(kAssign, {x, may_overlap(x, near) ? near.copy() : near});
  });
}

}  // namespace

const Operator kCopy({
    .name = "copy",
    .infer =
        [](Inference& call) {
          const auto& [dtype, order] = call.attrs<CopyAttrs>();
          call.add_output(call.shape(0), dtype, order);
        },
    .cpu = {.run = copy_kernel},
    .gradient = pass_gradient_on,
    .as_formula = as_copy,
});

const Operator kTransfer({
    .name = "transfer",
    .infer =
        [](Inference& call) {
          const AxisOrder order = memory_order(call.input(0));
          call.require_layout(0, order);
          call.set_device(call.attrs<TransferAttrs>().target);
          call.add_output(call.shape(0), call.dtype(0), order);
        },
    .cpu = {.run = copy_kernel},
    .gradient = pass_gradient_on,
});

ElementwiseAttrs copy_formula(DType source, DType result) {
  return {&expr::identity_formula(), conversion_dtype(source, result), result, {std::nullopt}};
}

ElementwiseAttrs fill_formula(Scalar value, DType result) {
  return {&expr::identity_formula(), compute_dtype(result), result, {round_to(result, value)}};
}

void check_assignable(const Shape& value, const Shape& target) {
  bool fits = value.ndim() <= target.ndim();
  for (int back = 1; fits && back <= value.ndim(); ++back) {
    const Dim length = value[value.ndim() - back];
    fits = length.matches(1) || length.matches(target[target.ndim() - back]);
  }
  if (!fits) fail(ErrorKind::kValue, "shape {} does not broadcast to shape {}", value, target);
}

Tensor copy_as(const Tensor& x, DType dtype, const AxisOrder& order) {
  return invoke(kCopy, {x}, CopyAttrs{.dtype = dtype, .order = order})[0];
}

Tensor Tensor::copy() const { return copied(*this); }

Tensor Tensor::astype(DType new_dtype) const { return converted(*this, new_dtype); }

Tensor Tensor::to(Device device) const {
  const Device source = this->device();
  // A graph runs on one device, which is chosen when it is called.
  if (device == source || sym::wants_node(*this)) return *this;
  const bool unlike_accelerators =
      !device.is_cpu() && !source.is_cpu() && device.type() != source.type();
  if (unlike_accelerators) return to(Device()).to(device);
  return invoke(kTransfer, {*this}, TransferAttrs{source, device})[0];
}

void Tensor::assign(const Tensor& value) const { overwrite(*this, value); }
void Tensor::assign(Scalar value) const { overwrite(*this, value); }

}  // namespace plait
