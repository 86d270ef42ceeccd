#include "operator/elementwise/elementwise.h"

#include <algorithm>
#include <ranges>

#include "backend/cpu/evaluate.h"
#include "core/element.h"
#include "core/fail.h"
#include "core/scoped_value.h"
#include "operator/elementwise/in_place.h"
#include "operator/elementwise/spelled_out.h"
#include "operator/elementwise/traced_number.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "tensor/autocast.h"
#include "tensor/copy.h"
#include "tensor/symbolic/phase.h"
#include "tensor/tape.h"

namespace plait {
namespace {

void elementwise_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  cpu::evaluate(*attrs.formula, attrs.compute, attrs.arguments(call.inputs.data()),
                call.outputs[0]);
}

void elementwise_in_place_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  cpu::evaluate(*attrs.formula, attrs.compute, attrs.arguments(call.inputs.data() + 1),
                call.inputs[0]);
}

/// 0 for bool, 1 for integers and 2 for floats.
int kind_of(DType dtype) { return is_floating(dtype) ? 2 : static_cast<int>(dtype != bool_); }

/// Numbers change the tensors' dtype only if they are of a higher kind.
DType promoted_dtype(std::span<const Operand> operands) {
  DType tensors = bool_;
  DType numbers = bool_;
  for (const Operand& operand : operands) {
    if (operand.is_tensor() && is_traced_number(operand.tensor())) {
      numbers = float32;
    } else if (operand.is_tensor()) {
      const DType dtype = operand.tensor().impl().dtype;
      tensors = tensors == bool_ || tensors == dtype ? dtype : promote_types(tensors, dtype);
    } else {
      numbers = std::max(numbers, operand.scalar().default_dtype());
    }
  }
  return kind_of(numbers) > kind_of(tensors) ? numbers : tensors;
}

Shape broadcast_inputs(const Inference& call) {
  Shape shape = call.shape(0);
  for (int i = 1; i < call.input_count(); ++i) {
    if (call.shape(i) != shape) shape = broadcast_shapes(shape, call.shape(i));
  }
  return shape;
}

/// The order of the first input that was not broadcast.
AxisOrder result_order(const Inference& call, const Shape& shape) {
  if (shape.ndim() < 2 || sym::has_no_values(call.input(0))) return row_major();
  const Ints sizes = shape.sizes();
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.shape(i) != shape) continue;
    const Ints& strides = call.input(i).strides();
    if (is_dense(sizes, strides)) break;
    if (!may_overlap_itself(sizes, strides)) return memory_order(sizes, strides);
  }
  return row_major();
}

/// For each argument of the formula, the number of its input, or -1 for a number.
SmallVector<int, 4> inputs_of_arguments(const ElementwiseAttrs& attrs) {
  SmallVector<int, 4> inputs;
  int next = 0;
  for (const auto& scalar : attrs.scalars) inputs.push_back(scalar ? -1 : next++);
  return inputs;
}

/// Calls `visit(input)` for each input that the wanted gradients read, and with -1 where they read
/// the result. `is_wanted(input)` says whose gradients those are.
template <class IsWanted, class Visit>
void for_each_kept(const ElementwiseAttrs& attrs, const IsWanted& is_wanted, const Visit& visit) {
  const expr::Formula& formula = *attrs.formula;
  const SmallVector<int, 4> inputs = inputs_of_arguments(attrs);
  for (int argument = 0; argument < formula.arity(); ++argument) {
    if (inputs[argument] < 0 || !is_wanted(inputs[argument])) continue;
    for (const int source : formula.partial(argument).sources) {
      if (source == formula.result_source()) visit(-1);
      if (source < formula.arity() && inputs[source] >= 0) visit(inputs[source]);
    }
  }
}

