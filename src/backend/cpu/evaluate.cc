// Interprets a formula over tiles small enough that all its values stay in the first-level cache.

#include "backend/cpu/evaluate.h"

#include <algorithm>
#include <array>
#include <forward_list>
#include <optional>

#include "backend/cpu/bound_formula.h"
#include "backend/cpu/short_rows.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "backend/strided_loop.h"
#include "core/element.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t kTileBytes = 1024;
constexpr std::int64_t kCacheLineBytes = 64;
constexpr std::size_t kStackTiles = 32;

/// One thread's runs over ranges of the output.
template <class T>
class TileRunner {
 public:
  /// `loop` covers the output, and then the arguments that are arrays. No range may be longer than
  /// `longest`.
  TileRunner(const expr::Formula& formula, std::span<const FormulaArgument> arguments,
             const Buffer& output, const StridedLoop& loop, std::int64_t longest)
      : formula_(formula),
        loop_(loop),
        used_lanes_(std::min(kTile, ceil_div(longest, kTileBlock) * kTileBlock)),
        long_rows_(loop.sizes.back() >= kLongRow),
        plans_rows_(!long_rows_ && longest >= 4 * kTile) {
    const std::size_t value_count = arguments.size() + formula.steps().size();
    if (value_count > kStackTiles) {
      tiles_ =
          overflow_.emplace(static_cast<std::int64_t>(value_count) * kTileBytes).template data<T>();
    }
    for (std::size_t value = 0; value < value_count; ++value) values_.push_back(tile(value));

    add_array(output, formula.result());
    for (int i = 0; i < formula.arity(); ++i) {
      if (arguments[i].buffer != nullptr) {
        add_array(*arguments[i].buffer, i);
      } else {
        splat(i, convert<T>(arguments[i].scalar));
      }
    }
    int value = formula.arity();
    for (const expr::Formula::Step& step : formula.steps()) {
      if (step.primitive == expr::Primitive::kConstant) splat(value, convert<T>(step.constant));
      ++value;
    }
  }

  /// Makes the output's element `first` go to `target`, and the later ones after it.
  void redirect(std::byte* target, std::int64_t first) {
    arrays_[0].start = target;
    arrays_[0].start_offset = first;
  }

  /// Each range will be followed by one `pitch` elements on, which the hardware would not foresee.
  void expect_rows(std::int64_t pitch) { pitch_ = pitch; }

  void run(std::int64_t first, std::int64_t left) {
    for (std::size_t i = 0; first != position_ && i < arrays_.size(); ++i)
      arrays_[i].position.move_to(first);
    position_ = first + left;
    while (left > 0) {
      Array& output = arrays_[0];
      std::int64_t count = std::min(left, kTile);
      if (long_rows_) count = std::min(count, output.position.left_in_row());
      if (count > kTileBlock) count -= count % kTileBlock;

      for (std::size_t i = 1; i < arrays_.size(); ++i) load(arrays_[i], count);
      const bool writes_in_place = output.holds_tile(count) && result_is_computed();
      apply_steps(count, writes_in_place ? take_in_place(output, count) : tile(output.value));
      if (!writes_in_place) store(output, count);
      left -= count;
    }
  }

 private:
  static constexpr std::int64_t kTile = kTileBytes / sizeof(T);

  struct Array {
    /// Where the element at `start_offset` is.
    std::byte* start;
    std::int64_t start_offset;
    DType dtype;
    Odometer position;
    std::int64_t inner_stride;
    int value;
    /// Its rows are contiguous elements of type `T`.
    bool is_plain;
    /// If its elements are found in a table.
    ShortRows<T>* short_rows;

    /// The loops overrun a partial block, so only whole ones may use the array's own memory.
    [[nodiscard]] bool holds_tile(std::int64_t count) const {
      return is_plain && count % kTileBlock == 0 && count <= position.left_in_row();
    }
    [[nodiscard]] std::byte* address() const {
      return start + (position.offset() - start_offset) * itemsize(dtype);
    }
  };

  T* tile(std::size_t value) { return tiles_ + value * kTile; }

  [[nodiscard]] bool result_is_computed() const {
    return formula_.result() >= formula_.arity() &&
           formula_.steps().back().primitive != expr::Primitive::kConstant;
  }

