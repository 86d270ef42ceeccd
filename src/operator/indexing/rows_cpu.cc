#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "backend/cpu/copy.h"
#include "backend/cpu/evaluate.h"
#include "backend/cpu/fold_loops.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "backend/strided_loop.h"
#include "core/element.h"
#include "operator/indexing/prefetch.h"
#include "operator/indexing/rows.h"

namespace plait::cpu {
namespace {

/// Appends one more index to each row number. `rows` and `indices` are arrays 0 and 1 of `loop`.
template <class T>
void append_indices(const T* indices, std::int64_t* rows, const StridedLoop& loop,
                    const CheckIndicesAttrs& attrs, std::size_t input) {
  const IndexTarget range = attrs.ranges[input];
  const std::int64_t length = range.length.value();
  const std::int64_t stride = loop.strides[1].back();
  parallel_for(product(loop.sizes), grain_for(2), [&](std::int64_t begin, std::int64_t end) {
    const IndexChecker checked(attrs.caller, range, attrs.wraps);
    for (Odometer from(loop.sizes, loop.strides[1], begin); begin < end;) {
      const std::int64_t count = std::min(end - begin, from.left_in_row());
      const T* in = indices + from.offset();
      std::int64_t* out = rows + begin;
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t index = checked(convert<std::int64_t>(in[i * stride]));
        out[i] = input == 0 ? index : out[i] * length + index;
      }
      from.advance(count);
      begin += count;
    }
  });
}

/// Neighbouring axes of an array, counted through as one in row-major order.
class AxisRun {
 public:
  AxisRun(const Buffer& array, int first, int last) {
    for (int axis = last - 1; axis >= first; --axis) {
      const std::int64_t size = array.sizes[axis];
      if (size == 1) continue;
      if (size_ == 1 || array.strides[axis] != outermost_.size * outermost_.stride) {
        if (size_ != 1) others_.push_back(outermost_);
        outermost_ = {.size = 1, .stride = array.strides[axis]};
      }
      outermost_.size *= size;
      size_ *= size;
    }
  }

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// It takes no division when the strides let the axes merge.
  [[nodiscard]] std::int64_t offset(std::int64_t position) const {
    std::int64_t total = 0;
    for (const auto [size, stride] : others_) {
      total += position % size * stride;
      position /= size;
    }
    return total + position * outermost_.stride;
  }

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;
  };

  std::int64_t size_ = 1;
  Axis outermost_ = {.size = 1, .stride = 0};
  /// Innermost first.
  SmallVector<Axis, 2> others_;
};

/// A table or a selection, whose `picked` axes are the indexed ones or those of `rows`.
struct RowArray {
  RowArray(const Buffer& array, int first_picked, int picked_count)
      : outer(array, 0, first_picked),
        picked(array, first_picked, first_picked + picked_count),
        row(array.axes(first_picked + picked_count, array.ndim())) {}

  AxisRun outer;
  AxisRun picked;
  /// The sizes and strides of one row.
  Buffer row;
};

template <class Word>
void copy_strided_row(const Word* source, Word* target, const StridedLoop& loop) {
  const std::int64_t length = loop.sizes.back();
  const std::int64_t target_stride = loop.strides[0].back();
  const std::int64_t source_stride = loop.strides[1].back();
  Odometer to(loop.sizes, loop.strides[0]);
  Odometer from(loop.sizes, loop.strides[1]);
  for (std::int64_t left = product(loop.sizes); left > 0; left -= length) {
    const Word* in = source + from.offset();
    Word* out = target + to.offset();
    for (std::int64_t i = 0; i < length; ++i) out[i * target_stride] = in[i * source_stride];
    to.advance(length);
    from.advance(length);
  }
}

