// Runs a formula's loops directly on the arrays, or on tiles that stay in the first-level cache.

#include "backend/cpu/evaluate.h"

#include <algorithm>
#include <array>
#include <forward_list>
#include <optional>

#include "backend/cpu/bound_formula.h"
#include "backend/cpu/copy.h"
#include "backend/cpu/formula_plan.h"
#include "backend/cpu/narrow_compute.h"
#include "backend/cpu/short_rows.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/tile_loops.h"
#include "backend/strided_loop.h"
#include "core/element.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t kTileBytes = 2048;
constexpr std::int64_t kStackBytes = 16 * kTileBytes;
constexpr std::int64_t kCacheLineBytes = 64;
/// Threads' ranges start at multiples of this.
constexpr std::int64_t kBlock = 64;

/// One thread's runs over ranges of the output.
template <class T>
class TileRunner {
 public:
  /// `loop` covers the output, and then the arguments that are arrays. No range may be longer than
  /// `longest`.
  TileRunner(const expr::Formula& formula, std::span<const FormulaArgument> arguments,
             const Buffer& output, const StridedLoop& loop, std::int64_t longest)
      : loop_(loop), plans_rows_(loop.sizes.back() < kLongRow && longest >= 2 * kLongestTile) {
    FormulaPlan::Forms forms(arguments.size() + 1, {kCompute, can_assemble(kCompute)});
    forms.back() = add_array(output, formula.arity());
    for (int i = 0; i < formula.arity(); ++i) {
      if (arguments[i].buffer != nullptr) forms[i] = add_array(*arguments[i].buffer, i);
    }
    plan_ = &FormulaPlan::of(formula, kCompute, forms);
    make_tiles(longest);
    for (int i = 0; i < formula.arity(); ++i) {
      if (arguments[i].buffer != nullptr) continue;
      std::fill_n(tile(i), forms[i].is_uniform ? 1 : tile_, convert<T>(arguments[i].scalar));
      needs_tiles_ = needs_tiles_ || !forms[i].is_uniform;
    }
    for (const auto& [pointer, number] : plan_->constants())
      std::fill_n(tile(pointer), tile_, convert<T>(number));
    needs_tiles_ = needs_tiles_ || plan_->has_temporaries();
    only_loads_ = arrays_.size() == 2 && plan_->result() == arrays_[1].pointer &&
                  arrays_[1].access == Access::kThroughTile &&
                  arrays_[0].access == Access::kInPlace && output.dtype == kCompute;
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
      std::int64_t count = needs_tiles_ ? std::min(left, tile_) : left;
      for (const Array& array : arrays_) {
        if (array.access != Access::kThroughTile)
          count = std::min(count, array.position.left_in_row());
      }
      Array& output = arrays_[0];
      if (only_loads_) pointers_[plan_->result()] = output.address();
      for (std::size_t i = 1; i < arrays_.size(); ++i) load(arrays_[i], count);
      const bool is_in_place =
          only_loads_ || (output.access == Access::kInPlace && plan_->result() == output.pointer);
      if (is_in_place) take_in_place(output, count);
      plan_->run(pointers_.data(), count);
      if (!is_in_place) store(output, count);
      left -= count;
    }
  }

 private:
  static constexpr DType kCompute = dtype_of<T>();
  static constexpr std::int64_t kLongestTile = kTileBytes / sizeof(T);

  /// How the loops reach an array.
  enum class Access : std::uint8_t { kInPlace, kOnceForEachRow, kThroughTile };

  struct Array {
    /// Where the element at `start_offset` is.
    std::byte* start;
    std::int64_t start_offset;
    DType dtype;
    Odometer position;
    std::int64_t inner_stride;
    int pointer;
    Access access;
    /// Null unless its elements are found through a table of offsets.
    ShortRows<T>* short_rows;

    [[nodiscard]] std::byte* address() const {
      return start + (position.offset() - start_offset) * itemsize(dtype);
    }
  };

  T* tile(int pointer) { return reinterpret_cast<T*>(pointers_[pointer]); }

  void make_tiles(std::int64_t longest) {
    const std::int64_t count = plan_->pointer_count();
    const std::int64_t lines =
        std::min(ceil_div(std::min(longest, kLongestTile) * itemsize(kCompute), kCacheLineBytes),
                 std::max<std::int64_t>(kStackBytes / kCacheLineBytes / count, 8));
    const std::int64_t bytes = lines * kCacheLineBytes;
    std::byte* memory = count * bytes <= kStackBytes
                            ? stack_.data()
                            : overflow_.emplace(count * bytes).template data<std::byte>();
    for (std::int64_t i = 0; i < count; ++i) pointers_.push_back(memory + i * bytes);
    tile_ = bytes / itemsize(kCompute);
  }

  Form add_array(const Buffer& buffer, int pointer) {
    const bool is_output = arrays_.empty();
    const Ints& shared = loop_.strides[arrays_.size()];
    ShortRows<T>* own = plans_rows_ ? &short_rows_.emplace_front(loop_.sizes, shared) : nullptr;
    if (own != nullptr && !is_output) own->join_rows(kLongestTile);
    const Ints& sizes = own != nullptr ? own->sizes : loop_.sizes;
    const Ints& strides = own != nullptr ? own->strides : shared;
    const bool has_table = own != nullptr && own->has_table();
    Access access = Access::kThroughTile;
    if (!has_table && (sizes.back() >= kLongRow || sizes.size() == 1)) {
      if (strides.back() == 1 && can_convert(kCompute, buffer.dtype)) access = Access::kInPlace;
      if (strides.back() == 0 && !is_output && can_assemble(kCompute))
        access = Access::kOnceForEachRow;
    }
    needs_tiles_ = needs_tiles_ || access == Access::kThroughTile;
    arrays_.push_back({.start = buffer.address,
                       .start_offset = 0,
                       .dtype = buffer.dtype,
                       .position = Odometer(sizes, strides),
                       .inner_stride = strides.back(),
                       .pointer = pointer,
                       .access = access,
                       .short_rows = has_table ? own : nullptr});
    return {access == Access::kInPlace ? buffer.dtype : kCompute,
            access == Access::kOnceForEachRow};
  }

  void take_in_place(Array& array, std::int64_t count) {
    pointers_[array.pointer] = array.address();
    array.position.advance(count);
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

  /// The next row of a part of a matrix, or else what the hardware would fetch too late.
  void prefetch(const Array& array, std::int64_t count) const {
    const std::int64_t bytes = itemsize(array.dtype);
    const std::byte* ahead = array.address() + (pitch_ != 0 ? pitch_ : tile_) * bytes;
    for (std::int64_t i = 0; i < count * bytes; i += kCacheLineBytes) __builtin_prefetch(ahead + i);
  }

  void load(Array& array, std::int64_t count) {
    if (array.inner_stride == 1 && (pitch_ != 0 || needs_tiles_)) prefetch(array, count);
    if (array.access == Access::kInPlace) return take_in_place(array, count);
    T* target = tile(array.pointer);
    const auto convert_run = loops_.load[static_cast<std::size_t>(array.dtype)];
    for_each_run(array, count, [&](std::int64_t done, std::int64_t length) {
      if (array.short_rows != nullptr) {
        return array.short_rows->load(array.address(), array.dtype, array.position.left_in_row(),
                                      target + done, length);
      }
      convert_run(array.address(), array.inner_stride, target + done,
                  array.access == Access::kOnceForEachRow ? 1 : length);
    });
  }

  void store(Array& output, std::int64_t count) {
    const T* result = tile(plan_->result());
    const auto convert_run = loops_.store[static_cast<std::size_t>(output.dtype)];
    for_each_run(output, count, [&](std::int64_t done, std::int64_t length) {
      convert_run(result + done, output.address(), output.inner_stride, length);
    });
  }

  const StridedLoop& loop_;
  const TileLoops<T>& loops_ = tile_loops<T>();
  const FormulaPlan* plan_ = nullptr;
  /// Whether the ranges are long enough to repay a `ShortRows` for each array.
  bool plans_rows_;
  bool needs_tiles_ = false;
  /// The result is an argument in the compute dtype, so the output serves as that argument's tile.
  bool only_loads_ = false;
  /// The elements in a tile.
  std::int64_t tile_ = 0;
  std::forward_list<ShortRows<T>> short_rows_;
  /// The element that the arrays' odometers are at.
  std::int64_t position_ = 0;
  std::int64_t pitch_ = 0;
  /// The output, then the arguments that are arrays.
  SmallVector<Array, 4> arrays_;
  /// Each leads to a tile, or into an array.
  SmallVector<std::byte*, 16> pointers_;
  alignas(kCacheLineBytes) std::array<std::byte, kStackBytes> stack_;
  std::optional<Scratch> overflow_;
};

