#include "backend/cpu/task_grid.h"

#include <algorithm>

#include "plait/extension/layout.h"
#include "plait/extension/parallel.h"

namespace plait::cpu {

TaskGrid::TaskGrid(const Lengths& lengths, const Lengths& units, Cost cost)
    : lengths_(lengths), units_(units) {
  constexpr double kCyclesToStartThreads = 8000;
  double least = cost(lengths, parts_);
  if (least < 2 * kCyclesToStartThreads) return;
  const std::int64_t threads = thread_count();
  const auto most = [&](int axis, std::int64_t free) {
    return std::min(free, ceil_div(lengths[axis], units[axis]));
  };
  for (std::int64_t third = 1; third <= most(2, threads); ++third) {
    for (std::int64_t first = 1; first <= most(0, threads / third); ++first) {
      const Lengths parts = {first, most(1, threads / third / first), third};
      const double cycles =
          kCyclesToStartThreads +
          cost({longest_of(0, parts[0]), longest_of(1, parts[1]), longest_of(2, parts[2])}, parts);
      if (cycles >= least) continue;
      least = cycles;
      parts_ = parts;
    }
  }
}

std::int64_t TaskGrid::longest_of(int axis, std::int64_t parts) const {
  return std::min(lengths_[axis], ceil_div(lengths_[axis], units_[axis] * parts) * units_[axis]);
}

std::int64_t TaskGrid::part_of(std::int64_t task, int axis) const {
  for (int inner = 2; inner > axis; --inner) task /= parts_[inner];
  return task % parts_[axis];
}

IndexRange TaskGrid::span_of(std::int64_t task, int axis) const {
  if (parts_[axis] == 1) return {0, lengths_[axis]};
  const std::int64_t part = part_of(task, axis);
  const std::int64_t count = ceil_div(lengths_[axis], units_[axis]);
  const auto cut = [&](std::int64_t at) {
    return std::min(lengths_[axis], count * at / parts_[axis] * units_[axis]);
  };
  return {cut(part), cut(part + 1)};
}

std::int64_t even_length(std::int64_t total, std::int64_t longest, std::int64_t unit) {
  const std::int64_t count = ceil_div(total, unit);
  return ceil_div(count, ceil_div(count, std::max<std::int64_t>(longest / unit, 1))) * unit;
}

}  // namespace plait::cpu
