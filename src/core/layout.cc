#include "plait/extension/layout.h"

#include <cstdlib>

#include "core/fail.h"

namespace plait {

AxisOrder channels_last(int ndim) {
  AxisOrder order = {0};
  for (int axis = 2; axis < ndim; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

int resolve_axis(std::int64_t axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail(ErrorKind::kIndex, "axis {} is out of range for {} axes", axis, ndim);
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size(), 0);
  for (std::int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Ints dense_strides(const Ints& sizes, const AxisOrder& order) {
  Ints strides(sizes.size(), 0);
  std::int64_t stride = 1;
  for (std::size_t i = sizes.size(); i-- > 0;) {
    const std::size_t axis = order.empty() ? i : order[i];
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(sizes[axis], 1);
  }
  return strides;
}

bool is_dense(const Ints& sizes, const Ints& strides, const AxisOrder& order) {
  std::int64_t expected = 1;
  bool dense = true;
  for (std::size_t i = sizes.size(); i-- > 0;) {
    const std::size_t axis = order.empty() ? i : order[i];
    dense = dense && (sizes[axis] == 1 || strides[axis] == expected);
    expected *= sizes[axis];
  }
  return dense || expected == 0;
}

AxisOrder memory_order(const Ints& sizes, const Ints& strides) {
  const auto moves = [&](std::size_t axis) { return sizes[axis] > 1 && strides[axis] != 0; };
  Ints moving;
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (!moves(axis)) continue;
    const auto* first_inner = std::find_if(moving.begin(), moving.end(), [&](std::int64_t other) {
      return std::abs(strides[other]) < std::abs(strides[axis]);
    });
    moving.insert(first_inner, axis);
  }
  AxisOrder order;
  const std::int64_t* next = moving.begin();
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    order.push_back(moves(axis) ? *next++ : axis);
  }
  return order;
}

std::optional<Ints> reshaped_strides(const Ints& sizes, const Ints& strides,
                                     const Ints& new_sizes) {
  if (is_dense(sizes, strides)) return dense_strides(new_sizes);
  // From the innermost axis out, each new axis must be cut from a run of evenly spaced elements.
  Ints result(new_sizes.size(), 0);
  std::size_t unread = sizes.size();
  std::int64_t run_length = 1;
  std::int64_t run_stride = 1;
  for (std::size_t axis = new_sizes.size(); axis-- > 0;) {
    while (run_length % new_sizes[axis] != 0) {
      --unread;
      if (sizes[unread] == 1) continue;
      if (run_length == 1) {
        run_stride = strides[unread];
      } else if (strides[unread] != run_stride * run_length) {
        return std::nullopt;
      }
      run_length *= sizes[unread];
    }
    result[axis] = run_stride;
    run_stride *= new_sizes[axis];
    run_length /= new_sizes[axis];
  }
  return result;
}

Ints broadcast_strides(const Ints& sizes, const Ints& strides, std::size_t target_ndim) {
  Ints result(target_ndim - sizes.size(), 0);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    result.push_back(sizes[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

Extent extent_of(const Ints& sizes, const Ints& strides) {
  Extent extent = {.begin = 0, .end = 1};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return {};
    (strides[axis] < 0 ? extent.begin : extent.end) += (sizes[axis] - 1) * strides[axis];
  }
  return extent;
}

bool may_overlap_itself(const Ints& sizes, const Ints& strides) {
  if (is_dense(sizes, strides)) return false;
  const AxisOrder order = memory_order(sizes, strides);
  std::int64_t reach = 0;
  for (std::size_t i = order.size(); i-- > 0;) {
    const std::int64_t size = sizes[order[i]];
    const std::int64_t stride = std::abs(strides[order[i]]);
    if (size > 1 && stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

}  // namespace plait
