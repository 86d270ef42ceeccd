#include <algorithm>
#include <array>

#include "backend/cpu/copy.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "backend/strided_loop.h"
#include "core/element.h"
#include "operator/indexing/along_axis.h"
#include "operator/indexing/prefetch.h"
#include "operator/indexing/rows.h"

namespace plait::cpu {
namespace {

IndexChecker checker_for(const KernelCall& call) {
  const auto& attrs = call.attrs<AlongAxisAttrs>();
  return {attrs.caller, {call.inputs[0].sizes[attrs.axis], attrs.axis}, true};
}

/// The first element of each line.
Buffer line_starts(Buffer x, int axis) {
  x.sizes[axis] = 1;
  return x;
}

template <class Word>
void gather_along(const KernelCall& call) {
  const Buffer& table = call.inputs[0];
  const Buffer& indices = call.inputs[1];
  const Buffer& output = call.outputs[0];
  const int axis = call.attrs<AlongAxisAttrs>().axis;
  const Buffer lines = line_starts(table, axis);
  const StridedLoop loop(std::array<const Buffer*, 3>{&output, &indices, &lines});
  parallel_for(output.numel(), grain_for(4), [&](std::int64_t begin, std::int64_t end) {
    const IndexChecker checked = checker_for(call);
    const std::int64_t length = table.sizes[axis];
    const std::int64_t step = table.strides[axis];
    const std::int64_t index_stride = loop.strides[1].back();
    const std::int64_t line_stride = loop.strides[2].back();
    Odometer index_at(loop.sizes, loop.strides[1], begin);
    Odometer line_at(loop.sizes, loop.strides[2], begin);
    while (begin < end) {
      const std::int64_t count = std::min(end - begin, line_at.left_in_row());
      const std::int64_t* given = indices.data<std::int64_t>() + index_at.offset();
      const Word* from = table.data<Word>() + line_at.offset();
      Word* to = output.data<Word>() + begin;
      index_at.advance(count);
      line_at.advance(count);
      begin += count;
      if (line_stride != 0 || index_stride != 1 || step != 1) {
        for (std::int64_t i = 0; i < count; ++i)
          to[i] = from[i * line_stride + checked(given[i * index_stride]) * step];
        continue;
      }
      const Word* next = table.data<Word>() + line_at.offset();
      prefetch_if_mostly_read(length, count, [next](std::int64_t i) { return next + i; });
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[checked(given[i])];
    }
  });
}

/// Each task keeps a few neighbouring lines of the table in 64 bits while they take in their
/// values.
struct ScatterPlan {
  explicit ScatterPlan(const KernelCall& call)
      : axis(call.attrs<AlongAxisAttrs>().axis),
        length(call.outputs[0].sizes[axis]),
        starts{line_starts(call.outputs[0], axis), line_starts(call.inputs[0], axis),
               line_starts(call.inputs[1], axis), line_starts(call.inputs[2], axis)},
        loop(std::array{starts.data(), &starts[1], &starts[2], &starts[3]}),
        width(call.outputs[0].strides[axis] == 1
                  ? 1
                  : std::clamp<std::int64_t>((1 << 17) / length, 1,
                                             std::min(kWidest, loop.sizes.back()))),
        bands(ceil_div(loop.sizes.back(), width)),
        tasks(product(loop.sizes) / loop.sizes.back() * bands),
        tasks_at_once(std::min(tasks, grain_for(width * (length + call.inputs[2].sizes[axis])))) {}

  [[nodiscard]] std::int64_t bytes() const { return length * width * itemsize(int64); }
  [[nodiscard]] std::int64_t groups() const { return tasks / tasks_at_once; }