void infer_elementwise(Inference& call) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  const expr::Formula& formula = *attrs.formula;
  Shape shape = broadcast_inputs(call);
  AxisOrder order = result_order(call, shape);
  call.add_output(std::move(shape), attrs.result, std::move(order));
  if (attrs.compute == int64 && formula.can_fail_on_integers()) call.set_can_fail();

  for_each_kept(
      attrs, [&](int input) { return call.needs_gradient(input); },
      [&](int kept) { kept < 0 ? call.keep_output(0) : call.keep_input(kept); });
}

ElementwiseAttrs own_formula(const Attributes& attributes, DType /*source*/, DType /*result*/) {
  return attributes.as<ElementwiseAttrs>();
}

TensorList differentiate_elementwise(const GradientCall& call);

/// The derivative of any elementwise operator, itself included.
const Operator kDerivative({
    .name = "elementwise_derivative",
    .infer = infer_elementwise,
    .gradient = differentiate_elementwise,
    .as_formula = own_formula,
    .shares_kernels_with = &kElementwise,
});

Tensor partial_gradient(const GradientCall& call, int argument) {
  const auto& attrs = call.attrs<ElementwiseAttrs>();
  const expr::Formula& formula = *attrs.formula;
  const expr::Formula::Partial& partial = formula.partial(argument);
  if (!partial.formula) return zeros_like(call.grad());
  if (partial.formula->steps().empty()) return call.grad();

  const SmallVector<int, 4> inputs = inputs_of_arguments(attrs);
  ElementwiseAttrs derived = {
      .formula = partial.formula.get(), .compute = attrs.compute, .result = attrs.result};
  SmallVector<Tensor, 4> operands;
  for (const int source : partial.sources) {
    derived.scalars.push_back(source < formula.arity() ? attrs.scalars[source] : std::nullopt);
    if (source == formula.cotangent_source()) {
      operands.push_back(call.grad());
    } else if (source == formula.result_source()) {
      operands.push_back(call.output());
    } else if (inputs[source] >= 0) {
      operands.push_back(call.input(inputs[source]));
    }
  }
  return invoke(kDerivative, operands, std::move(derived))[0];
}

TensorList differentiate_elementwise(const GradientCall& call) {
  TensorList gradients;
  int argument = 0;
  for (const int input : inputs_of_arguments(call.attrs<ElementwiseAttrs>())) {
    if (input >= 0)
      gradients.push_back(call.needs(input) ? partial_gradient(call, argument) : Tensor());
    ++argument;
  }
  return gradients;
}

/// The target of the `overwrite_by_formula` that this thread is in, or null.
thread_local const Tensor* overwritten = nullptr;

/// Whether a transposing copy of `x` would be faster than the CPU's strided reads.
bool is_worth_transposing(const Tensor& x, const Tensor& target) {
  constexpr std::int64_t kFewestElements = 1 << 14;
  if (x.strides() == target.strides() || x.shape() != target.shape() ||
      x.device().type() != DeviceType::kCpu || x.size().value_or(0) < kFewestElements)
    return false;
  const auto contiguous_axis = [](const Tensor& y) {
    int axis = y.ndim() - 1;
    while (axis >= 0 && (y.strides()[axis] != 1 || y.shape(axis) == 1)) --axis;
    return axis;
  };
  const int own = contiguous_axis(x);
  const int wanted = contiguous_axis(target);
  return own >= 0 && wanted >= 0 && x.strides()[wanted] > 1;
}

/// `operands` are the target, and then the formula's tensors.
void run_in_place(std::span<Tensor> operands, const Attributes& attributes) {
  const Tensor& target = operands[0];
  for (Tensor& x : operands.subspan(1)) {
    if (x.is(target)) continue;
    if (is_worth_transposing(x, target)) {
      x = copy_as(x, x.dtype(), memory_order(target));
    } else if (may_overlap(target, x) && !same_elements(target, x)) {
      x = x.copy();
    }
  }
  invoke(kElementwiseInPlace, operands, attributes);
}