  void add_array(const Buffer& buffer, int value) {
    const Ints& shared = loop_.strides[arrays_.size()];
    ShortRows<T>* own = plans_rows_ ? &short_rows_.emplace_front(loop_.sizes, shared) : nullptr;
    if (own != nullptr && !arrays_.empty()) own->join_rows(kTile);
    const Ints& strides = own != nullptr ? own->strides : shared;
    arrays_.push_back({.start = buffer.address,
                       .start_offset = 0,
                       .dtype = buffer.dtype,
                       .position = Odometer(own != nullptr ? own->sizes : loop_.sizes, strides),
                       .inner_stride = strides.back(),
                       .value = value,
                       .is_plain = strides.back() == 1 && buffer.dtype == dtype_of<T>(),
                       .short_rows = own != nullptr && own->has_table() ? own : nullptr});
  }

  void splat(int value, T number) { std::fill_n(tile(value), used_lanes_, number); }

  static T* take_in_place(Array& array, std::int64_t count) {
    T* elements = reinterpret_cast<T*>(array.address());
    array.position.advance(count);
    return elements;
  }

  /// Calls `move(done, length)` for each part of the next `count` elements that lies in one row.
  template <class Move>
  static void for_each_run(Array& array, std::int64_t count, const Move& move) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t length = std::min(count - done, array.position.left_in_row());
      move(done, length);
      array.position.advance(length);
      done += length;
    }
  }

  void load(Array& array, std::int64_t count) {
    // The next row of a part of a matrix, or else what the hardware would fetch too late.
    const std::int64_t bytes = itemsize(array.dtype);
    const std::byte* ahead = array.address() + (pitch_ != 0 ? pitch_ : 2 * kTile) * bytes;
    for (std::int64_t i = 0; array.inner_stride == 1 && i < count * bytes; i += kCacheLineBytes)
      __builtin_prefetch(ahead + i);
    if (array.holds_tile(count)) {
      values_[array.value] = take_in_place(array, count);
      return;
    }
    T* target = tile(array.value);
    values_[array.value] = target;
    // Stale lanes could be subnormal, which is slow.
    if (count < kTileBlock) std::fill_n(target, kTileBlock, T{1});
    const auto convert_run = loops_.load[static_cast<std::size_t>(array.dtype)];
    for_each_run(array, count, [&](std::int64_t done, std::int64_t length) {
      if (array.short_rows == nullptr)
        return convert_run(array.address(), array.inner_stride, target + done, length);
      array.short_rows->load(array.address(), array.dtype, array.position.left_in_row(),
                             target + done, length);
    });
  }

  void apply_steps(std::int64_t count, T* result) {
    int value = formula_.arity();
    for (const expr::Formula::Step& step : formula_.steps()) {
      if (step.primitive != expr::Primitive::kConstant) {
        const auto [a, b, c] = step.operands;
        const auto apply = loops_.apply[static_cast<std::size_t>(step.primitive)];
        apply(values_[a], values_[b < 0 ? a : b], values_[c < 0 ? a : c],
              value == formula_.result() ? result : tile(value), count);
      }
      ++value;
    }
  }

  void store(Array& output, std::int64_t count) {
    const T* result = values_[output.value];
    const auto convert_run = loops_.store[static_cast<std::size_t>(output.dtype)];
    for_each_run(output, count, [&](std::int64_t done, std::int64_t length) {
      convert_run(result + done, output.address(), output.inner_stride, length);
    });
  }

  const expr::Formula& formula_;
  const StridedLoop& loop_;
  const TileLoops<T>& loops_ = tile_loops<T>();
  std::int64_t used_lanes_;
  bool long_rows_;
  /// Whether the ranges are long enough to repay a `ShortRows` for each array.
  bool plans_rows_;
  std::forward_list<ShortRows<T>> short_rows_;
  /// The element that the arrays' odometers are at.
  std::int64_t position_ = 0;
  std::int64_t pitch_ = 0;
  /// The output, then the arguments that are arrays.
  SmallVector<Array, 4> arrays_;
  /// Where each value's current tile is: in `tiles_`, or in an argument's own memory.
  SmallVector<const T*, kStackTiles> values_;
  alignas(64) std::array<T, kStackTiles * kTile> stack_tiles_;
  std::optional<Scratch> overflow_;
  T* tiles_ = stack_tiles_.data();
};