/// Calls `body.template operator()<Word>(copy_row)`, where `Word` is an integer as wide as `dtype`
/// and `copy_row(from, to)` is the quickest way to copy a row of `source` to one of `target`.
template <class Body>
void with_row_copier(DType dtype, const RowArray& source, const RowArray& target,
                     const Body& body) {
  const std::array rows = {&target.row, &source.row};
  const StridedLoop loop(rows);
  const std::int64_t width = product(loop.sizes);
  visit_word(dtype, [&]<class Word>() {
    if (width == 1) {
      body.template operator()<Word>([](const Word* from, Word* to) { *to = *from; });
    } else if (loop.sizes.size() == 1 && loop.strides[0][0] == 1 && loop.strides[1][0] == 1) {
      body.template operator()<Word>(
          [width](const Word* from, Word* to) { std::memcpy(to, from, width * sizeof(Word)); });
    } else {
      body.template operator()<Word>(
          [&loop](const Word* from, Word* to) { copy_strided_row(from, to, loop); });
    }
  });
}

/// The work of reaching a row, in units of copying an element.
constexpr std::int64_t kRowCost = 4;
/// From this many elements on, a row's contents cost more than finding it.
constexpr std::int64_t kWideRow = 32;

void write_rows(const Buffer& table, const Buffer& rows, const Buffer& values, IndexedAxes axes) {
  if (values.numel() == 0) return;
  const RowArray source(values, axes.first, rows.ndim());
  const RowArray target(table, axes.first, axes.count);
  const auto* numbers = rows.data<std::int64_t>();
  const std::int64_t count = rows.numel();
  const std::int64_t width = target.row.numel();
  // A row belongs to one thread, which writes its values in order. Looking through other threads'
  // row numbers pays only if rows are wide.
  const std::int64_t bands = width >= kWideRow ? thread_count() : 1;
  const std::int64_t band_height = ceil_div(target.picked.size(), bands);
  with_row_copier(table.dtype, source, target, [&]<class Word>(const auto& copy_row) {
    const auto write_bands = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t item = begin; item < end; ++item) {
        const Word* from = values.data<Word>() + source.outer.offset(item / bands);
        Word* to = table.data<Word>() + target.outer.offset(item / bands);
        const std::int64_t top = item % bands * band_height;
        for (std::int64_t i = 0; i < count; ++i) {
          if (numbers[i] < top || numbers[i] >= top + band_height) continue;
          copy_row(from + source.picked.offset(i), to + target.picked.offset(numbers[i]));
        }
      }
    };
    parallel_for(target.outer.size() * bands, grain_for(count * (width + kRowCost) / bands),
                 write_bands);
  });
}

/// One element of `rows`.
struct Visit {
  std::int64_t row;
  std::int64_t position;
};

/// Orders the elements of `rows` by row number, and then by position.
void sort_visits(const Buffer& rows, std::int64_t row_count, Visit* visits) {
  const auto* numbers = rows.data<std::int64_t>();
  const std::int64_t count = rows.numel();
  // Counting needs a word for each row of the table, however few are visited.
  constexpr std::int64_t kMostRowsPerVisit = 16;
  if (row_count / kMostRowsPerVisit > count) {
    for (std::int64_t i = 0; i < count; ++i) visits[i] = {.row = numbers[i], .position = i};
    std::sort(visits, visits + count, [](const Visit& a, const Visit& b) {
      return a.row != b.row ? a.row < b.row : a.position < b.position;
    });
    return;
  }
  const Scratch scratch(row_count * itemsize(int64));
  auto* next_slot = scratch.data<std::int64_t>();
  std::fill_n(next_slot, row_count, 0);
  for (std::int64_t i = 0; i < count; ++i) ++next_slot[numbers[i]];
  std::exclusive_scan(next_slot, next_slot + row_count, next_slot, std::int64_t{0});
  for (std::int64_t i = 0; i < count; ++i) {
    visits[next_slot[numbers[i]]++] = {.row = numbers[i], .position = i};
  }
}

template <class T>
using WideFor = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

constexpr std::int64_t kRowsAhead = 8;

