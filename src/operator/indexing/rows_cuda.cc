#include "operator/indexing/rows_cuda.h"

#include <algorithm>
#include <array>
#include <bit>
#include <list>
#include <optional>

#include "backend/cuda/evaluate.h"
#include "backend/cuda/scratch_array.h"
#include "backend/strided_loop.h"
#include "core/fail.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

constexpr std::string_view kTransferFile = "operator/indexing/transfer_rows.cuh";
constexpr std::int64_t kWidestWord = 16;

/// Nothing, if too many axes are left once neighbours have merged.
std::optional<AxisRun> run_over(const Buffer& array) {
  AxisRun run = {};
  if (array.numel() == 0) return run;
  std::int64_t outermost_size = 1;
  for (int axis = array.ndim() - 1; axis >= 0; --axis) {
    if (array.sizes[axis] == 1) continue;
    const std::int64_t stride = array.strides[axis] * itemsize(array.dtype);
    if (outermost_size > 1 && stride != outermost_size * run.outermost_stride) {
      if (run.inner_count == AxisRun::kMostInnerAxes) return std::nullopt;
      run.inner[run.inner_count++] = {divisor_of<i64>(outermost_size), run.outermost_stride};
      outermost_size = 1;
    }
    if (outermost_size == 1) run.outermost_stride = stride;
    outermost_size *= array.sizes[axis];
  }
  return run;
}

void check_indices_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs<CheckIndicesAttrs>();
  const Buffer& rows = call.outputs[0];
  const Failure failure = failure_explained_by([attrs](i64 index, i64 input) {
    fail_out_of_range(attrs.caller, index, attrs.ranges[input], attrs.wraps);
  });
  const int count = static_cast<int>(call.inputs.size());
  for (int first = 0; first < count; first += IndexTensors::kCapacity) {
    IndexTensors tensors = {.first = first,
                            .count = std::min(count - first, IndexTensors::kCapacity),
                            .wraps = attrs.wraps,
                            .inputs = {}};
    std::list<ScratchArray> copies;
    for (int k = 0; k < tensors.count; ++k) {
      Buffer indices = call.inputs[first + k];
      indices.strides = broadcast_strides(indices.sizes, indices.strides, rows.ndim());
      indices.sizes = rows.sizes;
      if (!run_over(indices)) {
        copy(indices, copies.emplace_back(indices.dtype, indices.sizes).buffer());
        indices = copies.back().buffer();
      }
      tensors.inputs[k] = {.elements = indices.data<u8>(),
                           .layout = *run_over(indices),
                           .length = attrs.ranges[first + k].length.value(),
                           .itemsize = static_cast<int>(itemsize(indices.dtype)),
                           .is_signed = indices.dtype != uint8};
    }
    launch("operator/indexing/check_indices.cuh", "check_indices", striding_over(rows.numel()),
           tensors, rows.address, rows.numel(), failure);
  }
}

void true_positions_kernel(const KernelCall& call) {
  constexpr std::string_view kFile = "operator/indexing/true_positions.cuh";
  const Buffer& mask = call.inputs[0];
  const Buffer& positions = call.outputs[0];
  const Spans spans(mask.numel(), 16 * kRowsThreads);
  const Scratch counts(spans.blocks * itemsize(int64));
  launch(kFile, "count_true", {.grid = spans.blocks - 1, .block = kRowsThreads}, mask.address,
         mask.numel(), spans.length, counts.data<i64>());
  launch(kFile, "write_true_positions", {.grid = spans.blocks, .block = kRowsThreads}, mask.address,
         mask.numel(), spans.length, counts.data<i64>(), positions.address, positions.numel());
}

/// Whether every row of `array` can move in the widest words. `row` is its merged inner axes.
bool has_wide_words(const Buffer& array, int first_inner, const Buffer& row) {
  const std::int64_t per_word = kWidestWord / itemsize(array.dtype);
  const auto steps_by_words = [&](const Buffer& axes, int count) {
    for (int axis = 0; axis < count; ++axis) {
      if (axes.sizes[axis] > 1 && axes.strides[axis] % per_word != 0) return false;
    }
    return true;
  };
  return is_aligned(array.address, kWidestWord) && row.stride(-1) == 1 &&
         row.size(-1) % per_word == 0 && steps_by_words(array, first_inner) &&
         steps_by_words(row, row.ndim() - 1);
}

struct TransferPlan {
  RowTransfer transfer;
  /// The type that moves a piece of a row.
  std::string word;
};

