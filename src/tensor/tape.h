#pragma once

#include "plait/extension/operator.h"
#include "tensor/loss_term.h"

namespace plait {

/// The hook through which autograd sees operators and writes. Tensors can be tracked only once
/// autograd has installed one.
class Tape {
 public:
  virtual ~Tape() = default;

  /// Called after an operator ran with recording on and a tracked input.
  virtual void record(const Operator& op, Inputs inputs, const Attributes& attributes, Kept kept,
                      const Outputs& outputs) = 0;
  /// Throws if a write to `target` cannot be recorded.
  virtual void check_write(const Tensor& target) = 0;
  /// Called after `value`, which may be undefined for a constant, was written over `target`.
  virtual void record_write(const Tensor& target, const Tensor& value) = 0;
  /// `result` is tracked, and the first result of the operator that made it.
  virtual void mark_term(const Tensor& result, autograd::LossTerm term) = 0;
};

Tape& tape();
void install_tape(Tape& tape);

/// True if writing `value`, which may be undefined, to `target` matters to autograd.
bool write_needs_recording(const Tensor& target, const Tensor& value);

}  // namespace plait