/// Adds rows to one another, in float64 or int64.
template <class Wide>
class RowAdder {
 public:
  RowAdder(DType added, DType stored, std::int64_t width)
      : load_(tile_loops<Wide>().load[static_cast<std::size_t>(stored)]),
        store_(tile_loops<Wide>().store[static_cast<std::size_t>(stored)]),
        add_(fold_loops<Wide>(Fold::kSum, added).rows),
        width_(width) {}

  /// Adds `row_at(i)` to `row`, for each `i` from `first` to `last`.
  template <class RowAt>
  void add(AnyPointer row, std::int64_t first, std::int64_t last, const RowAt& row_at) const {
    constexpr std::int64_t kTile = 2048;
    alignas(64) std::array<Wide, kTile> totals;
    for (std::int64_t start = 0; start < width_; start += kTile) {
      const std::int64_t length = std::min(kTile, width_ - start);
      load_((row + start).address, 1, totals.data(), length);
      for (std::int64_t i = first; i < last; ++i)
        add_((AnyPointer(row_at(i)) + start).address, 0, 1, totals.data(), length);
      store_(totals.data(), (row + start).address, 1, length);
    }
  }

 private:
  typename TileLoops<Wide>::Load load_;
  typename TileLoops<Wide>::Store store_;
  decltype(FoldLoops<Wide>::rows) add_;
  std::int64_t width_;
};

/// Calls `body(outer, first, last)` for the part of each run of `count` items that lies between
/// `begin` and `end`.
template <class Body>
void for_each_outer(std::int64_t begin, std::int64_t end, std::int64_t count, const Body& body) {
  for (std::int64_t outer = begin / count; outer * count < end; ++outer) {
    body(outer, std::max<std::int64_t>(begin - outer * count, 0),
         std::min(end - outer * count, count));
  }
}

/// `RowAdder::add` for rows of one element, where its calls would be most of the work.
void add_elements(AnyPointer target, AnyPointer values, std::span<const Visit> visits) {
  visit_dtype(target.dtype, [&]<class T>() {
    auto total = convert<WideFor<T>>(*target.as<T>());
    for (const Visit& visit : visits) total += convert<WideFor<T>>(values.as<T>()[visit.position]);
    *target.as<T>() = convert<T>(total);
  });
}

/// Sorts the values by row first, so that it needs wide totals for only one row at a time, and
/// leaves the other rows alone.
template <class Wide>
void add_row_by_row(AnyPointer output, const RowArray& table, const Buffer& rows,
                    AnyPointer values) {
  const std::int64_t count = rows.numel();
  const std::int64_t width = table.row.numel();
  const Scratch scratch(count * std::int64_t{sizeof(Visit)});
  auto* visits = scratch.data<Visit>();
  sort_visits(rows, table.picked.size(), visits);
  const RowAdder<Wide> adder(values.dtype, output.dtype, width);
  // All the visits of a row go to the thread that has the first of them.
  const auto add = [&](std::int64_t outer, std::int64_t first, std::int64_t last) {
    while (first > 0 && first < last && visits[first].row == visits[first - 1].row) ++first;
    for (std::int64_t next = first; first < last; first = next) {
      const std::int64_t row = visits[first].row;
      while (next < count && visits[next].row == row) ++next;
      const AnyPointer target = output + (outer * table.picked.size() + row) * width;
      if (width == 1) {
        add_elements(target, values + outer * count, {visits + first, visits + next});
        continue;
      }
      adder.add(target, first, next, [&](std::int64_t i) {
        const auto row_of = [&](std::int64_t visit) {
          return values + (outer * count + visits[visit].position) * width;
        };
        prefetch_start(row_of(std::min(i + kRowsAhead, count - 1)), width);
        return row_of(i);
      });
    }
  };
  parallel_for(
      table.outer.size() * count, grain_for(width + kRowCost),
      [&](std::int64_t begin, std::int64_t end) { for_each_outer(begin, end, count, add); });
}

