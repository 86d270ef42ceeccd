#include <algorithm>
#include <bit>

#include "backend/cuda/launch.h"
#include "backend/cuda/scratch_array.h"
#include "core/fail.h"
#include "operator/sorting/sort.h"
#include "operator/sorting/sort_args.cuh"
#include "plait/extension/operator.h"

namespace plait::cuda {
namespace {

constexpr std::string_view kFile = "operator/sorting/sort.cuh";

std::string for_dtype(std::string_view kernel, DType dtype) {
  return fmt::format("{}<{}>", kernel, type_name(dtype));
}

void sort_kernel(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const i64 length = input.size(-1);
  const i64 lines = input.numel() / length;
  const i64 wanted = call.outputs[0].size(-1);
  const auto runs_of = [&](i64 width) {
    return SortRuns{lines, length, width, ceil_div(length, width), std::min(wanted, width)};
  };
  SortRuns shape = runs_of(std::min<i64>(std::bit_ceil<u64>(length), kSortTile));

  const i64 bytes = input.numel() * static_cast<i64>(sizeof(SortItem));
  const Workspace first(bytes);
  const Workspace second(shape.runs > 1 ? bytes : 0);
  void* items = first.data();
  void* spare = second.data();
  const u64 inversion = call.attrs<SortAttrs>().descending ? ~u64{0} : 0;
  launch(kFile, for_dtype("sort_runs", input.dtype),
         {.grid = ceil_div(lines * shape.runs * shape.width, kSortTile), .block = kSortThreads},
         input.address, shape, inversion, items);
  for (; shape.runs > 1; shape = runs_of(2 * shape.width)) {
    launch(kFile, "merge_runs", striding_over(lines * shape.runs * shape.kept), items, shape,
           wanted, spare);
    std::swap(items, spare);
  }
  launch(kFile, for_dtype("read_sorted", input.dtype), striding_over(lines * wanted), input.address,
         items, shape, call.outputs[0].address, call.outputs[1].address);
}

void search_kernel(const KernelCall& call) {
  const Buffer& table = call.inputs[0];
  const Buffer& values = call.inputs[1];
  launch(kFile, for_dtype("search", table.dtype), striding_over(values.numel()), table.address,
         table.numel(), values.address, values.numel(), call.attrs<SearchAttrs>().after_equals,
         call.outputs[0].address);
}

const KernelRegistration kSort(DeviceType::kCuda, {"sort"}, {.run = sort_kernel});
const KernelRegistration kSearch(DeviceType::kCuda, {"searchsorted"}, {.run = search_kernel});

}  // namespace
}  // namespace plait::cuda
