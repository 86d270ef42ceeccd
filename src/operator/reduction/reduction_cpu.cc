// Reductions load tiles as float64 or int64, or as float32 where nothing is rounded, and combine
// them with the precompiled tile loops. The order of combination depends on the extents alone.

#include <algorithm>
#include <array>
#include <limits>

#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "core/element.h"
#include "operator/elementwise/fused.h"
#include "operator/reduction/reduction.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t kTile = kWidestReadInOrder;
/// A longer reduction is cut into chunks of about this many elements, reduced in a second pass.
constexpr std::int64_t kChunkElements = 1 << 16;
/// Rows up to this long are reduced side by side, as the columns of a tile.
constexpr std::int64_t kShortRow = 32;
/// A prologue computes at most this many elements at a time.
constexpr std::int64_t kWindow = 4096;

struct Elements {
  std::byte* address;
  DType dtype;

  [[nodiscard]] std::byte* at(std::int64_t index) const {
    return address + index * itemsize(dtype);
  }
};

/// A reduction's input. With a prologue, it has no address.
struct Source {
  Elements elements;
  const BoundFormula* prologue = nullptr;
};

/// One thread's access to a source.
class Reader {
 public:
  /// If it will be read in order, `read_ahead_to` is its length, and otherwise 0.
  Reader(const Source& source, std::int64_t read_ahead_to)
      : source_(source), read_ahead_to_(read_ahead_to) {}

  /// At most `kWindow` elements, which last until the next call.
  Elements read(std::int64_t first, std::int64_t count) {
    const DType dtype = source_.elements.dtype;
    if (source_.prologue == nullptr) return {source_.elements.at(first), dtype};
    if (first < begin_ || first + count > end_) {
      begin_ = first;
      end_ = std::clamp(read_ahead_to_, first + count, first + kWindow);
      source_.prologue->run_into(window_.data(), begin_, end_ - begin_);
    }
    return {window_.data() + (first - begin_) * itemsize(dtype), dtype};
  }

  /// How many rows of `width` elements, `pitch` apart, one call may read.
  [[nodiscard]] std::int64_t rows_at_once(std::int64_t pitch, std::int64_t width) const {
    if (source_.prologue == nullptr) return kChunkElements;
    return pitch == width ? kWindow / width : 1;
  }

 private:
  const Source& source_;
  std::int64_t read_ahead_to_;
  std::int64_t begin_ = 0;
  std::int64_t end_ = 0;
  alignas(64) std::array<std::byte, kWindow * sizeof(double)> window_;
};

template <class T>
class Reduction {
 public:
  explicit Reduction(Reducer reducer) {
    using Limits = std::numeric_limits<T>;
    auto primitive = expr::Primitive::kAdd;
    if (reducer == Reducer::kProd) {
      primitive = expr::Primitive::kMultiply;
      neutral_ = 1;
    } else if (reducer == Reducer::kMax) {
      primitive = expr::Primitive::kMaximum;
      neutral_ = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    } else if (reducer == Reducer::kMin) {
      primitive = expr::Primitive::kMinimum;
      neutral_ = Limits::has_infinity ? Limits::infinity() : Limits::max();
    }
    adds_ = std::is_same_v<T, double> && primitive == expr::Primitive::kAdd;
    combine_ = loops_.apply[static_cast<std::size_t>(primitive)];
  }

  /// Each result is divided by `divisor` before it is stored.
  void run(const Source& input, LineExtents extents, Elements output, T divisor) const {
    const auto [outer, length, inner] = extents;
    const std::int64_t chunk = std::max<std::int64_t>(kChunkElements / std::min(inner, kTile), 256);
    if (length <= chunk) {
      reduce_chunks(input, extents, std::max<std::int64_t>(length, 1), output, divisor);
      return;
    }
    const std::int64_t chunks = ceil_div(length, chunk);
    const Scratch memory(outer * chunks * inner * itemsize(dtype_of<T>()));
    const Elements partials = {memory.data<std::byte>(), dtype_of<T>()};
    reduce_chunks(input, extents, chunk, partials, 1);
    run({partials}, {outer, chunks, inner}, output, divisor);
  }

 private:
  using Tile = std::array<T, kTile + kTileBlock>;

  void reduce_chunks(const Source& input, LineExtents extents, std::int64_t chunk, Elements output,
                     T divisor) const {
    const std::int64_t length = extents.length;
    const bool short_rows = extents.inner == 1 && length <= kShortRow;
    const std::int64_t columns = short_rows ? extents.outer : extents.inner;
    const std::int64_t planes = short_rows ? 1 : extents.outer;
    const std::int64_t tile =
        short_rows ? std::min(kTile, kWindow / std::max<std::int64_t>(length, 1)) : kTile;
    const std::int64_t tiles = ceil_div(columns, tile);
    const std::int64_t chunks = std::max<std::int64_t>(ceil_div(length, chunk), 1);
    const auto run_items = [&](std::int64_t begin, std::int64_t end) {
      alignas(64) Tile totals = {};
      alignas(64) Tile loaded = {};
      Reader reader(input, !short_rows && tiles == 1 ? planes * length * columns : 0);
      for (std::int64_t item = begin; item < end; ++item) {
        const std::int64_t first_column = item % tiles * tile;
        const std::int64_t first_row = item / tiles % chunks * chunk;
        const std::int64_t plane = item / tiles / chunks;
        const std::int64_t width = std::min(tile, columns - first_column);
        const std::int64_t rows = std::min(chunk, length - first_row);
        const std::int64_t start = (plane * length + first_row) * columns + first_column;
        if (short_rows) {
          const Elements block = reader.read(first_column * length, width * length);
          accumulate([&](std::int64_t row) { return Elements{block.at(row), block.dtype}; }, rows,
                     width, length, totals, loaded);
        } else if (2 * columns > kTile) {
          std::fill_n(totals.begin(), width, neutral_);
          combine_rows(reader, start, rows, columns, width, totals, loaded);
        } else {
          fold_narrow(reader, start, rows, width, totals, loaded);
        }
        for (std::int64_t i = 0; divisor != 1 && i < width; ++i) totals[i] /= divisor;
        loops_.store[static_cast<std::size_t>(output.dtype)](
            totals.data(), output.at(item / tiles * columns + first_column), 1, width);
      }
    };
    parallel_for(planes * chunks * tiles, grain_for(chunk * std::min(columns, tile)), run_items);
  }