/// Keeps wide totals for all rows, which beats sorting when rows are narrow and many are visited.
template <class T>
void add_to_wide_copy(T* output, const RowArray& table, const Buffer& rows, const T* values) {
  using Wide = WideFor<T>;
  const auto* numbers = rows.data<std::int64_t>();
  const std::int64_t count = rows.numel();
  const std::int64_t width = table.row.numel();
  const std::int64_t size = table.picked.size() * width;
  const auto add = [&](std::int64_t begin, std::int64_t end) {
    const Scratch scratch(size * std::int64_t{sizeof(Wide)});
    auto* totals = scratch.data<Wide>();
    for (std::int64_t outer = begin; outer < end; ++outer) {
      T* part = output + outer * size;
      const T* added = values + outer * count * width;
      for (std::int64_t i = 0; i < size; ++i) totals[i] = convert<Wide>(part[i]);
      if (width == 1) {
        for (std::int64_t i = 0; i < count; ++i) totals[numbers[i]] += convert<Wide>(added[i]);
      } else {
        for (std::int64_t i = 0; i < count; ++i, added += width) {
          Wide* row = totals + numbers[i] * width;
          for (std::int64_t j = 0; j < width; ++j) row[j] += convert<Wide>(added[j]);
        }
      }
      for (std::int64_t i = 0; i < size; ++i) part[i] = convert<T>(totals[i]);
    }
  };
  parallel_for(table.outer.size(), grain_for(count * (width + kRowCost)), add);
}

void add_to_rows(const Buffer& output, const Buffer& rows, const Buffer& values, IndexedAxes axes) {
  if (values.numel() == 0) return;
  const RowArray table(output, axes.first, axes.count);
  // Both ways add in the order of `rows`, and so give the same bits.
  constexpr std::int64_t kMostRowsPerValue = 4;
  const bool sorts =
      table.row.numel() >= kWideRow || table.picked.size() / kMostRowsPerValue > rows.numel();
  if (sorts) {
    return (is_floating(output.dtype) ? add_row_by_row<double>
                                      : add_row_by_row<std::int64_t>)(output, table, rows, values);
  }
  visit_dtype(output.dtype, [&]<class T>() {
    add_to_wide_copy(output.data<T>(), table, rows, values.data<T>());
  });
}

}  // namespace

void check_indices_kernel(const KernelCall& call) {
  const Buffer& rows = call.outputs[0];
  for (std::size_t input = 0; input < call.inputs.size(); ++input) {
    const Buffer& indices = call.inputs[input];
    const std::array arrays = {&rows, &indices};
    const StridedLoop loop(arrays);
    visit_dtype(indices.dtype, [&]<class T>() {
      if constexpr (std::is_integral_v<T>) {
        append_indices(indices.data<T>(), rows.data<std::int64_t>(), loop,
                       call.attrs<CheckIndicesAttrs>(), input);
      }
    });
  }
}

void only_check_indices(const KernelCall& call) {
  KernelCall with_memory = call;
  const Scratch rows(call.outputs[0].numel() * itemsize(int64));
  with_memory.outputs[0].address = rows.data<std::byte>();
  check_indices_kernel(with_memory);
}

void true_positions_kernel(const KernelCall& call) {
  const auto* mask = call.inputs[0].data<std::uint8_t>();
  const std::int64_t size = call.inputs[0].numel();
  auto* next = call.outputs[0].data<std::int64_t>();
  std::int64_t* const end = next + call.outputs[0].numel();
  // Every position is written and only true ones are kept, as a branch would be unpredictable.
  constexpr std::int64_t kRun = 16;
  constexpr std::array<std::uint8_t, kRun> kAllFalse = {};
  for (std::int64_t start = 0; start < size; start += kRun) {
    if (start + kRun <= size && std::memcmp(mask + start, kAllFalse.data(), kRun) == 0) continue;
    for (std::int64_t i = start; i < std::min(start + kRun, size) && next != end; ++i) {
      *next = i;
      next += mask[i] != 0 ? 1 : 0;
    }
  }
  std::fill(next, end, 0);
}