/// Whether the result is just like `target`, and nothing can leave it half written.
bool can_write_into(const Tensor& target, Inputs inputs, const ElementwiseAttrs& attrs) {
  if (attrs.result != target.dtype() ||
      (attrs.compute == int64 && attrs.formula->can_fail_on_integers()))
    return false;
  return std::ranges::all_of(inputs, [&](const Tensor& x) {
    return std::ranges::equal(
        x.shape() | std::views::reverse,
        target.shape() | std::views::reverse | std::views::take(x.ndim()),
        [](Dim own, Dim length) { return own.matches(1) || own.matches(length); });
  });
}

/// Copies the inputs that a gradient will read after `target` has been overwritten.
void protect_kept_inputs(const Tensor& target, std::span<Tensor> inputs,
                         const ElementwiseAttrs& attrs) {
  for_each_kept(
      attrs, [&](int input) { return inputs[input].requires_grad(); },
      [&](int kept) {
        if (kept >= 0 && inputs[kept].impl().storage == target.impl().storage)
          inputs[kept] = inputs[kept].copy();
      });
}

}  // namespace

const Operator kElementwise({
    .name = "elementwise",
    .infer = infer_elementwise,
    .cpu = {.run = elementwise_kernel},
    .as_formula = own_formula,
});

const Operator kElementwiseInPlace({
    .name = "elementwise_in_place",
    .infer = [](Inference& call) { call.mutate(0); },
    .cpu = {.run = elementwise_in_place_kernel},
    .as_formula = own_formula,
});

void check_in_place_result(const Tensor& target, const Shape& shape, DType dtype) {
  if (shape != target.shape()) {
    fail(ErrorKind::kValue, "a result of shape {} cannot be written in place to {}", shape,
         describe(target));
  }
  if (kind_of(dtype) > kind_of(target.dtype())) {
    fail(ErrorKind::kType, "a {} result cannot be written in place to {}", dtype, describe(target));
  }
}

Elementwise::Elementwise(std::string_view name, DTypeRule rule, expr::Formula& formula)
    : Operator(
          {.name = name,
           .infer = infer_elementwise,
           .gradient = rule.typing == Typing::kComparison ? nullptr : differentiate_elementwise,
           .as_formula = own_formula,
           .autocast = rule.autocast,
           .shares_kernels_with = &kElementwise}),
      rule_(rule),
      formula_(formula),
      node_(rule.is_inner ? nullptr : &DeclaredFunction::declare(node_declaration())) {}

/// Graph files call the operands x1, x2 and so on.
Declaration Elementwise::node_declaration() const {
  std::string operands;
  for (int i = 1; i <= formula_.arity(); ++i)
    operands += fmt::format("{}x{}", i > 1 ? ", " : "", i);
  return {.signature = fmt::format("{}({})", name, operands),
          .types = std::vector<Declaration::ParameterType>(formula_.arity()),
          .run = [this](const sym::Argument::List& arguments, const sym::CallContext& context) {
            SmallVector<Operand, 3> values;
            for (const sym::Argument& argument : arguments) {
              values.push_back(sym::read_argument<Operand>(argument, context));
            }
            return FunctionResult(call(values));
          }};
}

