#include "backend/cpu/bfloat16_gemm.h"

#include <array>
#include <limits>
#include <string_view>

#include "backend/cpu/copy.h"
#include "backend/cpu/micro_kernel.h"
#include "backend/cpu/onednn_primitive.h"

namespace plait::cpu {
namespace {

using onednn::Layout;

/// Rows, columns and their strides.
using Form = std::array<std::int64_t, 4>;

struct PlanKey {
  std::array<Form, 3> matrices;
  bool has_bias;
  /// A primitive keeps the thread count that it was made for.
  int threads = thread_count();

  friend auto operator<=>(const PlanKey&, const PlanKey&) = default;
};

struct Plan {
  std::array<Layout, 3> matrices;
  Layout bias;
  /// It does not exist if oneDNN has only its reference loops.
  onednn::Primitive product;
};

Plan make_plan(const PlanKey& key) {
  constexpr auto kType = dnnl::memory::data_type::bf16;
  Plan plan;
  for (std::size_t i = 0; i < key.matrices.size(); ++i) {
    const auto [rows, columns, row_stride, column_stride] = key.matrices[i];
    plan.matrices[i] = {{rows, columns}, kType, dnnl::memory::dims{row_stride, column_stride}};
  }
  if (key.has_bias) plan.bias = {{1, key.matrices[2][1]}, kType, dnnl::memory::format_tag::ab};
  const auto description = onednn::describer<dnnl::matmul>()(plan.matrices[0], plan.matrices[1],
                                                             plan.bias, plan.matrices[2]);
  if (description && !std::string_view(description.impl_info_str()).starts_with("ref"))
    plan.product = onednn::Primitive(description);
  return plan;
}

/// oneDNN's generated code counts a matrix's bytes in 32 bits.
template <class T>
bool suits_library(const Matrix<T>& x) {
  constexpr std::int64_t kMostElements = std::numeric_limits<int>::max() / sizeof(float);
  const bool has_rows = x.column_stride == 1 && x.row_stride >= x.columns;
  const bool has_columns = x.row_stride == 1 && x.column_stride >= x.rows;
  return (has_rows || has_columns) && x.rows > 1 && x.columns > 1 &&
         std::max(x.rows * x.row_stride, x.columns * x.column_stride) <= kMostElements;
}

/// Null if float32 copies are better. The rows of `c` are contiguous.
std::shared_ptr<const Plan> find_plan(const Matrix<const BFloat16>& a,
                                      const Matrix<const BFloat16>& b, const Matrix<BFloat16>& c,
                                      bool has_bias) {
  // Fewer take less time than starting a primitive.
  constexpr double kFewestProducts = 1 << 20;
  if (static_cast<double>(c.rows * c.columns) * static_cast<double>(a.columns) < kFewestProducts ||
      !suits_library(a) || !suits_library(b) || !suits_library(c)) {
    return nullptr;
  }
  const auto form_of = [](const auto& x) {
    return Form{x.rows, x.columns, x.row_stride, x.column_stride};
  };
  static auto& cache = *new onednn::PlanCache<PlanKey, Plan>;
  auto plan = cache.get({{form_of(a), form_of(b), form_of(c)}, has_bias}, make_plan);
  return plan->product.exists() ? plan : nullptr;
}

/// float32 memory for a matrix, whose rows are contiguous unless the original's columns are.
struct Widened {
  template <class T>
  explicit Widened(const Matrix<T>& x)
      : memory(x.rows * x.columns * itemsize(float32)), matrix(like(x, memory.data<float>())) {}

  template <class T>
  static Matrix<float> like(const Matrix<T>& x, float* data) {
    if (x.row_stride == 1 && x.column_stride != 1) return {data, x.rows, x.columns, 1, x.rows};
    return {data, x.rows, x.columns};
  }

  Scratch memory;
  Matrix<float> matrix;
};

bool is_column_major(const Matrix<BFloat16>& c) { return c.column_stride != 1 && c.columns > 1; }

}  // namespace

bool has_bfloat16_products() {
  // Each set of instructions has the bits of those that it includes.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  static const bool kHasThem = (dnnl_get_effective_cpu_isa() & kNeeded) == kNeeded;
  return kHasThem && widest_tile() > kPanelWidth;
}

void bfloat16_gemm(const Matrix<const BFloat16>& a, const Matrix<const BFloat16>& b,
                   const Matrix<BFloat16>& c, const BFloat16* bias) {
  if (is_column_major(c) && c.row_stride == 1)
    return bfloat16_gemm(b.transposed(), a.transposed(), c.transposed(), nullptr);
  if (const auto plan = find_plan(a, b, c, bias != nullptr)) {
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SRC, onednn::wrap(plan->matrices[0], a.data)},
        {DNNL_ARG_WEIGHTS, onednn::wrap(plan->matrices[1], b.data)},
        {DNNL_ARG_DST, onednn::wrap(plan->matrices[2], c.data)}};
    if (bias != nullptr) arguments.emplace(DNNL_ARG_BIAS, onednn::wrap(plan->bias, bias));
    return plan->product.run(std::move(arguments));
  }
  const Widened left(a);
  const Widened right(b);
  const Widened result(c);
  copy(as_buffer(a), as_buffer(left.matrix));
  copy(as_buffer(b), as_buffer(right.matrix));
  if (bias != nullptr)
    copy(as_buffer(Matrix<const BFloat16>{bias, c.rows, c.columns, 0}), as_buffer(result.matrix));
  gemm(left.matrix, right.matrix, result.matrix, 1, bias != nullptr ? 1 : 0);
  copy(as_buffer(result.matrix), as_buffer(c));
}

std::int64_t bfloat16_gemm_workspace(const Matrix<const BFloat16>& a,
                                     const Matrix<const BFloat16>& b, const Matrix<BFloat16>& c,
                                     bool has_bias) {
  constexpr auto kCapacity = engine::MemoryPool::capacity_for;
  if (is_column_major(c) && c.row_stride == 1)
    return bfloat16_gemm_workspace(b.transposed(), a.transposed(), c.transposed(), false);
  if (const auto plan = find_plan(a, b, c, has_bias))
    return kCapacity(plan->product.scratch_bytes());
  const auto copy_of = [&](const auto& x) {
    return kCapacity(x.rows * x.columns * itemsize(float32));
  };
  return copy_of(a) + copy_of(b) + copy_of(c) +
         gemm_workspace<float>(Widened::like(a, nullptr), Widened::like(b, nullptr),
                               Widened::like(c, nullptr));
}

}  // namespace plait::cpu