/// Setting up tiles costs more than one loop over a few contiguous elements. Returns false if the
/// call is anything else.
template <class T>
bool apply_directly(const expr::Formula& formula, std::span<const FormulaArgument> arguments,
                    const Buffer& output) {
  constexpr DType kCompute = dtype_of<T>();
  if (!can_convert(kCompute, output.dtype) || !is_dense(output.sizes, output.strides)) return false;
  FormulaPlan::Forms forms;
  SmallVector<T, 8> numbers(arguments.size(), 0);
  SmallVector<std::byte*, 8> pointers;
  for (const auto& [array, scalar] : arguments) {
    if (array == nullptr) {
      if (!can_assemble(kCompute)) return false;
      numbers[forms.size()] = convert<T>(scalar);
    } else if (!can_convert(kCompute, array->dtype) || array->sizes != output.sizes ||
               array->strides != output.strides) {
      return false;
    }
    pointers.push_back(array != nullptr ? array->address
                                        : reinterpret_cast<std::byte*>(&numbers[forms.size()]));
    forms.push_back({array != nullptr ? array->dtype : kCompute, array == nullptr});
  }
  forms.push_back({output.dtype});
  pointers.push_back(output.address);
  const FormulaPlan& plan = FormulaPlan::of(formula, kCompute, forms);
  if (plan.has_temporaries() || plan.result() != formula.arity()) return false;
  plan.run(pointers.data(), output.numel());
  return true;
}

