#include "operator/loss/ctc.h"

#include <limits>

#include "core/fail.h"
#include "operator/elementwise/widened_float.h"
#include "operator/loss/loss_reduction.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/nn/functional/ctc.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

enum Input : std::uint8_t { kLogProbs, kTargets, kInputLengths, kTargetLengths };

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Dim states_of_batch(const KernelCall& call) {
  return Dim(call.inputs[kTargets].numel()) * 2 + call.inputs[kLogProbs].size(1);
}

void require_row_major(Inference& call) {
  for (int index = 0; index < call.input_count(); ++index) call.require_layout(index);
}

void infer_ctc_loss(Inference& call) {
  const Shape& shape = call.shape(kLogProbs);
  const Shape samples = {shape[1]};
  const Shape& targets = call.shape(kTargets);
  if (targets.ndim() != 1 && (targets.ndim() != 2 || !targets[0].matches(shape[1]))) {
    fail(ErrorKind::kValue, "targets must be a row for each of {} samples, or all in one row",
         shape[1]);
  }
  if (call.shape(kInputLengths) != samples || call.shape(kTargetLengths) != samples) {
    fail(ErrorKind::kValue, "input_lengths and target_lengths must have the shape {}", samples);
  }
  const std::int64_t blank = call.attrs<CtcAttrs>().blank;
  if (blank < 0 || (!shape[2].is_symbolic() && blank >= shape[2].value())) {
    fail(ErrorKind::kValue, "blank, {}, is not one of the {} classes", blank, shape[2]);
  }
  require_row_major(call);
  call.set_can_fail();
  call.add_output(samples, call.dtype(kLogProbs));
}

// It runs the forward recursion again, so that no lattice is held between the two passes.
const Operator kCtcLossBackward({
    .name = "ctc_loss_backward",
    .infer =
        [](Inference& call) {
          require_row_major(call);
          call.add_output(call.shape(kLogProbs), call.dtype(kLogProbs));
        },
    .cpu = {.run = cpu::ctc_loss_backward_kernel, .workspace = ctc_workspace},
});

TensorList ctc_loss_gradient(const GradientCall& call) {
  return {invoke(kCtcLossBackward,
                 {call.input(kLogProbs), call.input(kTargets), call.input(kInputLengths),
                  call.input(kTargetLengths), call.grad()},
                 call.attributes())[0]};
}

/// `(N, states)`: the class of each state, and blanks after the last.
Tensor classes_of_states(const Tensor& targets, const Tensor& lengths, std::int64_t blank) {
  const TensorOptions options = {.device = targets.device()};
  const Dim samples = lengths.shape(0);
  const Dim width = targets.shape(-1);
  const Tensor places = arange(width, options);
  const Tensor is_label = places < expand_dims(lengths, 1);
  Tensor labels = targets;
  if (targets.ndim() == 1) {
    const Tensor starts = sum(tril(broadcast_to(lengths, {samples, samples}), -1), 1, true);
    labels = take(targets, where(is_label, starts + places, 0));
  }
  labels = where(is_label, labels, blank);
  const Tensor pairs = stack({full_like(labels, blank), labels}, 2).reshape({samples, width * 2});
  return concat({pairs, full({samples, 1}, blank, options)}, 1);
}

/// `x`, moved on by `count` states.
Tensor shifted(const Tensor& x, std::int64_t count, Scalar first) {
  const Tensor start = full({x.shape(0), count}, first, {.dtype = x.dtype(), .device = x.device()});
  return slice(concat({start, x}, 1), 1, {.stop = x.shape(1)});
}

TensorList composed_ctc_loss(Inputs inputs, const Attributes& attributes) {
  // It stands for minus infinity, whose differences would make the derivatives NaN.
  constexpr double kNoPath = -1e30;
  const auto [blank, zero_infinity] = attributes.as<CtcAttrs>();
  const Tensor& log_probs = inputs[kLogProbs];
  const Tensor classes = classes_of_states(inputs[kTargets], inputs[kTargetLengths], blank);
  const Tensor can_skip = classes != shifted(classes, 2, blank);
  const Tensor states = arange(classes.shape(1), {.device = classes.device()});
  const Tensor emissions = take_along_axis(log_probs, expand_dims(classes, 0), 2).astype(float64);

  Tensor paths = where(states == 0, zeros_like(classes, float64), kNoPath);
  std::int64_t step = 0;
  for (const Tensor& emission : unstack(emissions)) {
    const Tensor is_running = expand_dims(inputs[kInputLengths] > step++, 1);
    const Tensor arriving = logaddexp(logaddexp(paths, shifted(paths, 1, kNoPath)),
                                      where(can_skip, shifted(paths, 2, kNoPath), kNoPath));
    paths = where(is_running, arriving + clip(where(is_running, emission, 0), kNoPath, {}), paths);
  }
  const Tensor last = expand_dims(inputs[kTargetLengths] * 2, 1);
  const Tensor total = logsumexp(where((states == last) | (states == last - 1), paths, kNoPath), 1);
  return {
      where(total < kNoPath / 2, zero_infinity ? 0 : kInfinity, -total).astype(log_probs.dtype())};
}

