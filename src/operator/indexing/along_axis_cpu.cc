#include <algorithm>
#include <array>

#include "backend/cpu/threads.h"
#include "backend/strided_loop.h"
#include "core/element.h"
#include "operator/indexing/along_axis.h"
#include "operator/indexing/rows.h"

namespace plait::cpu {
namespace {

std::int64_t checked_index(std::int64_t given, std::int64_t length, int axis) {
  const std::int64_t index = given < 0 ? given + length : given;
  if (index < 0 || index >= length) [[unlikely]]
    fail_out_of_range("take_along_axis", given, {.length = length, .axis = axis}, true);
  return index;
}

template <class Word>
void gather_along(const Buffer& table, const Buffer& indices, const Buffer& output, int axis) {
  Buffer lines = table;
  lines.sizes[axis] = 1;
  const StridedLoop loop(std::array<const Buffer*, 3>{&output, &indices, &lines});
  parallel_for(output.numel(), grain_for(4), [&](std::int64_t begin, std::int64_t end) {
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
      for (std::int64_t i = 0; i < count; ++i)
        to[i] = from[i * line_stride + checked_index(given[i * index_stride], length, axis) * step];
      index_at.advance(count);
      line_at.advance(count);
      begin += count;
    }
  });
}

}  // namespace

void gather_along_kernel(const KernelCall& call) {
  const Buffer& output = call.outputs[0];
  if (output.numel() == 0) return;
  visit_word(output.dtype, [&]<class Word>() {
    gather_along<Word>(call.inputs[0], call.inputs[1], output, call.attrs<AlongAxisAttrs>().axis);
  });
}

void check_indices_along(const KernelCall& call) {
  if (call.outputs[0].numel() == 0) return;
  const int axis = call.attrs<AlongAxisAttrs>().axis;
  const Buffer& indices = call.inputs[1];
  Odometer at(indices.sizes, indices.strides);
  for (std::int64_t left = indices.numel(); left > 0; --left, at.advance())
    checked_index(indices.data<std::int64_t>()[at.offset()], call.inputs[0].sizes[axis], axis);
}

}  // namespace plait::cpu
