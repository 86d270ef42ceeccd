#pragma once

#include "operator/update/hyperparameters.cuh"
#include "plait/extension/kernel.h"
#include "plait/tensor.h"

/// The operators that update many parameters in place, in one pass. They have no attributes and no
/// outputs. If any input has failed they change nothing.
///
/// Their inputs are `kUpdateHeader` shared tensors, then a record for each parameter:
///
///     0  the hyperparameters: a dense float64 vector, in the order of the operator's enum in
///        hyperparameters.cuh, with 0 and 1 for flags
///     1  optional, the gradient scale: a float64 scalar that multiplies every gradient as it is
///        read. If it is zero or not finite, nothing changes, step counts included.
///
/// A record is `kRecordHeader` tensors, then the operator's moments:
///
///     0  the parameter, of any floating dtype; records may differ
///     1  its gradient, of the same dtype, which is only read
///     2  its step count: an int64 scalar that the kernel advances
///
/// Moments are float64 for a float64 parameter and otherwise float32, and so is the arithmetic. The
/// parameter, gradient and moments of a record are dense in one order, so they can be walked as
/// flat arrays, and may be empty. A kernel may treat subnormal numbers as zero, unless it says
/// otherwise.
namespace plait {

inline constexpr int kUpdateHeader = 2;
inline constexpr int kRecordHeader = 3;

void sgd_update(const TensorList& inputs);
void adam_update(const TensorList& inputs);
void rmsprop_update(const TensorList& inputs);
void adagrad_update(const TensorList& inputs);
/// Moves each parameter towards the values in the place of its gradient. Its one hyperparameter is
/// how far, it has no moments, and a step count may be left out.
void blend_update(const TensorList& inputs);

/// A gradient scale that has failed if any of `guarded` has: `scale`, or 1 if that is undefined.
/// Updates that all take it are skipped together. It reads no element of `guarded`.
Tensor update_gate(const Tensor& scale, const TensorList& guarded);

namespace cpu {

/// With `g = scale * gradient`, negated to maximize:
///
///     if weight_decay != 0:  g += weight_decay * p
///     if the buffer is present and momentum != 0:
///         buffer = momentum * buffer + (step == 0 ? 1 : 1 - dampening) * g
///         g = nesterov ? g + momentum * buffer : buffer
///         step += 1
///     p -= lr * g
void sgd_update_kernel(const KernelCall& call);

/// With `g` as above:
///
///     step += 1
///     if decoupled:  p *= 1 - lr * weight_decay
///     else if weight_decay != 0:  g += weight_decay * p
///     m = beta1 * m + (1 - beta1) * g
///     v = beta2 * v + (1 - beta2) * g * g
///     if the highest is present and amsgrad:  v = highest = max(highest, v), where NaN wins
///     p -= lr / (1 - beta1^step) * m / (sqrt(v) / sqrt(1 - beta2^step) + eps)
///
/// Factors that do not depend on the element are worked out in float64. Subnormals must be kept
/// if `eps` is below 1e-15, where losing one from `v` would show.
void adam_update_kernel(const KernelCall& call);

/// With `g` as for SGD, weight decay included:
///
///     step += 1
///     v = alpha * v + (1 - alpha) * g * g
///     if the mean is present and centered:
///         m = alpha * m + (1 - alpha) * g
///         g /= sqrt(max(v - m * m, 0)) + eps
///     else:  g /= sqrt(v) + eps
///     if the buffer is present and momentum != 0:  g = buffer = momentum * buffer + g
///     p -= lr * g
///
/// Subnormals must be kept as for Adam, here and in the next.
void rmsprop_update_kernel(const KernelCall& call);

/// With `g` as for SGD, weight decay included:
///
///     sum += g * g + (step == 0 ? initial_accumulator_value : 0)
///     p -= lr / (1 + step * lr_decay) * g / (sqrt(sum) + eps)
///     step += 1
void adagrad_update_kernel(const KernelCall& call);

/// `p += weight * (values - p)`, which for a weight of 1 is an exact copy. The gradient scale only
/// decides whether it is skipped. It keeps subnormals.
void blend_update_kernel(const KernelCall& call);

/// Writes input 0, a float64 scalar, or else 1, to the output. It ignores the other inputs.
void update_gate_kernel(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
