// Sorts the elements of `rows`, so that each row's sum has one owner and one order.

#include <algorithm>
#include <bit>
#include <list>

#include "backend/cuda/evaluate.h"
#include "core/fail.h"
#include "operator/indexing/rows_cuda.h"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

constexpr std::string_view kSortFile = "operator/indexing/sort_visits.cuh";
constexpr std::string_view kSumFile = "operator/indexing/add_rows.cuh";

void sort_by_radix(const RowItems& items, Visit* sorted) {
  const std::int64_t count = items.positions.value;
  const Spans spans(count, 2 * kRowsThreads);
  const LaunchShape shape = {.grid = spans.blocks, .block = kRowsThreads};
  const Scratch spare(count * std::int64_t{sizeof(Visit)});
  const Scratch histograms((spans.blocks << kRadixBits) * itemsize(int64));
  RadixPass pass = {.visits = nullptr,
                    .rows = items.rows,
                    .count = count,
                    .table_length = items.table_length,
                    .span = spans.length,
                    .shift = 0,
                    .histograms = histograms.data<i64>()};
  const std::int64_t passes = ceil_div(std::bit_width<u64>(items.table_length), kRadixBits);
  for (std::int64_t left = passes; left > 0; --left) {
    Visit* target = left % 2 == 1 ? sorted : spare.data<Visit>();
    launch(kSortFile, "count_digits", shape, pass);
    launch(kSortFile, "place_by_digit", shape, pass, target);
    pass.visits = target;
    pass.shift += kRadixBits;
  }
}

void sort_visits(const RowItems& items, Visit* sorted) {
  // Ranking takes one launch, but compares every pair.
  constexpr std::int64_t kMostRanked = 2048;
  constexpr std::int64_t kWarpsInBlock = kRowsThreads / 32;
  const std::int64_t count = items.positions.value;
  if (count > kMostRanked) return sort_by_radix(items, sorted);
  launch(kSortFile, "rank_visits", {.grid = ceil_div(count, kWarpsInBlock), .block = kRowsThreads},
         items.rows, static_cast<int>(count), items.table_length, sorted);
}

/// How many elements of a row one thread sums. More than four would take too many registers.
int piece_width(const Buffer& values, const Buffer& table, std::int64_t width) {
  constexpr int kWidest = 4;
  const std::int64_t alignment = std::min<std::int64_t>(kWidest * itemsize(table.dtype), 16);
  const bool packs = width % kWidest == 0 && is_aligned(values.address, alignment) &&
                     is_aligned(table.address, alignment);
  return packs ? kWidest : 1;
}

void add_rows_kernel(const KernelCall& call) {
  const Buffer& rows = call.inputs[1];
  const Buffer& values = call.inputs[2];
  const Buffer& table = call.outputs[0];
  const bool is_zero = !call.inputs[0].present();
  if (is_zero) {
    fill_with_zeros(table.address, table.numel() * itemsize(table.dtype));
  } else {
    copy(call.inputs[0], table);
  }
  if (values.numel() == 0) return;

  const IndexedAxes axes = call.attrs<AddRowsAttrs>().axes;
  const std::int64_t width = table.axes(axes.first + axes.count, table.ndim()).numel();
  const int piece = piece_width(values, table, width);
  const std::string types = fmt::format("<{}, {}>", type_name(table.dtype), piece);
  const RowItems items = items_over(table, rows, axes, rows.numel(), width / piece);
  const Scratch visits(rows.numel() * std::int64_t{sizeof(Visit)});
  sort_visits(items, visits.data<Visit>());

  RowSums sums = {.visits = visits.data<Visit>(),
                  .visit_count = rows.numel(),
                  .values = values.address,
                  .width = width,
                  .top_level = 0,
                  .levels = {}};
  constexpr std::int64_t kMostEntriesOnTop = 256;
  std::list<Scratch> levels;
  for (std::int64_t entries = rows.numel(); entries > kMostEntriesOnTop;) {
    entries /= RowSums::kFanIn;
    const RowItems groups = items_over(table, rows, axes, entries, width / piece);
    sums.levels[++sums.top_level] =
        levels.emplace_back(groups.count * piece * itemsize(float64)).data<void>();
    launch(kSumFile, "add_groups" + types, striding_over(groups.count), groups, sums,
           sums.top_level);
  }
  launch(kSumFile, "add_to_table" + types, striding_over(items.count), items, sums, table.address,
         is_zero);
}

const KernelRegistration kAddRows(DeviceType::kCuda, {"add_rows"}, {.run = add_rows_kernel});

}  // namespace
}  // namespace plait::cuda