ElementwiseAttrs Elementwise::resolve(std::span<const Operand> operands,
                                      TensorOperands& tensors) const {
  const bool selects = rule_.typing == Typing::kSelection;
  if (selects && (!operands[0].is_tensor() || operands[0].tensor().dtype() != bool_)) {
    fail(ErrorKind::kType, "the condition must be bool; received {}",
         operands[0].is_tensor() ? describe(operands[0].tensor()) : "a number");
  }
  const DType common = plait::autocast(promoted_dtype(operands.subspan(selects ? 1 : 0)), autocast);
  if ((rule_.typing == Typing::kNumeric && common == bool_) ||
      (rule_.typing == Typing::kIntegral && is_floating(common))) {
    fail(ErrorKind::kType, "it is not defined for {}", common);
  }
  const bool compares = rule_.typing == Typing::kComparison;
  ElementwiseAttrs attrs = {
      .formula = &formula_, .compute = compute_dtype(common), .result = compares ? bool_ : common};
  if (rule_.typing == Typing::kFloating && !is_floating(common)) {
    attrs.compute = float64;
    attrs.result = float32;
  }
  if (rule_.computes_in_float64) attrs.compute = float64;
  // A vector holds twice as many of these.
  if (common == bool_ && attrs.compute == int64 && rule_.typing != Typing::kIntegral)
    attrs.compute = float32;
  for (const Operand& operand : operands) {
    // Large integers would compare equal to their neighbours in float32.
    if (compares && is_floating(common) && operand.is_tensor() &&
        is_integer(operand.tensor().dtype())) {
      attrs.compute = float64;
    }
  }
  for (const Operand& operand : operands) {
    if (operand.is_tensor()) {
      tensors.emplace_back(operand.tensor());
      attrs.scalars.emplace_back();
    } else if (compares && attrs.compute == float32) {
      attrs.scalars.emplace_back(round_to(common, operand.scalar()));
    } else {
      check_fits(attrs.result, operand.scalar());
      attrs.scalars.emplace_back(operand.scalar());
    }
  }
  const Tensor* array = std::find_if_not(tensors.begin(), tensors.end(), is_traced_number);
  if (array == tensors.end()) fail(ErrorKind::kType, "at least one operand must be a tensor");
  for (Tensor& x : tensors) {
    if (!is_traced_number(x)) continue;
    x = x.to(array->device());
    if (compares && attrs.compute == float32) x = x.astype(common);
  }
  return attrs;
}

Tensor Elementwise::record(std::span<const Operand> operands) const {
  TensorList inputs;
  sym::Argument::List arguments;
  for (const Operand& operand : operands) arguments.push_back(sym::write_argument(operand, inputs));
  return sym::add_node(*node_, std::move(arguments), inputs)[0];
}

Tensor Elementwise::call(std::span<const Operand> operands) const {
  if (sym::wants_node(operands)) [[unlikely]]
    return node_ != nullptr ? record(operands) : spelled_out(formula_, operands);
  TensorOperands tensors;
  const Attributes attributes = naming_errors(name, [&] { return resolve(operands, tensors); });
  if (overwritten != nullptr && rule_.typing != Typing::kComparison &&
      std::ranges::any_of(tensors, [](const Tensor& x) { return x.is(*overwritten); }))
      [[unlikely]] {
    const Tensor& target = *overwritten;
    const auto& attrs = attributes.as<ElementwiseAttrs>();
    if (std::ranges::any_of(tensors,
                            [&](const Tensor& x) { return write_needs_recording(target, x); })) {
      protect_kept_inputs(target, tensors, attrs);
    } else if (can_write_into(target, tensors, attrs)) {
      tensors.insert(tensors.begin(), target);
      run_in_place(tensors, attributes);
      return target;
    }
  }
  return std::move(invoke(*this, tensors, attributes)[0]);
}

Tensor overwrite_by_formula(const Tensor& target, FunctionRef<Tensor()> compute) {
  Tensor result = [&] {
    const ScopedValue scope(overwritten, &target);
    return compute();
  }();
  if (result.is(target) || result.dtype() != target.dtype() || result.shape() != target.shape())
    return result;
  target.assign(result);
  return target;
}

void Elementwise::call_in_place(const Tensor& target, const Operand& other) const {
  const std::array<Operand, 2> operands = {target, other};
  TensorOperands tensors = {target};
  naming_errors(name, [&] {
    ElementwiseAttrs attrs = resolve(operands, tensors);
    check_in_place_result(target, broadcast_shapes(target.shape(), tensors.back().shape()),
                          attrs.result);
    run_in_place(tensors, std::move(attrs));
  });
}

}  // namespace plait
