#include "backend/cpu/onednn_matmul.h"

#include <array>
#include <limits>

#include "backend/cpu/onednn_primitive.h"
#include "backend/cpu/processor.h"

namespace plait::cpu::onednn {
namespace {

/// Rows, columns and their strides.
using Form = std::array<std::int64_t, 4>;

struct PlanKey {
  std::array<Form, 3> matrices;
  DType result_dtype;
  std::optional<DType> bias_dtype;
  /// A primitive keeps the thread count that it was made for.
  int threads = thread_count();

  friend auto operator<=>(const PlanKey&, const PlanKey&) = default;
};

struct Plan {
  std::array<Layout, 3> matrices;
  Layout bias;
  Primitive product;
};

Plan make_plan(const PlanKey& key) {
  Plan plan;
  for (std::size_t i = 0; i < key.matrices.size(); ++i) {
    const auto [rows, columns, row_stride, column_stride] = key.matrices[i];
    plan.matrices[i] = {{rows, columns},
                        type_of(i == 2 ? key.result_dtype : bfloat16),
                        dnnl::memory::dims{row_stride, column_stride}};
  }
  if (key.bias_dtype)
    plan.bias = {{1, key.matrices[2][1]}, type_of(*key.bias_dtype), dnnl::memory::format_tag::ab};
  const auto description =
      describer<dnnl::matmul>()(plan.matrices[0], plan.matrices[1], plan.bias, plan.matrices[2]);
  if (is_tuned(description)) plan.product = Primitive(description);
  return plan;
}

/// oneDNN's generated code counts a matrix's bytes in 32 bits.
bool suits_library(const AnyMatrix& x) {
  constexpr std::int64_t kMostElements = std::numeric_limits<int>::max() / sizeof(float);
  const bool has_rows = x.column_stride == 1 && x.row_stride >= x.columns;
  const bool has_columns = x.row_stride == 1 && x.column_stride >= x.rows;
  return (has_rows || has_columns) && x.rows > 1 && x.columns > 1 &&
         std::max(x.rows * x.row_stride, x.columns * x.column_stride) <= kMostElements;
}

std::shared_ptr<const Plan> find_plan(const Product& product) {
  const auto form_of = [](const AnyMatrix& x) {
    return Form{x.rows, x.columns, x.row_stride, x.column_stride};
  };
  static auto& cache = *new PlanCache<PlanKey, Plan>;
  return cache.get({{form_of(product.a), form_of(product.b), form_of(product.c)},
                    product.c.data.dtype,
                    product.bias.present() ? std::optional(product.bias.dtype) : std::nullopt},
                   make_plan);
}

}  // namespace

bool suits_matmul(const Product& product) {
  // Fewer take less time than starting a primitive.
  constexpr double kFewestProducts = 1 << 20;
  const auto& [a, b, c, alpha, beta, bias, finish] = product;
  return bfloat16_unit() == Bfloat16Unit::kMatrixUnit && a.data.dtype == bfloat16 &&
         b.data.dtype == bfloat16 && c.data.dtype != float16 && alpha == 1 && beta == 0 &&
         static_cast<double>(c.rows * c.columns) * static_cast<double>(a.columns) >=
             kFewestProducts &&
         suits_library(a) && suits_library(b) && suits_library(c) &&
         find_plan(product)->product.exists();
}

void matmul(const Product& product) {
  const std::shared_ptr<const Plan> plan = find_plan(product);
  const AnyMatrix& c = product.c;
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, wrap(plan->matrices[0], product.a.data.address)},
      {DNNL_ARG_WEIGHTS, wrap(plan->matrices[1], product.b.data.address)},
      {DNNL_ARG_DST, wrap(plan->matrices[2], c.data.address)}};
  if (product.bias.present())
    arguments.emplace(DNNL_ARG_BIAS, wrap(plan->bias, product.bias.address));
  plan->product.run(std::move(arguments));
  if (product.finish != nullptr) (*product.finish)({0, c.rows, 0, c.columns});
}

std::int64_t matmul_workspace(const Product& product) {
  return Scratch::footprint(find_plan(product)->product.scratch_bytes());
}

}  // namespace plait::cpu::onednn