/// The index of an argument whose layout is transposed from the output's, or -1. It may first be
/// copied to the output, as a transposing copy is several times faster than strided reads.
int argument_to_transpose(const StridedLoop& loop, std::span<const FormulaArgument> arguments,
                          const Buffer& output) {
  const auto bounds = [](const Buffer& x) {
    const auto [begin, end] = extent_of(x.sizes, x.strides);
    return std::pair(x.address + begin * itemsize(x.dtype), x.address + end * itemsize(x.dtype));
  };
  int found = -1;
  std::size_t array = 0;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Buffer* x = arguments[i].buffer;
    if (x == nullptr) continue;
    if (bounds(*x).first < bounds(output).second && bounds(output).first < bounds(*x).second)
      return -1;
    const Ints& strides = loop.strides[++array];
    if (x->dtype == output.dtype && x->sizes == output.sizes && strides.back() > 1 &&
        std::ranges::count(strides, 1) != 0)
      found = i;
  }
  return found;
}

/// For one element, in the units of `grain_for`.
std::int64_t cost_of(const expr::Formula& formula) {
  std::int64_t quarters = 7;
  for (const auto& step : formula.steps()) quarters += can_assemble(step.primitive) ? 1 : 16;
  return quarters / 4;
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
  visit_tile_dtype(compute_, [&]<class T>() {
    const auto run_blocks = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t length = std::min(end * kBlock, count) - begin * kBlock;
      TileRunner<T>(formula_, arguments_, output_, loop_, length)
          .run(first + begin * kBlock, length);
    };
    const std::int64_t blocks = ceil_div(count, kBlock);
    count <= kTileBytes ? run_blocks(0, blocks)
                        : parallel_for(blocks, grain_for(kBlock * cost_of(formula_)), run_blocks);
  });
}

void BoundFormula::run_rows(std::int64_t first, std::int64_t count, std::int64_t rows,
                            std::int64_t pitch) const {
  if (rows == 1 || pitch == count) return run(first, rows * count);
  visit_compute_dtype(compute_, [&]<class T>() {
    parallel_for(rows, grain_for(count * cost_of(formula_)),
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
  if (count <= 2 * kTileBytes) {
    if (visit_compute_dtype(
            compute, [&]<class T>() { return apply_directly<T>(formula, arguments, output); }))
      return;
    return BoundFormula(formula, compute, {arguments.begin(), arguments.end()}, output).run();
  }
  BoundFormula::Arguments arranged(arguments.begin(), arguments.end());
  const int transposed = argument_to_transpose(loop_over(output, arguments), arguments, output);
  if (transposed >= 0) {
    copy(*arranged[transposed].buffer, output);
    arranged[transposed].buffer = &output;
  }
  const DType narrow = narrowest_compute(formula, compute, arguments, output.dtype);
  if (narrow != uint8 || !is_logic(formula))
    return BoundFormula(formula, narrow, std::move(arranged), output).run();
  const auto as_bytes = [](Buffer x) {
    x.dtype = uint8;
    return x;
  };
  std::forward_list<Buffer> bytes;
  for (FormulaArgument& argument : arranged) {
    if (argument.buffer != nullptr)
      argument.buffer = &bytes.emplace_front(as_bytes(*argument.buffer));
  }
  BoundFormula(formula, narrow, std::move(arranged), bytes.emplace_front(as_bytes(output))).run();
}

void fill(const Buffer& output, Scalar value) {
  const std::array<FormulaArgument, 1> argument = {{{.scalar = value}}};
  const DType compute = output.dtype == bool_ ? float64 : compute_dtype(output.dtype);
  if (compute == output.dtype || output.numel() <= kTileBytes)
    return evaluate(expr::identity_formula(), compute, argument, output);
  // It is converted once, and not for each element.
  alignas(std::int64_t) std::array<std::byte, sizeof(std::int64_t)> memory;
  const Buffer element = {memory.data(), output.dtype};
  evaluate(expr::identity_formula(), compute, argument, element);
  copy(element, output);
}

}  // namespace plait::cpu
