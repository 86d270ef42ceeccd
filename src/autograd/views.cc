#include "autograd/views.h"

#include "core/fail.h"
#include "plait/autograd.h"
#include "plait/ops/creation.h"
#include "plait/ops/reduction.h"
#include "tensor/tensor_impl.h"

namespace plait::autograd {
namespace {

/// A view's place in its base, which can be found again in a gradient of that base.
class Region {
 public:
  Region(const TensorImpl& base, const TensorImpl& view)
      : base_(base.geometry), view_(view.geometry) {}

  /// Zeros with the strides of the base.
  [[nodiscard]] Tensor zeros_like_base(const Tensor& grad) const {
    const Extent extent = extent_of(base_.shape.sizes(), base_.strides);
    const Tensor memory =
        zeros({extent.end - extent.begin}, {.dtype = grad.dtype(), .device = grad.device()});
    return alias(memory, {.shape = base_.shape, .strides = base_.strides, .offset = -extent.begin});
  }

  /// The view's elements in a tensor from `zeros_like_base`, each once: broadcast axes shrink to 1.
  [[nodiscard]] Tensor within(const Tensor& like_base) const {
    Geometry geometry = view_;
    geometry.offset += like_base.impl().geometry.offset - base_.offset;
    for (const std::int64_t axis : broadcast_axes()) geometry.shape[axis] = 1;
    Tensor view = make_view(like_base, std::move(geometry));
    // Stale from the start, so that it takes its history from the base.
    if (like_base.requires_grad()) --view.impl().recorded_writes;
    return view;
  }

  [[nodiscard]] Ints broadcast_axes() const {
    Ints axes;
    for (int axis = 0; axis < view_.shape.ndim(); ++axis) {
      if (view_.strides[axis] == 0 && view_.shape[axis] > 1) axes.push_back(axis);
    }
    return axes;
  }

 private:
  Geometry base_;
  Geometry view_;
};

/// From a base to one of its views.
class ViewRead final : public Node {
 public:
  explicit ViewRead(Region region) : region_(std::move(region)) {}

  [[nodiscard]] std::string name() const override { return "view"; }

  TensorList backward(const TensorList& grads, const Needs& /*needs*/) override {
    Tensor total = region_.zeros_like_base(grads[0]);
    region_.within(total).assign(sum(grads[0], region_.broadcast_axes(), /*keepdims=*/true));
    return {std::move(total)};
  }

 private:
  Region region_;
};

/// From the old base and a value to the base with that value written through a view.
class ViewWrite final : public Node {
 public:
  explicit ViewWrite(Region region) : region_(std::move(region)) {}

  [[nodiscard]] std::string name() const override { return "assign"; }

  TensorList backward(const TensorList& grads, const Needs& needs) override {
    const Tensor rest = region_.zeros_like_base(grads[0]);
    rest.assign(grads[0]);
    const Tensor written = region_.within(rest);
    const Tensor value_grad = needs[1] ? written.copy() : Tensor();
    written.assign(0);
    return {rest, value_grad};
  }

 private:
  Region region_;
};

/// From the old contents and a value to a tensor wholly overwritten with that value.
class Overwrite final : public Node {
 public:
  [[nodiscard]] std::string name() const override { return "assign"; }

  [[nodiscard]] bool discards_first_input() const override { return true; }

  TensorList backward(const TensorList& grads, const Needs& /*needs*/) override {
    return {Tensor(), grads[0]};
  }
};

}  // namespace

Edge edge_of(const Tensor& x) {
  if (!x.defined() || !x.requires_grad()) return {};
  TensorImpl& impl = x.impl();
  if (impl.history_is_stale()) {
    const TensorImpl& base = *impl.viewed();
    const auto node = make_node<ViewRead>(Region(base, impl));
    node->inputs.push_back(edge_of(impl.base));
    node->attach(x);
    impl.recorded_writes = base.recorded_writes;
  }
  return {.node = impl.history, .output = impl.output_index};
}

void check_write(const Tensor& target) {
  const TensorImpl& impl = target.impl();
  const Tensor& base = impl.viewed() != nullptr ? impl.base : target;
  if (base.requires_grad() && base.is_leaf()) {
    fail(ErrorKind::kRuntime,
         "cannot write in place to a leaf that requires a gradient, or to a view of one, {}; do it "
         "under no_grad, or copy it first",
         describe(target));
  }
  if (impl.viewed() == nullptr) return;
  if (impl.hidden_from_autograd) {
    fail(ErrorKind::kRuntime,
         "cannot write in place to a view, {}, that was taken under no_grad or in a compiled "
         "function; take and write it in the same mode, or copy it",
         describe(target));
  }
  if (may_overlap_itself(base.shape().sizes(), base.strides())) {
    fail(ErrorKind::kRuntime,
         "autograd cannot follow a write to a view of {}, whose elements share memory",
         describe(base));
  }
}

void record_write(const Tensor& target, const Tensor& value) {
  const TensorImpl& impl = target.impl();
  const bool through_view = impl.viewed() != nullptr;
  const Tensor& base = through_view ? impl.base : target;
  // The edges come first: a node must be younger than those that it points at.
  Edges edges = {edge_of(base), edge_of(value)};
  std::shared_ptr<Node> node;
  if (through_view) {
    node = make_node<ViewWrite>(Region(base.impl(), impl));
  } else {
    node = make_node<Overwrite>();
  }
  node->inputs = std::move(edges);
  node->attach(base);
  ++base.impl().recorded_writes;
  if (value.defined()) base.impl().provenance.merge(value.impl().provenance);
}

}  // namespace plait::autograd
