#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "plait/extension/buffer.h"
#include "plait/extension/layout.h"
#include "plait/tensor.h"
#include "tensor/provenance.h"
#include "tensor/storage.h"

namespace plait {

namespace autograd {
class Node;
}
namespace sym {
struct Symbol;
}

class Tracer;

struct TensorImpl {
  TensorImpl(std::shared_ptr<Storage> storage, DType dtype, Geometry geometry)
      : storage(std::move(storage)), dtype(dtype), geometry(std::move(geometry)) {}

  [[nodiscard]] Buffer buffer() const {
    return {.address = storage->data() + geometry.offset * itemsize(dtype),
            .dtype = dtype,
            .sizes = geometry.shape.sizes(),
            .strides = geometry.strides};
  }

  /// The tensor that this is a view of, or null. `set_data` on either ends the relation.
  [[nodiscard]] TensorImpl* viewed() const {
    return base.defined() && base.impl().storage == storage ? &base.impl() : nullptr;
  }
  /// True for a view whose base has had a write recorded since `history` was set.
  [[nodiscard]] bool history_is_stale() const {
    const TensorImpl* parent = viewed();
    return parent != nullptr && !hidden_from_autograd && parent->recorded_writes != recorded_writes;
  }
  [[nodiscard]] bool requires_grad() const { return tracked || history_is_stale(); }

  std::shared_ptr<Storage> storage;
  DType dtype;
  Geometry geometry;
  /// Its object in the host language, while that lives. The host's lock guards this.
  void* host_object = nullptr;
  /// For a symbol: what makes it.
  std::shared_ptr<const sym::Symbol> symbol;
  Provenance provenance;

  // What autograd knows.
  bool tracked = false;
  /// A view taken of a tracked tensor while recording was off.
  bool hidden_from_autograd = false;
  /// It is this output of `history`, the node that made it or, for a leaf, that holds its gradient.
  int output_index = 0;
  std::shared_ptr<autograd::Node> history;
  /// Never itself a view.
  Tensor base;
  /// For a base, how many writes have replaced its history; for a view, how many it has seen.
  std::uint64_t recorded_writes = 0;
};

/// A tensor of uninitialised memory or, with a tracer, of none yet. Throws if the shape is
/// negative, too long or too large.
Tensor allocate_tensor(const Shape& shape, DType dtype, Device device, const AxisOrder& order = {},
                       Tracer* tracer = nullptr);
/// Throws if no tensor can have this shape.
void check_shape(const Shape& shape);

/// Other elements of the same storage, as a tensor that autograd does not connect with `x`.
Tensor alias(const Tensor& x, Geometry geometry);
/// The same, as a view of `x`: writes to either are recorded for both. It has no history yet.
Tensor make_view(const Tensor& x, Geometry geometry);

AxisOrder memory_order(const Tensor& x);
bool is_dense(const Tensor& x, const AxisOrder& order = {});
/// True if they show the same elements in the same places.
bool same_elements(const Tensor& a, const Tensor& b);
/// False if it is certain that they share no memory.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Such as "float32 (2, 3)", and the device unless it is the default. For error messages.
std::string describe(const Tensor& x);
/// The end of an operator's error message: "; received " and its first few inputs, if it has any.
std::string describe_received(std::span<const Tensor> inputs);

}  // namespace plait