const Operator kCtcLoss({
    .name = "ctc_loss",
    .infer = infer_ctc_loss,
    .cpu = {.run = cpu::ctc_loss_kernel, .workspace = ctc_workspace},
    .gradient = ctc_loss_gradient,
    .composed = composed_ctc_loss,
});

Tensor as_integers(std::string_view name, const Tensor& x, Device device) {
  if (!is_integer(x.dtype())) {
    fail(ErrorKind::kType, "ctc_loss: {} must hold integers; received {}", name, describe(x));
  }
  return x.to(device).astype(int64);
}

}  // namespace

std::int64_t ctc_workspace(const KernelCall& call, Device /*device*/) {
  const Dim rows = Dim(call.inputs[kLogProbs].size(0)) + ctc::kSpareRows;
  return (states_of_batch(call) * (rows * itemsize(float64) + itemsize(int64))).value();
}

ctc::Batch ctc_batch(const KernelCall& call, void* scratch) {
  const Buffer& log_probs = call.inputs[kLogProbs];
  const auto [blank, zero_infinity] = call.attrs<CtcAttrs>();
  auto* links = static_cast<std::int64_t*>(scratch);
  return {.steps = log_probs.size(0),
          .samples = log_probs.size(1),
          .classes = log_probs.size(2),
          .labels = call.inputs[kTargets].numel(),
          .is_padded = call.inputs[kTargets].ndim() == 2,
          .zero_infinity = zero_infinity,
          .blank = blank,
          .minus_infinity = -kInfinity,
          .log_probs = log_probs.address,
          .targets = call.inputs[kTargets].data<std::int64_t>(),
          .input_lengths = call.inputs[kInputLengths].data<std::int64_t>(),
          .target_lengths = call.inputs[kTargetLengths].data<std::int64_t>(),
          .lattices = reinterpret_cast<double*>(links + states_of_batch(call).value()),
          .links = links};
}

void fail_ctc(const ctc::Batch& batch, ctc::Problem problem) {
  switch (problem.kind) {
    case ctc::Problem::kInputLength:
      fail(ErrorKind::kValue, "the input length {} is not in [0, {}]", problem.value, batch.steps);
    case ctc::Problem::kTargetLength:
      fail(ErrorKind::kValue, "the target length {} is not in [0, {}]", problem.value,
           batch.is_padded ? batch.labels / batch.samples : batch.labels);
    case ctc::Problem::kTotalLength:
      fail(ErrorKind::kValue, "the target lengths add up to {}, but there are {} labels",
           problem.value, batch.labels);
    default:
      fail(ErrorKind::kIndex, "the label {} must be in [0, {}), and must not be the blank, {}",
           problem.value, batch.classes, batch.blank);
  }
}

Tensor nn::functional::ctc_loss(const Tensor& log_probs, const Tensor& targets,
                                const Tensor& input_lengths, const Tensor& target_lengths,
                                std::int64_t blank, std::string_view reduction,
                                bool zero_infinity) {
  PLAIT_FUNCTION_IN(kNowhere, ctc_loss,
                    "ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, "
                    "reduction='mean', zero_infinity=False)",
                    "", log_probs, targets, input_lengths, target_lengths, blank, reduction,
                    zero_infinity);
  const LossReduction parsed = parse_loss_reduction(kCtcLoss.name, reduction);
  if (log_probs.ndim() != 2 && log_probs.ndim() != 3) {
    fail(ErrorKind::kValue, "ctc_loss: log_probs must be (T, N, C) or (T, C); received {}",
         describe(log_probs));
  }
  const Device device = log_probs.device();
  TensorList inputs = {naming_errors(kCtcLoss.name, [&] { return widened_float(log_probs); }),
                       as_integers("targets", targets, device),
                       as_integers("input_lengths", input_lengths, device),
                       as_integers("target_lengths", target_lengths, device)};
  const bool is_single = log_probs.ndim() == 2;
  if (is_single) {
    inputs[kLogProbs] = expand_dims(inputs[kLogProbs], 1);
    if (targets.ndim() == 1) inputs[kTargets] = expand_dims(inputs[kTargets], 0);
    for (const Input index : {kInputLengths, kTargetLengths})
      inputs[index] = flatten(inputs[index]);
  }
  Tensor losses = invoke(kCtcLoss, inputs, CtcAttrs{blank, zero_infinity})[0];
  if (parsed == LossReduction::kMean) losses = losses / maximum(inputs[kTargetLengths], 1);
  return reduce_losses(is_single ? losses.reshape({}) : losses, parsed);
}

}  // namespace plait