  static constexpr std::int64_t kWidest = 64;
  int axis;
  std::int64_t length;
  /// The output's, and then the inputs'.
  const std::array<Buffer, 4> starts;
  StridedLoop loop;
  std::int64_t width;
  std::int64_t bands;
  std::int64_t tasks;
  std::int64_t tasks_at_once;
};

template <Combining kCombining, class T>
T combined(T total, T value) {
  if constexpr (kCombining == Combining::kAssign) return value;
  if constexpr (kCombining == Combining::kAdd) {
    // Unsigned arithmetic wraps, where signed overflow is undefined.
    using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    return static_cast<T>(static_cast<Sum>(total) + static_cast<Sum>(value));
  }
  if (value != value) [[unlikely]]
    return value;
  return kCombining == Combining::kMax ? std::max(total, value) : std::min(total, value);
}

/// `operands` are the output's lines and the inputs', as the columns of matrices.
template <Combining kCombining, class T>
void scatter_lines(const std::array<AnyMatrix, 4>& operands, const IndexChecker checked,
                   T* totals) {
  const auto& [output, table, indices, values] = operands;
  const auto load = tile_loops<T>().load[static_cast<std::size_t>(table.data.dtype)];
  const auto store = tile_loops<T>().store[static_cast<std::size_t>(table.data.dtype)];
  constexpr std::int64_t kRun = 512;
  std::array<T, kRun> loaded;
  const std::int64_t width = table.columns;
  if (width == 1) {
    load(table.data.address, table.row_stride, totals, table.rows);
    for (std::int64_t done = 0; done < values.rows; done += kRun) {
      const std::int64_t count = std::min(kRun, values.rows - done);
      load(values.at(done, 0).address, values.row_stride, loaded.data(), count);
      const auto* given = indices.at(done, 0).as<std::int64_t>();
#pragma GCC unroll 4
      for (std::int64_t i = 0, step = indices.row_stride; i < count; ++i, given += step) {
        T& total = totals[checked(*given)];
        total = combined<kCombining>(total, loaded[i]);
      }
    }
    return store(totals, output.data.address, output.row_stride, table.rows);
  }
  for (std::int64_t row = 0; row < table.rows; ++row)
    load(table.at(row, 0).address, table.column_stride, totals + row * width, width);
  for (std::int64_t row = 0; row < values.rows; ++row) {
    constexpr std::int64_t kRowsAhead = 4;
    for (std::int64_t i = 0; i < width; i += 8) {
      __builtin_prefetch(indices.at(row + kRowsAhead, i).address);
      __builtin_prefetch(values.at(row + kRowsAhead, i).address);
    }
    load(values.at(row, 0).address, values.column_stride, loaded.data(), width);
    const auto* given = indices.at(row, 0).as<std::int64_t>();
    if (indices.column_stride == 0) {
      T* line = totals + checked(*given) * width;
      for (std::int64_t i = 0; i < width; ++i) line[i] = combined<kCombining>(line[i], loaded[i]);
      continue;
    }
    for (std::int64_t i = 0, step = indices.column_stride; i < width; ++i, given += step) {
      T& total = totals[checked(*given) * width + i];
      total = combined<kCombining>(total, loaded[i]);
    }
  }
  for (std::int64_t row = 0; row < table.rows; ++row)
    store(totals + row * width, output.at(row, 0).address, output.column_stride, width);
}

template <class T>
void scatter_along(const KernelCall& call) {
  constexpr std::array kScatters = {
      scatter_lines<Combining::kAssign, T>, scatter_lines<Combining::kAdd, T>,
      scatter_lines<Combining::kMax, T>, scatter_lines<Combining::kMin, T>};
  const auto scatter = kScatters[static_cast<int>(call.attrs<AlongAxisAttrs>().combining)];
  const ScatterPlan plan(call);
  const IndexChecker checked = checker_for(call);
  const std::array<const Buffer*, 4> arrays = {call.outputs.data(), call.inputs.data(),
                                               &call.inputs[1], &call.inputs[2]};
  const std::int64_t lines = plan.loop.sizes.back();
  const std::int64_t groups = plan.groups();
  for_each_task(groups, plan.bytes(), [&](std::int64_t group, std::byte* memory) {
    const std::int64_t begin = plan.tasks * group / groups;
    const std::int64_t first_line = begin / plan.bands * lines + begin % plan.bands * plan.width;
    SmallVector<Odometer, 4> places;
    for (const Ints& strides : plan.loop.strides)
      places.emplace_back(plan.loop.sizes, strides, first_line);
    for (std::int64_t left = plan.tasks * (group + 1) / groups - begin; left > 0; --left) {
      const std::int64_t width = std::min(plan.width, places[0].left_in_row());
      std::array<AnyMatrix, 4> operands;
      for (std::size_t i = 0; i < arrays.size(); ++i) {
        operands[i] = {AnyPointer(*arrays[i]) + places[i].offset(), arrays[i]->sizes[plan.axis],
                       width, arrays[i]->strides[plan.axis], plan.loop.strides[i].back()};
        places[i].advance(width);
      }
      scatter(operands, checked, reinterpret_cast<T*>(memory));
    }
  });
}

}  // namespace

void gather_along_kernel(const KernelCall& call) {
  visit_word(call.outputs[0].dtype, [&]<class Word>() { gather_along<Word>(call); });
}

void scatter_along_kernel(const KernelCall& call) {
  is_floating(call.outputs[0].dtype) ? scatter_along<double>(call)
                                     : scatter_along<std::int64_t>(call);
}

std::int64_t scatter_along_workspace(const KernelCall& call, Device /*device*/) {
  if (call.outputs[0].numel() == 0) return 0;
  const ScatterPlan plan(call);
  return task_workspace(plan.groups(), plan.bytes());
}

void check_indices_along(const KernelCall& call) {
  if (call.outputs[0].numel() == 0) return;
  const IndexChecker checked = checker_for(call);
  const Buffer& indices = call.inputs[1];
  if (indices.numel() == 0) return;
  Odometer at(indices.sizes, indices.strides);
  for (std::int64_t left = indices.numel(); left > 0; --left, at.advance())
    checked(indices.data<std::int64_t>()[at.offset()]);
}

}  // namespace plait::cpu
