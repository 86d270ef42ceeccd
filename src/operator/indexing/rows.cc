#include "operator/indexing/rows.h"

#include <algorithm>

#include "core/fail.h"
#include "operator/indexing/checked.h"
#include "plait/autograd.h"
#include "plait/extension/invoke.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"
#include "tensor/tape.h"
#include "tensor/tensor_impl.h"

namespace plait {
namespace {

constexpr int kTable = 0;
constexpr int kRows = 1;
constexpr int kValues = 2;

void infer_check_indices(Inference& call) {
  const auto& attrs = call.attrs<CheckIndicesAttrs>();
  Shape shape;
  for (int i = 0; i < call.input_count(); ++i) {
    if (!is_integer(call.dtype(i))) {
      fail(ErrorKind::kType, "{}: indices must be integers, not {}", attrs.caller, call.dtype(i));
    }
    try {
      shape = broadcast_shapes(shape, call.shape(i));
    } catch (const Error& error) {
      fail(ErrorKind::kIndex, "{}: {}", attrs.caller, error.what());
    }
  }
  call.set_can_fail();
  call.add_output(shape, int64);
}

const Operator kCheckIndices({
    .name = "check_indices",
    .infer = infer_check_indices,
    .cpu = {.run = cpu::check_indices_kernel, .check_indices = cpu::only_check_indices},
});

const Operator kTruePositions({
    .name = "true_positions",
    .infer =
        [](Inference& call) {
          call.require_layout(0);
          call.add_output({call.attrs<TruePositionsAttrs>().count}, int64);
        },
    .cpu = {.run = cpu::true_positions_kernel},
});

const Operator kAddRows({
    .name = "add_rows",
    .infer =
        [](Inference& call) {
          call.require_layout(kRows);
          call.require_layout(kValues);
          call.keep_input(kRows);
          call.add_output(call.attrs<AddRowsAttrs>().shape, call.dtype(kValues));
        },
    .cpu = {.run = cpu::add_rows_kernel},
    .gradient = [](const GradientCall& call) -> TensorList {
      if (!call.needs(kValues)) return {call.grad()};
      return {call.grad(), Tensor(),
              gather_rows(call.grad(), call.input(kRows), {call.attrs<AddRowsAttrs>().axes})};
    },
});

void infer_gather_rows(Inference& call) {
  const IndexedAxes axes = call.attrs<GatherRowsAttrs>().axes;
  const int first_inner = axes.first + axes.count;
  const int shift = call.shape(kRows).ndim() - axes.count;
  AxisOrder order;
  for (int axis = 0; axis < first_inner + shift; ++axis) order.push_back(axis);
  for (const std::int64_t axis : memory_order(call.input(kTable))) {
    if (axis >= first_inner) order.push_back(axis + shift);
  }
  call.require_layout(kRows);
  call.keep_input(kRows);
  call.add_output(selection_shape(call.shape(kTable), call.shape(kRows), axes), call.dtype(kTable),
                  order);
}

const Operator kGatherRows({
    .name = "gather_rows",
    .infer = infer_gather_rows,
    .cpu = {.run = cpu::gather_rows_kernel},
    .gradient = [](const GradientCall& call) -> TensorList {
      const auto& [axes, frozen] = call.attrs<GatherRowsAttrs>();
      const Tensor total = invoke(kAddRows, {Tensor(), call.input(kRows), call.grad()},
                                  AddRowsAttrs{axes, call.input_shape(kTable)})[0];
      if (frozen) select(total, 0, *frozen).assign(0);
      return {total};
    },
});

/// True for each element of `rows` that no later one repeats.
Tensor is_last_for_its_row(const Tensor& rows, Dim row_count) {
  const TensorOptions options = {.dtype = int64, .device = rows.device()};
  const Tensor positions = arange(rows.size(), options).reshape(rows.shape());
  const Tensor winners = zeros({row_count}, options);
  assign_rows(winners, rows, positions, {});
  return gather_rows(winners, rows, {}) == positions;
}

TensorList scatter_rows_gradient(const GradientCall& call) {
  const auto axes = call.attrs<IndexedAxes>();
  const Tensor grad = call.grad();
  const Tensor rows = call.input(kRows);
  TensorList gradients(3);
  if (call.needs(kTable)) {
    const Tensor zero = zeros({}, {.dtype = grad.dtype(), .device = grad.device()});
    gradients[kTable] = scatter_rows(grad, rows, zero, axes);
  }
  if (call.needs(kValues)) {
    const int first_inner = axes.first + axes.count;
    const Tensor wins =
        is_last_for_its_row(rows, grad.shape().slice(axes.first, first_inner).numel());
    Shape over_inner_axes = rows.shape();
    over_inner_axes.resize(rows.ndim() + grad.ndim() - first_inner, 1);
    gradients[kValues] = where(wins.reshape(over_inner_axes), gather_rows(grad, rows, {axes}), 0);
  }
  return gradients;
}

const Operator kScatterRows({
    .name = "scatter_rows",
    .infer =
        [](Inference& call) {
          call.require_layout(kRows);
          call.keep_input(kRows);
          call.add_output(call.shape(kTable), call.dtype(kTable), memory_order(call.input(kTable)));
        },
    .cpu = {.run = cpu::scatter_rows_kernel},
    .gradient = scatter_rows_gradient,
});

const Operator kAssignRows({
    .name = "assign_rows",
    .infer =
        [](Inference& call) {
          call.require_layout(kRows);
          call.mutate(kTable);
        },
    .cpu = {.run = cpu::assign_rows_kernel},
    .skips_on_failure = true,
});

const Operator kAccumulateRows({
    .name = "accumulate_rows",
    .infer =
        [](Inference& call) {
          call.require_layout(kRows);
          call.require_layout(kValues);
          call.mutate(kTable);
        },
    .cpu = {.run = cpu::accumulate_rows_kernel,
            .accepts = [](Inputs inputs, const Attributes&) { return is_dense(inputs[kTable]); }},
    .composed = [](Inputs inputs, const Attributes& attributes) -> TensorList {
      const auto axes = attributes.as<IndexedAxes>();
      inputs[kTable].assign(add_rows(inputs[kTable], inputs[kRows], inputs[kValues], axes));
      return {};
    },
    .skips_on_failure = true,
});

Tensor broadcast_to_selection(const Tensor& table, const Tensor& rows, const Tensor& values,
                              IndexedAxes axes) {
  const Shape shape = selection_shape(table.shape(), rows.shape(), axes);
  return values.shape() == shape ? values : broadcast_to(values, shape);
}

}  // namespace

void fail_out_of_range(std::string_view caller, std::int64_t index, IndexTarget range, bool wraps) {
  if (range.axis == kConditionAxis) fail(ErrorKind::kValue, "{}", caller);
  const std::int64_t length = range.length.value();
  fail(ErrorKind::kIndex,
       "{}: index {} is out of range for axis {} of length {}; it must lie in [{}, {})", caller,
       index, range.axis, length, wraps ? -length : 0, length);
}

void check_index_device(std::string_view caller, const Tensor& index, Device device) {
  if (!index.device().is_cpu() && index.device() != device) {
    fail(ErrorKind::kValue, "{}: indices on {} cannot index a tensor on {}; move them with .to()",
         caller, index.device(), device);
  }
}

Tensor check_indices(TensorList indices, CheckIndicesAttrs attrs, Device device) {
  Device checker = indices[0].device();
  for (const Tensor& index : indices) {
    check_index_device(attrs.caller, index, device);
    if (index.device() != checker) checker = device;
  }
  for (Tensor& index : indices) index = index.to(checker);
  return invoke(kCheckIndices, indices, std::move(attrs))[0].to(device);
}

Tensor true_positions(const Tensor& mask) {
  return invoke(kTruePositions, {mask}, TruePositionsAttrs{sum(mask).item<std::int64_t>()})[0];
}

Shape selection_shape(const Shape& table, const Shape& rows, IndexedAxes axes) {
  Shape shape = table.slice(0, axes.first);
  shape.append(rows.begin(), rows.end());
  shape.append(table.begin() + axes.first + axes.count, table.end());
  return shape;
}

Tensor gather_rows(const Tensor& table, const Tensor& rows, const GatherRowsAttrs& attrs) {
  return invoke(kGatherRows, {table, rows}, attrs)[0];
}

Tensor as_values_for(const Tensor& table, const Operand& values, std::string_view caller) {
  if (values.is_tensor()) return values.tensor().to(table.device()).astype(table.dtype());
  return naming_errors(caller, [&] {
    return full({}, values.scalar(), {.dtype = table.dtype(), .device = table.device()});
  });
}

Tensor scatter_rows(const Tensor& table, const Tensor& rows, const Tensor& values,
                    IndexedAxes axes) {
  return invoke(kScatterRows, {table, rows, broadcast_to_selection(table, rows, values, axes)},
                axes)[0];
}

Tensor add_rows(const Tensor& table, const Tensor& rows, const Tensor& values, IndexedAxes axes) {
  return invoke(kAddRows, {table, rows, broadcast_to_selection(table, rows, values, axes)},
                AddRowsAttrs{axes, table.shape()})[0];
}

void assign_rows(const Tensor& table, const Tensor& rows, const Tensor& values, IndexedAxes axes) {
  // Autograd follows the out-of-place form. Its result is not copied back, since a failure in it
  // would then spread to the table.
  Tensor followed;
  if (write_needs_recording(table, values)) {
    tape().check_write(table);
    followed = scatter_rows(table, rows, values, axes);
  }
  {
    const NoGrad no_grad;
    const Tensor source = may_overlap(table, values) ? values.copy() : values;
    invoke(kAssignRows, {table, rows, broadcast_to_selection(table, rows, source, axes)}, axes);
  }
  if (followed.defined()) tape().record_write(table, followed);
}

void accumulate_rows(const Tensor& table, const Tensor& rows, const Tensor& values,
                     IndexedAxes axes) {
  if (write_needs_recording(table, values))
    return table.assign(add_rows(table, rows, values, axes));
  const NoGrad no_grad;
  const Tensor source = may_overlap(table, values) ? values.copy() : values;
  const Tensor spread = broadcast_to_selection(table, rows, source, axes);
  if (is_dense(table) || axes.count != 1 || rows.ndim() != 1)
    return static_cast<void>(invoke(kAccumulateRows, {table, rows, spread}, axes));
  // Seen in the order of its memory, a transposed or channels-last table is row-major too.
  const AxisOrder order = memory_order(table);
  invoke(kAccumulateRows, {permute_dims(table, order), rows, permute_dims(spread, order)},
         IndexedAxes{static_cast<int>(inverse_permutation(order)[axes.first])});
}

}  // namespace plait
