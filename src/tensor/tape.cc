#include "tensor/tape.h"

#include "plait/autograd.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

Tape* installed_tape = nullptr;

}  // namespace

Tape& tape() { return *installed_tape; }
void install_tape(Tape& tape) { installed_tape = &tape; }

bool write_needs_recording(const Tensor& target, const Tensor& value) {
  if (!is_grad_enabled() || !is_floating(target.dtype())) return false;
  const TensorImpl* base = target.impl().viewed();
  return target.requires_grad() || (base != nullptr && base->tracked) ||
         (value.defined() && value.requires_grad());
}

}  // namespace plait