/// Setting up tiles costs more than one primitive on a small, contiguous float32 array. Returns
/// false if the call is anything else.
bool apply_directly(const expr::Formula& formula, std::span<const FormulaArgument> arguments,
                    const Buffer& output, std::int64_t count) {
  const auto is_flat = [&](const Buffer* array) {
    return array != nullptr && array->dtype == float32 && array->sizes == output.sizes &&
           array->strides == output.strides;
  };
  if (formula.steps().size() != 1 || formula.steps()[0].operands[0] < 0 ||
      count % kTileBlock != 0 || !is_flat(&output) ||
      !std::ranges::all_of(arguments, is_flat, &FormulaArgument::buffer) ||
      !is_dense(output.sizes, output.strides)) {
    return false;
  }
  const auto& [primitive, operands, constant] = formula.steps()[0];
  const auto operand = [&](int which) {
    return arguments[std::max(which, 0)].buffer->data<float>();
  };
  tile_loops<float>().apply[static_cast<std::size_t>(primitive)](
      operand(operands[0]), operand(operands[1]), operand(operands[2]), output.data<float>(),
      count);
  return true;
}

StridedLoop loop_over(const Buffer& output, std::span<const FormulaArgument> arguments) {
  SmallVector<const Buffer*, 4> arrays = {&output};
  for (const FormulaArgument& argument : arguments) {
    if (argument.buffer != nullptr) arrays.push_back(argument.buffer);
  }
  return StridedLoop(arrays);
}

}  // namespace

BoundFormula::BoundFormula(const expr::Formula& formula, DType compute, Arguments arguments,
                           const Buffer& output)
    : formula_(formula),
      compute_(compute),
      arguments_(std::move(arguments)),
      output_(output),
      loop_(loop_over(output, arguments_)) {}

void BoundFormula::run(std::int64_t first, std::int64_t count) const {
  visit_compute_dtype(compute_, [&]<class T>() {
    const auto run_blocks = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t length = std::min(end * kTileBlock, count) - begin * kTileBlock;
      TileRunner<T>(formula_, arguments_, output_, loop_, length)
          .run(first + begin * kTileBlock, length);
    };
    const std::int64_t blocks = ceil_div(count, kTileBlock);
    if (count <= kTileBytes) {
      run_blocks(0, blocks);
    } else {
      parallel_for(blocks, grain_for(kTileBlock * std::ssize(formula_.steps()) + kTileBlock),
                   run_blocks);
    }
  });
}

void BoundFormula::run_rows(std::int64_t first, std::int64_t count, std::int64_t rows,
                            std::int64_t pitch) const {
  if (rows == 1 || pitch == count) return run(first, rows * count);
  visit_compute_dtype(compute_, [&]<class T>() {
    parallel_for(rows, grain_for(count * (std::ssize(formula_.steps()) + 1)),
                 [&](std::int64_t begin, std::int64_t end) {
                   TileRunner<T> runner(formula_, arguments_, output_, loop_, count);
                   runner.expect_rows(pitch);
                   for (std::int64_t row = begin; row < end; ++row)
                     runner.run(first + row * pitch, count);
                 });
  });
}

void BoundFormula::run_into(std::byte* target, std::int64_t first, std::int64_t count) const {
  visit_compute_dtype(compute_, [&]<class T>() {
    TileRunner<T> runner(formula_, arguments_, output_, loop_, count);
    runner.redirect(target, first);
    runner.run(first, count);
  });
}

void evaluate(const expr::Formula& formula, DType compute,
              std::span<const FormulaArgument> arguments, const Buffer& output) {
  const std::int64_t count = output.numel();
  if (count == 0) return;
  if (count <= kTileBytes && compute == float32 &&
      apply_directly(formula, arguments, output, count))
    return;
  BoundFormula(formula, compute, {arguments.begin(), arguments.end()}, output).run();
}

void fill(const Buffer& output, Scalar value) {
  const std::array<FormulaArgument, 1> argument = {{{.scalar = value}}};
  const DType compute = output.dtype == bool_ ? float64 : compute_dtype(output.dtype);
  evaluate(expr::identity_formula(), compute, argument, output);
}

}  // namespace plait::cpu
