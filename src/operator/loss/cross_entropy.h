#pragma once

#include <cstdint>

#include "operator/loss/loss_reduction.h"
#include "plait/extension/kernel.h"

/// Losses against a class for each sample.
///
/// The input is `(C)` or `(N, C, ...)` of any floating dtype, dense with the class axis innermost:
/// a row-major matrix with a row for each sample, which may have no rows or no columns. The target
/// is int64 and row-major, with a class for each row. The *wide* dtype is float32 for a 16-bit
/// input, and otherwise the input's. The optional weight `w` is wide, dense and `(C)`; without it
/// each class weighs 1.
///
/// A row whose class `t` is `ignore_index` has a loss and a gradient of 0, whatever it holds.
/// Another has the loss `-sum(q * log_probabilities)`, where `q[c]` is `label_smoothing / C *
/// w[c]`, plus `(1 - label_smoothing) * w[t]` at `c = t`. Without smoothing, only the term at `t`
/// is taken, so the others may be -inf. The mean divides by the *total weight*: `w[t]` summed over
/// such rows.
namespace plait {

struct ClassLossAttrs {
  std::int64_t ignore_index;
  LossReduction reduction;
  /// It is 0 for `nll_loss`.
  double label_smoothing;

  bool operator==(const ClassLossAttrs&) const = default;
};

/// What cross entropy saves of a row, as a last axis of length 2. The log-probability of `x` is
/// `(x - peak) - log_sum`. Adding the two first would lose `log_sum` beside a large `peak`.
template <class T>
struct RowNormalizer {
  T peak;
  T log_sum;
};

/// The class axis of an input with `ndim` axes.
constexpr int class_axis(int ndim) { return ndim == 1 ? 0 : 1; }

/// Throws the index error for a class outside `[0, classes)`.
[[noreturn]] void fail_class_out_of_range(std::int64_t target, std::int64_t classes);

namespace cpu {

/// Inputs: the logits, the target and the weight. Outputs, all wide and row-major: the loss, shaped
/// as the target or `()`; the total weight, `()`; and each row's `RowNormalizer`, zeros if it is
/// ignored. It fails if a class is neither ignored nor in range.
void cross_entropy_kernel(const KernelCall& call);
/// The same from log-probabilities, without the third output.
void nll_loss_kernel(const KernelCall& call);
/// Throws at the first class that is out of range.
void check_classes(const KernelCall& call);

/// Inputs: the three above, the loss's gradient (wide and row-major), the total weight and the
/// normalizers. Output: the input's gradient, with its dtype and layout. In each row that is
/// `sum(q) * probabilities - q`, times the gradient of the row's loss. It checks nothing, and
/// treats a class out of range as ignored. On the CPU, the output may have the memory of the
/// logits.
void cross_entropy_backward_kernel(const KernelCall& call);
/// The same without the normalizers, and with `-q` for each row.
void nll_loss_backward_kernel(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
