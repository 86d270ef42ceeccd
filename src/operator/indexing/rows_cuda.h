#pragma once

#include "backend/cuda/divisor.h"
#include "backend/cuda/launch.h"
#include "operator/indexing/rows.h"
#include "operator/indexing/rows_args.cuh"
#include "plait/extension/buffer.h"

/// What the host sides of the indexing kernels share.
namespace plait::cuda {

/// For `positions` at each of the table's outer positions, with `pieces` each.
inline RowItems items_over(const Buffer& table, const Buffer& rows, IndexedAxes axes,
                           std::int64_t positions, std::int64_t pieces) {
  return {.count = table.axes(0, axes.first).numel() * positions * pieces,
          .pieces = divisor_of<i64>(pieces),
          .positions = divisor_of<i64>(positions),
          .rows = rows.data<i64>(),
          .table_length = table.axes(axes.first, axes.first + axes.count).numel()};
}

/// A list that is shared among few enough blocks for each to read a result of every other.
struct Spans {
  /// `count` is positive, and a span is a multiple of `unit`.
  Spans(std::int64_t count, std::int64_t unit)
      : length(unit * ceil_div(count, unit * 4 * current_gpu().multiprocessors)),
        blocks(ceil_div(count, length)) {}

  std::int64_t length;
  std::int64_t blocks;
};

}  // namespace plait::cuda