  void combine_in(Elements from, std::int64_t stride, std::int64_t count, Tile& totals,
                  Tile& loaded) const {
    if (stride == 1 && from.dtype == dtype_of<T>() && count >= kTileBlock) {
      const auto* values = reinterpret_cast<const T*>(from.address);
      const std::int64_t whole = count / kTileBlock * kTileBlock;
      combine_(totals.data(), values, values, totals.data(), whole);
      if (whole == count) return;
      std::fill(std::copy(values + whole, values + count, loaded.begin()),
                loaded.begin() + kTileBlock, neutral_);
      return combine_(&totals[whole], loaded.data(), loaded.data(), &totals[whole], count - whole);
    }
    loops_.load[static_cast<std::size_t>(from.dtype)](from.address, stride, loaded.data(), count);
    std::fill_n(loaded.begin() + count, -count & (kTileBlock - 1), neutral_);
    combine_(totals.data(), loaded.data(), loaded.data(), totals.data(), count);
  }

  void combine_rows(Reader& reader, std::int64_t start, std::int64_t rows, std::int64_t pitch,
                    std::int64_t width, Tile& totals, Tile& loaded) const {
    const std::int64_t step = adds_ ? reader.rows_at_once(pitch, width) : 1;
    for (std::int64_t row = 0; row < rows; row += step) {
      const std::int64_t count = std::min(step, rows - row);
      const Elements from = reader.read(start + row * pitch, (count - 1) * pitch + width);
      adds_ ? loops_.add_rows[static_cast<std::size_t>(from.dtype)](from.address, pitch, count,
                                                                    totals.data(), width)
            : combine_in(from, 1, width, totals, loaded);
    }
  }

  /// `row_at(i)` is where a row starts.
  void accumulate(const auto& row_at, std::int64_t rows, std::int64_t width,
                  std::int64_t column_stride, Tile& totals, Tile& loaded) const {
    std::fill_n(totals.begin(), width, neutral_);
    for (std::int64_t row = 0; row < rows; ++row)
      combine_in(row_at(row), column_stride, width, totals, loaded);
  }

  /// Contiguous rows too narrow to fill a tile go in several at a time, and the tile is then
  /// halved.
  void fold_narrow(Reader& reader, std::int64_t start, std::int64_t rows, std::int64_t width,
                   Tile& totals, Tile& loaded) const {
    std::int64_t span = width;
    while (2 * span <= kTile && 2 * span <= rows * width) span *= 2;
    std::fill_n(totals.begin(), span, neutral_);
    const std::int64_t whole = rows * width / span;
    combine_rows(reader, start, whole, span, span, totals, loaded);
    if (const std::int64_t rest = rows * width % span; rest > 0)
      combine_in(reader.read(start + whole * span, rest), 1, rest, totals, loaded);
    while (span > width) {
      span /= 2;
      combine_(totals.data(), totals.data() + span, totals.data(), totals.data(), span);
    }
  }

  const TileLoops<T>& loops_ = tile_loops<T>();
  typename TileLoops<T>::Apply combine_;
  bool adds_;
  T neutral_ = 0;
};

void reduce(const KernelCall& call, const BoundFormula* prologue) {
  const Reducer reducer = call.attrs<ReductionAttrs>().reducer;
  const LineExtents extents = reduction_extents(call);
  const Source input = {{call.inputs[0].address, call.inputs[0].dtype}, prologue};
  const Elements output = {call.outputs[0].address, call.outputs[0].dtype};
  const bool picks = reducer == Reducer::kMax || reducer == Reducer::kMin;
  if (picks && is_floating(output.dtype) && output.dtype != float64) {
    Reduction<float>(reducer).run(input, extents, output, 1);
  } else if (is_floating(output.dtype)) {
    const double divisor = reducer == Reducer::kMean ? static_cast<double>(extents.length) : 1;
    Reduction<double>(reducer).run(input, extents, output, divisor);
  } else {
    Reduction<std::int64_t>(reducer).run(input, extents, output, 1);
  }
}

}  // namespace

void reduce_kernel(const KernelCall& call) { reduce(call, nullptr); }

void fused_reduce_kernel(const KernelCall& call) {
  const auto& [own, formula, value, first_array] = call.attrs<FusedAttrs>();
  const BoundFormula prologue(*formula.formula, formula.compute,
                              formula.arguments(call.inputs.data() + first_array), value);
  reduce({.inputs = {value}, .outputs = call.outputs, .attributes = own, .draw = {}}, &prologue);
}

}  // namespace plait::cpu
