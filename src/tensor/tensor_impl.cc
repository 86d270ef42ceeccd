#include "tensor/tensor_impl.h"

#include <utility>

#include "core/fail.h"
#include "core/listing.h"
#include "core/recycling.h"
#include "tensor/symbolic/phase.h"
#include "tensor/tracer.h"

namespace plait {
namespace {

/// Where a tensor's first element is. Memory shared with another library can come back as a second
/// storage, so real memory is one space of addresses; a storage without memory is a space of its
/// own.
struct Place {
  const Storage* space;
  std::int64_t address;

  friend bool operator==(Place, Place) = default;
};

Place place_of(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  const std::byte* data = impl.storage->data();
  return {.space = data == nullptr ? impl.storage.get() : nullptr,
          .address =
              reinterpret_cast<std::int64_t>(data) + impl.geometry.offset * itemsize(impl.dtype)};
}

Extent address_range(const Tensor& x) {
  const Extent extent = extent_of(x.shape().sizes(), x.strides());
  const std::int64_t first = place_of(x).address;
  return {first + extent.begin * itemsize(x.dtype()), first + extent.end * itemsize(x.dtype())};
}

Extent address_range(const Storage& storage) {
  const auto first = reinterpret_cast<std::int64_t>(storage.data());
  return {first, first + storage.bytes()};
}

bool intersect(Extent a, Extent b) { return a.begin < b.end && b.begin < a.end; }

}  // namespace

void check_shape(const Shape& shape) {
  if (shape.ndim() > kMaxAxes) {
    fail(ErrorKind::kValue, "a tensor can have at most {} axes, not {}", kMaxAxes, shape.ndim());
  }
  // Strides treat an empty axis as length 1, so that product has to fit too, counted in bytes.
  std::int64_t bytes = 2 * itemsize(float64);
  for (const Dim dim : shape) {
    if (dim.is_symbolic()) continue;
    if (dim.value() < 0) fail(ErrorKind::kValue, "the shape {} has a negative length", shape);
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(dim.value(), 1), &bytes)) {
      fail(ErrorKind::kValue, "the shape {} is too large: its size overflows 64 bits", shape);
    }
  }
}

Tensor allocate_tensor(const Shape& shape, DType dtype, Device device, const AxisOrder& order,
                       Tracer* tracer) {
  check_shape(shape);
  const Ints sizes = shape.sizes();
  const std::int64_t bytes = product(sizes) * itemsize(dtype);
  return Tensor(make_recycled<TensorImpl>(
      tracer != nullptr ? tracer->make_storage(device, bytes)
                        : make_recycled<Storage>(device, bytes),
      dtype, Geometry{.shape = shape, .strides = dense_strides(sizes, order)}));
}

Tensor alias(const Tensor& x, Geometry geometry) {
  if (StaticTracer* tracer = static_tracer()) tracer->observe(x);
  return Tensor(make_recycled<TensorImpl>(x.impl().storage, x.dtype(), std::move(geometry)));
}

Tensor make_view(const Tensor& x, Geometry geometry) {
  const TensorImpl& source = x.impl();
  Tensor view = alias(x, std::move(geometry));
  TensorImpl& impl = view.impl();
  const bool source_is_view = source.viewed() != nullptr;
  impl.base = source_is_view ? source.base : x;
  impl.hidden_from_autograd = source_is_view && source.hidden_from_autograd;
  impl.recorded_writes = impl.base.impl().recorded_writes;
  return view;
}

AxisOrder memory_order(const Tensor& x) {
  return sym::has_no_values(x) ? Axes().resolve(x.ndim())
                               : memory_order(x.shape().sizes(), x.strides());
}

bool is_dense(const Tensor& x, const AxisOrder& order) {
  return sym::has_no_values(x) || is_dense(x.shape().sizes(), x.strides(), order);
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return place_of(a) == place_of(b) && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (place_of(a).space != place_of(b).space) return false;
  const Storage& first = *a.impl().storage;
  const Storage& second = *b.impl().storage;
  // Most pairs are told apart here, with no need to read their shapes.
  if (&first != &second && !intersect(address_range(first), address_range(second))) return false;
  return sym::has_no_values(a) || intersect(address_range(a), address_range(b));
}

std::string describe(const Tensor& x) {
  if (!x.defined()) return "none";
  std::string text = fmt::format("{} {}", x.dtype(), x.shape());
  return x.device() == Device() ? text : fmt::format("{} on {}", text, x.device());
}

std::string describe_received(std::span<const Tensor> inputs) {
  constexpr std::size_t kMostListed = 8;
  TensorList present(inputs.begin(), inputs.end());
  std::erase_if(present, [](const Tensor& x) { return !x.defined(); });
  return present.empty() ? "" : "; received " + listing(present, describe, kMostListed);
}

}  // namespace plait
