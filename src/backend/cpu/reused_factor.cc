#include "backend/cpu/reused_factor.h"

namespace plait::cpu {

std::int64_t ReusedFactor::bytes_for(std::int64_t rows, std::int64_t columns, DType precision) {
  if (precision == float64) return 0;
  return panel_words(words_for(rows, packing_for(precision)), columns) * itemsize(float32);
}

std::int64_t ReusedFactor::left_bytes_for(std::int64_t rows, std::int64_t columns,
                                          DType precision) {
  if (precision == float64) return 0;
  return left_words(rows, words_for(columns, packing_for(precision))) * itemsize(float32);
}

ReusedFactor::ReusedFactor(const AnyMatrix& b, DType precision, std::byte* memory)
    : b_(b), packing_(packing_for(precision)) {
  if (memory != nullptr && precision != float64)
    panels_ = pack_panels(b, packing_, reinterpret_cast<Word*>(memory));
}

void ReusedFactor::multiply(const AnyMatrix& a, const AnyMatrix& c, std::byte* left_memory,
                            double alpha, double beta, std::int64_t first_row,
                            std::int64_t first_column) const {
  if (c.rows == 0 || c.columns == 0) return;
  if (panels_.data == nullptr)
    return gemm({a, b_.part({first_row, a.columns, first_column, c.columns}), c, alpha, beta});
  multiply_tiles(prepare_left(a, packing_, reinterpret_cast<Word*>(left_memory)),
                 panels_.from(first_column, words_for(first_row, packing_)),
                 words_for(a.columns, packing_), packing_,
                 {c, static_cast<float>(alpha), static_cast<float>(beta)});
}

}  // namespace plait::cpu