void gather_rows_kernel(const KernelCall& call) {
  const Buffer& table = call.inputs[0];
  const Buffer& rows = call.inputs[1];
  const Buffer& output = call.outputs[0];
  const IndexedAxes axes = call.attrs<GatherRowsAttrs>().axes;
  const RowArray source(table, axes.first, axes.count);
  const RowArray target(output, axes.first, rows.ndim());
  const auto* numbers = rows.data<std::int64_t>();
  const std::int64_t count = rows.numel();
  const std::int64_t width = target.row.numel();
  with_row_copier(table.dtype, source, target, [&]<class Word>(const auto& copy_row) {
    const auto gather = [&](std::int64_t outer, std::int64_t first, std::int64_t last) {
      const Word* from = table.data<Word>() + source.outer.offset(outer);
      Word* to = output.data<Word>() + (outer * count + first) * width;
      if (width == 1) {
        const Word* next = table.data<Word>() + source.outer.offset(outer + 1);
        prefetch_if_mostly_read(source.picked.size(), count,
                                [&](std::int64_t i) { return next + source.picked.offset(i); });
      }
      for (std::int64_t i = first; i < last; ++i, to += width) {
        copy_row(from + source.picked.offset(numbers[i]), to);
      }
    };
    parallel_for(
        source.outer.size() * count, grain_for(width + kRowCost),
        [&](std::int64_t begin, std::int64_t end) { for_each_outer(begin, end, count, gather); });
  });
}

void assign_rows_kernel(const KernelCall& call) {
  write_rows(call.inputs[0], call.inputs[1], call.inputs[2], call.attrs<IndexedAxes>());
}

void scatter_rows_kernel(const KernelCall& call) {
  copy(call.inputs[0], call.outputs[0]);
  write_rows(call.outputs[0], call.inputs[1], call.inputs[2], call.attrs<IndexedAxes>());
}

void add_rows_kernel(const KernelCall& call) {
  const Buffer& output = call.outputs[0];
  if (call.inputs[0].present()) {
    copy(call.inputs[0], output);
  } else {
    fill(output, 0);
  }
  add_to_rows(output, call.inputs[1], call.inputs[2], call.attrs<AddRowsAttrs>().axes);
}

void accumulate_rows_kernel(const KernelCall& call) {
  add_to_rows(call.inputs[0], call.inputs[1], call.inputs[2], call.attrs<IndexedAxes>());
}

void sum_bags_kernel(const KernelCall& call) {
  const Buffer& table = call.inputs[0];
  const Buffer& output = call.outputs[0];
  const auto* rows = call.inputs[1].data<const std::int64_t>();
  const std::span bags(call.inputs[2].data<const std::int64_t>(), call.inputs[2].numel());
  const std::int64_t width = table.size(1);
  const RowAdder<double> adder(table.dtype, output.dtype, width);
  const std::int64_t cost = (std::ssize(bags) / output.size(0) + 1) * (width + 8 * kRowCost);
  parallel_for(output.size(0), grain_for(cost), [&](std::int64_t bag, std::int64_t end) {
    fill(output.narrowed(0, bag, end - bag), 0);
    for (std::int64_t next = std::ranges::lower_bound(bags, bag) - bags.begin(); bag < end; ++bag) {
      const std::int64_t first = next;
      while (next < std::ssize(bags) && bags[next] == bag) ++next;
      adder.add(AnyPointer(output) + bag * width, first, next, [&](std::int64_t i) {
        prefetch_start(
            AnyPointer(table) + rows[std::min(i + kRowsAhead, std::ssize(bags) - 1)] * width,
            width);
        return AnyPointer(table) + rows[i] * width;
      });
    }
  });
}

}  // namespace plait::cpu