/// Nothing, if the strides of an array are too irregular. Row-major ones never are.
std::optional<TransferPlan> plan_transfer(const Buffer& table, const Buffer& rows,
                                          const Buffer& selection, IndexedAxes axes) {
  struct Side {
    const Buffer& array;
    int first_inner;
    Buffer row = array.axes(first_inner, array.ndim());
  };
  std::array sides = {Side{table, axes.first + axes.count},
                      Side{selection, axes.first + rows.ndim()}};
  const StridedLoop loop(std::array<const Buffer*, 2>{&sides[0].row, &sides[1].row});
  bool is_wide = true;
  for (std::size_t i = 0; i < sides.size(); ++i) {
    auto& [array, first_inner, row] = sides[i];
    row.sizes = loop.sizes;
    row.strides = loop.strides[i];
    is_wide = is_wide && has_wide_words(array, first_inner, row);
  }

  const std::int64_t per_word = is_wide ? kWidestWord / itemsize(table.dtype) : 1;
  std::array<RowArray, 2> arrays;
  for (std::size_t i = 0; i < sides.size(); ++i) {
    auto& [array, first_inner, row] = sides[i];
    row.sizes.back() /= per_word;
    row.strides.back() *= per_word;
    const auto outer = run_over(array.axes(0, axes.first));
    const auto picked = run_over(array.axes(axes.first, first_inner));
    const auto inner = run_over(row);
    if (!outer || !picked || !inner) return std::nullopt;
    arrays[i] = {.elements = array.data<u8>(), .outer = *outer, .picked = *picked, .inner = *inner};
  }
  return TransferPlan{
      .transfer = {.items = items_over(table, rows, axes, rows.numel(), sides[0].row.numel()),
                   .table = arrays[0],
                   .selection = arrays[1]},
      .word = is_wide ? "Pack<u32, 4>" : fmt::format("u{}", 8 * itemsize(table.dtype))};
}

/// Calls `run(plan)`, if need be for row-major copies. `written` is the table or the selection.
template <class Run>
void transfer_rows(const Buffer& table, const Buffer& rows, const Buffer& selection,
                   IndexedAxes axes, const Buffer& written, const Run& run) {
  if (selection.numel() == 0) return;
  if (const auto plan = plan_transfer(table, rows, selection, axes)) return run(*plan);
  const bool writes_table = &written == &table;
  const ScratchArray own_table(table.dtype, table.sizes);
  const ScratchArray own_selection(selection.dtype, selection.sizes);
  copy(table, own_table.buffer());
  if (writes_table) copy(selection, own_selection.buffer());
  run(*plan_transfer(own_table.buffer(), rows, own_selection.buffer(), axes));
  copy((writes_table ? own_table : own_selection).buffer(), written);
}

void gather_rows_kernel(const KernelCall& call) {
  const Buffer& selection = call.outputs[0];
  transfer_rows(call.inputs[0], call.inputs[1], selection, call.attrs<GatherRowsAttrs>().axes,
                selection, [](const TransferPlan& plan) {
                  launch(kTransferFile, fmt::format("gather_rows<{}>", plan.word),
                         striding_over(plan.transfer.items.count), plan.transfer);
                });
}

void write_last_values(const TransferPlan& plan, const Gate& gate) {
  const RowItems& items = plan.transfer.items;
  const auto write = [&](const LastWrites& writes) {
    launch(kTransferFile, fmt::format("write_rows<{}>", plan.word), striding_over(items.count),
           plan.transfer, writes, gate);
  };
  constexpr std::int64_t kMostSearched = 16;
  if (items.positions.value <= kMostSearched) return write({});

  // A table that is short enough gets a slot for each row, and then rows never collide.
  constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
  const u64 hashed_slots = std::bit_ceil<u64>(2 * items.positions.value);
  const bool hashes = hashed_slots < static_cast<u64>(items.table_length);
  const std::int64_t bytes = (hashes ? hashed_slots : items.table_length) * sizeof(u64);
  const Scratch slots(bytes);
  const LastWrites writes = {.slots = slots.data<unsigned long long>(),
                             .multiplier = hashes ? kGoldenRatio : 1,
                             .shift = hashes ? 64U - std::countr_zero(hashed_slots) : 0,
                             .slot_mask = hashed_slots - 1};
  fill_with_zeros(writes.slots, bytes);
  launch(kTransferFile, "find_last_writes", striding_over(items.positions.value), items, writes);
  write(writes);
}

void write_rows(const KernelCall& call, const Buffer& table, const Gate& gate) {
  transfer_rows(table, call.inputs[1], call.inputs[2], call.attrs<IndexedAxes>(), table,
                [&](const TransferPlan& plan) { write_last_values(plan, gate); });
}

void assign_rows_kernel(const KernelCall& call) {
  write_rows(call, call.inputs[0], current_gate());
}

void scatter_rows_kernel(const KernelCall& call) {
  copy(call.inputs[0], call.outputs[0]);
  write_rows(call, call.outputs[0], Gate{});
}

const KernelRegistration kCheckIndices(DeviceType::kCuda, {"check_indices"},
                                       {.run = check_indices_kernel});
const KernelRegistration kTruePositions(DeviceType::kCuda, {"true_positions"},
                                        {.run = true_positions_kernel});
const KernelRegistration kGatherRows(DeviceType::kCuda, {"gather_rows"},
                                     {.run = gather_rows_kernel});
const KernelRegistration kAssignRows(DeviceType::kCuda, {"assign_rows"},
                                     {.run = assign_rows_kernel});
const KernelRegistration kScatterRows(DeviceType::kCuda, {"scatter_rows"},
                                      {.run = scatter_rows_kernel});

}  // namespace
}  // namespace plait::cuda
