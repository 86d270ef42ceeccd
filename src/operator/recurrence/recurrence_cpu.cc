// Each thread owns some hidden units at every step: their columns of the step's product, and their
// gates. So it keeps its part of the weight in its own cache, and the threads meet once a step.

#include <algorithm>
#include <utility>

#include "backend/cpu/flush_subnormals.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/threads.h"
#include "operator/recurrence/steps.h"
#include "plait/extension/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/recurrence/recurrence_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::Matrix;
using recurrence::BackwardStep;
using recurrence::ForwardStep;
using recurrence::Steps;

template <class T>
using Tag = hn::CappedTag<T, 16>;

template <class T>
HWY_INLINE std::int64_t lanes() {
  return static_cast<std::int64_t>(hn::Lanes(Tag<T>()));
}

/// A tile is up to this many rows of two vectors: 12 of AVX2's 16 registers.
constexpr std::int64_t kTileRows = 6;

/// The sums are arguments because vectors cannot be elements of an array on every target.
template <class T, std::size_t... kPlaces, class... Sums>
HWY_INLINE void finish_tile(const Matrix<const T> a, const T* strip, const Matrix<T> c,
                            std::index_sequence<kPlaces...> /*places*/, Sums... sums) {
  const Tag<T> d;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < a.columns; ++k, strip += 2 * lanes<T>()) {
    const auto left = hn::Load(d, strip);
    const auto right = hn::Load(d, strip + lanes<T>());
    ((sums = hn::MulAdd(hn::Set(d, a.data[kPlaces / 2 * a.row_stride + k]),
                        kPlaces % 2 == 0 ? left : right, sums)),
     ...);
  }
  (hn::Store(sums, d, c.data + kPlaces / 2 * c.row_stride + kPlaces % 2 * lanes<T>()), ...);
}

template <class T, std::size_t... kPlaces>
HWY_NOINLINE void add_tile(const Matrix<const T>& a, const T* strip, const Matrix<T>& c,
                           std::index_sequence<kPlaces...> places) {
  finish_tile(
      a, strip, c, places,
      hn::Load(Tag<T>(), c.data + kPlaces / 2 * c.row_stride + kPlaces % 2 * lanes<T>())...);
}

template <std::size_t kMostRows, class T>
HWY_INLINE void add_tile_of_any_height(const Matrix<const T>& a, const T* strip,
                                       const Matrix<T>& c) {
  if constexpr (kMostRows > 1) {
    if (std::cmp_less(a.rows, kMostRows)) return add_tile_of_any_height<kMostRows - 1>(a, strip, c);
  }
  add_tile(a, strip, c, std::make_index_sequence<2 * kMostRows>());
}

/// The weight as strips that are two vectors wide and H deep, one for each gate of each block of
/// units, and memory for the sums that products with them add up.
template <class T>
class Strips {
 public:
  /// `groups` is the number of H-wide sums in a row.
  Strips(const Steps<T>& steps, std::int64_t groups)
      : batch_(steps.batch),
        units_(steps.units),
        gates_(steps.attrs.gates()),
        width_(2 * lanes<T>()),
        blocks_(ceil_div(units_, width_)),
        // The extra width keeps the rows out of each other's cache sets.
        row_stride_((groups * blocks_ + 1) * width_),
        strips_(blocks_ * gates_ * units_ * width_ * itemsize(dtype_of<T>())),
        sums_(batch_ * row_stride_ * itemsize(dtype_of<T>())) {
    std::fill_n(sums_.data<T>(), batch_ * row_stride_, T{0});
  }

  /// Calls `body(first, last)` with each thread's units, which start at a block.
  void divide(FunctionRef<void(std::int64_t, std::int64_t)> body) const {
    cpu::parallel_for(blocks_, cpu::grain_for(batch_ * gates_ * units_),
                      [&](std::int64_t begin, std::int64_t end) {
                        body(begin * width_, std::min(end * width_, units_));
                      });
  }

  /// Each gate's square of `weight` is a right factor as it lies, or else transposed.
  void pack(const T* weight, bool transposes, std::int64_t first, std::int64_t last) const {
    for (std::int64_t unit = first; unit < last; unit += width_) {
      const std::int64_t count = std::min(width_, last - unit);
      for (std::int64_t gate = 0; gate < gates_; ++gate) {
        const Matrix<const T> square = {weight + gate * units_ * units_, units_, units_};
        const Matrix<const T> factor = transposes ? square.transposed() : square;
        T* to = strip(unit, gate);
        for (std::int64_t k = 0; k < units_; ++k, to += width_) {
          for (std::int64_t i = 0; i < width_; ++i) to[i] = i < count ? factor(k, unit + i) : 0;
        }
      }
    }
  }

  /// Adds `a`, which is (B, H), times a gate's square, to some units of a group of sums.
  void add_product(const Matrix<const T>& a, std::int64_t gate, std::int64_t group,
                   std::int64_t first, std::int64_t last) const {
    // The tiles are equally high, as a low one would wait on its few sums.
    const std::int64_t tiles = ceil_div(batch_, kTileRows);
    for (std::int64_t unit = first; unit < last; unit += width_) {
      for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
        const std::int64_t height = (batch_ - row) / (tiles - tile);
        add_tile_of_any_height<kTileRows>(
            a.row_range(row, height), strip(unit, gate),
            Matrix<T>{sums(row, group) + unit, height, width_, row_stride_});
        row += height;
      }
    }
  }

  [[nodiscard]] T* sums(std::int64_t row, std::int64_t group) const {
    return sums_.data<T>() + row * row_stride_ + group * blocks_ * width_;
  }

 private:
  [[nodiscard]] T* strip(std::int64_t unit, std::int64_t gate) const {
    return strips_.data<T>() + (gate * blocks_ * width_ + unit) * units_;
  }

  std::int64_t batch_;
  std::int64_t units_;
  std::int64_t gates_;
  std::int64_t width_;
  std::int64_t blocks_;
  std::int64_t row_stride_;
  cpu::Scratch strips_;
  cpu::Scratch sums_;
};

/// One vector of units of one sequence, in arrays whose rows are `groups` times H long.
template <class T>
struct Place {
  using Vector = hn::Vec<Tag<T>>;

  HWY_INLINE Vector load(const T* array, std::int64_t groups = 1, std::int64_t group = 0) const {
    return load_first(Tag<T>(), array + (row * groups + group) * units + unit, units - unit);
  }
  HWY_INLINE void store(Vector value, T* array, std::int64_t groups = 1,
                        std::int64_t group = 0) const {
    store_first(value, Tag<T>(), array + (row * groups + group) * units + unit, units - unit);
  }
  /// Reads the sums, and leaves zeros for the next product to add to.
  HWY_INLINE Vector take(const Strips<T>& strips, std::int64_t group) const {
    T* sums = strips.sums(row, group) + unit;
    const Vector value = hn::Load(Tag<T>(), sums);
    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), sums);
    return value;
  }
  HWY_INLINE void leave(Vector value, const Strips<T>& strips, std::int64_t group) const {
    hn::Store(value, Tag<T>(), strips.sums(row, group) + unit);
  }

  std::int64_t units;
  std::int64_t row;
  std::int64_t unit;
};

template <class T, class Body>
HWY_INLINE void for_each_place(const Steps<T>& steps, std::int64_t first, std::int64_t last,
                               const Body& body) {
  for (std::int64_t row = 0; row < steps.batch; ++row) {
    for (std::int64_t unit = first; unit < last; unit += lanes<T>()) {
      body(Place<T>{steps.units, row, unit});
    }
  }
}

template <class T>
HWY_INLINE void lstm_forward(const ForwardStep<T>& step, const Strips<T>& strips, Place<T> at) {
  const Tag<T> d;
  const auto gate = [&](std::int64_t number) HWY_ATTR {
    const auto sum = hn::Add(at.load(step.projected, 4, number), at.take(strips, number));
    const auto value = number == 2 ? vector_tanh(d, sum) : vector_sigmoid(d, sum);
    at.store(value, step.gates, 4, number);
    return value;
  };
  const auto cell = hn::MulAdd(gate(1), at.load(step.cell_before), hn::Mul(gate(0), gate(2)));
  at.store(cell, step.cell_after);
  at.store(hn::Mul(gate(3), vector_tanh(d, cell)), step.hidden_after);
}

template <class T>
HWY_INLINE void gru_forward(const ForwardStep<T>& step, const T* bias, const Strips<T>& strips,
                            Place<T> at) {
  const Tag<T> d;
  const auto recalled = [&](std::int64_t number) HWY_ATTR {
    const auto sum = at.take(strips, number);
    return bias != nullptr ? hn::Add(sum, at.load(bias, 0, number)) : sum;
  };
  const auto reset = vector_sigmoid(d, hn::Add(at.load(step.projected, 3, 0), recalled(0)));
  const auto update = vector_sigmoid(d, hn::Add(at.load(step.projected, 3, 1), recalled(1)));
  const auto share = recalled(2);
  const auto candidate = vector_tanh(d, hn::MulAdd(reset, share, at.load(step.projected, 3, 2)));
  at.store(reset, step.gates, 4, 0);
  at.store(update, step.gates, 4, 1);
  at.store(candidate, step.gates, 4, 2);
  at.store(share, step.gates, 4, 3);
  at.store(hn::MulAdd(update, hn::Sub(at.load(step.hidden_before), candidate), candidate),
           step.hidden_after);
}

template <class T>
void forward(const KernelCall& call) {
  const Steps<T> steps(call, call.outputs[recurrence::kHiddens]);
  const std::int64_t gates = steps.attrs.gates();
  const bool is_lstm = steps.attrs.is_lstm;
  for (int state = 0; state < (is_lstm ? 2 : 1); ++state) {
    std::copy_n(call.inputs[recurrence::kHidden + state].template data<T>(),
                steps.batch * steps.units, steps.state(call.outputs[state], 0));
  }
  const T* bias = call.inputs[recurrence::kBias].data<T>();
  const Strips<T> strips(steps, gates);
  for (std::int64_t done = 0; done < steps.count; ++done) {
    const ForwardStep<T> step = steps.forward(done);
    strips.divide([&](std::int64_t first, std::int64_t last) HWY_ATTR {
      if (done == 0) strips.pack(call.inputs[recurrence::kWeight].data<T>(), true, first, last);
      for (std::int64_t gate = 0; gate < gates; ++gate) {
        strips.add_product({step.hidden_before, steps.batch, steps.units}, gate, gate, first, last);
      }
      for_each_place(steps, first, last, [&](Place<T> at) HWY_ATTR {
        if (step.active == nullptr || step.active[at.row] != 0) {
          return is_lstm ? lstm_forward(step, strips, at) : gru_forward(step, bias, strips, at);
        }
        for (std::int64_t gate = 0; gate < gates; ++gate) at.take(strips, gate);
        at.store(at.load(step.hidden_before), step.hidden_after);
        if (is_lstm) at.store(at.load(step.cell_before), step.cell_after);
      });
    });
  }
}

// Backward, the two groups of sums are what the states get from the steps after.
constexpr std::int64_t kHiddenSums = 0;
constexpr std::int64_t kCellSums = 1;

template <class V>
HWY_INLINE V through_sigmoid(V grad, V value) {
  return hn::Mul(grad, hn::NegMulAdd(value, value, value));
}
template <class V>
HWY_INLINE V through_tanh(V grad, V value) {
  return hn::NegMulAdd(hn::Mul(grad, value), value, grad);
}

template <class T>
HWY_INLINE void lstm_backward(const BackwardStep<T>& step, const Strips<T>& strips, Place<T> at) {
  const auto input = at.load(step.gates, 4, 0);
  const auto forget = at.load(step.gates, 4, 1);
  const auto candidate = at.load(step.gates, 4, 2);
  const auto output = at.load(step.gates, 4, 3);
  const auto squashed = vector_tanh(Tag<T>(), at.load(step.cell_after));
  const auto hidden = hn::Add(at.take(strips, kHiddenSums), at.load(step.hidden_grad));
  const auto cell = hn::Add(hn::Add(at.take(strips, kCellSums), at.load(step.cell_grad)),
                            through_tanh(hn::Mul(hidden, output), squashed));
  at.store(through_sigmoid(hn::Mul(cell, candidate), input), step.projected_grad, 4, 0);
  at.store(through_sigmoid(hn::Mul(cell, at.load(step.cell_before)), forget), step.projected_grad,
           4, 1);
  at.store(through_tanh(hn::Mul(cell, input), candidate), step.projected_grad, 4, 2);
  at.store(through_sigmoid(hn::Mul(hidden, squashed), output), step.projected_grad, 4, 3);
  at.leave(hn::Mul(cell, forget), strips, kCellSums);
}

template <class T>
HWY_INLINE void gru_backward(const BackwardStep<T>& step, const Strips<T>& strips, Place<T> at) {
  const auto reset = at.load(step.gates, 4, 0);
  const auto update = at.load(step.gates, 4, 1);
  const auto candidate = at.load(step.gates, 4, 2);
  const auto hidden = hn::Add(at.take(strips, kHiddenSums), at.load(step.hidden_grad));
  const auto candidate_grad = through_tanh(hn::NegMulAdd(hidden, update, hidden), candidate);
  const auto reset_grad =
      through_sigmoid(hn::Mul(candidate_grad, at.load(step.gates, 4, 3)), reset);
  const auto update_grad =
      through_sigmoid(hn::Mul(hidden, hn::Sub(at.load(step.hidden_before), candidate)), update);
  for (T* grads : {step.projected_grad, step.sums_grad}) {
    at.store(reset_grad, grads, 3, 0);
    at.store(update_grad, grads, 3, 1);
  }
  at.store(candidate_grad, step.projected_grad, 3, 2);
  at.store(hn::Mul(candidate_grad, reset), step.sums_grad, 3, 2);
  at.leave(hn::Mul(hidden, update), strips, kHiddenSums);
}

template <class T>
void pass_over_backward(const BackwardStep<T>& step, std::int64_t gates, const Strips<T>& strips,
                        Place<T> at) {
  for (std::int64_t gate = 0; gate < gates; ++gate) {
    at.store(hn::Zero(Tag<T>()), step.projected_grad, gates, gate);
    at.store(hn::Zero(Tag<T>()), step.sums_grad, gates, gate);
  }
  at.leave(hn::Add(at.take(strips, kHiddenSums), at.load(step.hidden_grad)), strips, kHiddenSums);
  if (step.cell_grad == nullptr) return;
  at.leave(hn::Add(at.take(strips, kCellSums), at.load(step.cell_grad)), strips, kCellSums);
}

template <class T>
void backward(const KernelCall& call) {
  const Steps<T> steps(call, call.inputs[recurrence::kSavedHiddens]);
  const std::int64_t gates = steps.attrs.gates();
  const bool is_lstm = steps.attrs.is_lstm;
  const Strips<T> strips(steps, 2);
  for (std::int64_t left = steps.count; left >= 0; --left) {
    strips.divide([&](std::int64_t first, std::int64_t last) HWY_ATTR {
      // Gradients that fade over many steps pass through the subnormal numbers.
      const cpu::FlushSubnormals flush;
      if (left == steps.count) {
        strips.pack(call.inputs[recurrence::kWeight].data<T>(), false, first, last);
      } else {
        // It needs the last step's gradients for all units, so it waited for the threads to meet.
        const Matrix<const T> grads = {steps.backward(left).sums_grad, steps.batch,
                                       gates * steps.units};
        for (std::int64_t gate = 0; gate < gates; ++gate) {
          strips.add_product(grads.column_range(gate * steps.units, steps.units), gate, kHiddenSums,
                             first, last);
        }
      }
      if (left == 0) return;
      const BackwardStep<T> step = steps.backward(left - 1);
      for_each_place(steps, first, last, [&](Place<T> at) HWY_ATTR {
        if (step.active != nullptr && step.active[at.row] == 0) {
          return pass_over_backward(step, gates, strips, at);
        }
        is_lstm ? lstm_backward(step, strips, at) : gru_backward(step, strips, at);
      });
    });
  }
  for (int state = 0; state < (is_lstm ? 2 : 1); ++state) {
    const T* own = steps.state(call.inputs[recurrence::kHiddensGrad + state], 0);
    T* total = call.outputs[recurrence::kHiddenGrad + state].template data<T>();
    for_each_place(steps, 0, steps.units, [&](Place<T> at) HWY_ATTR {
      at.store(hn::Add(at.take(strips, state), at.load(own)), total);
    });
  }
}

}  // namespace

void run_recurrence(const KernelCall& call) {
  call.outputs[0].dtype == float32 ? forward<float>(call) : forward<double>(call);
}
void run_recurrence_backward(const KernelCall& call) {
  call.outputs[0].dtype == float32 ? backward<float>(call) : backward<double>(call);
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_recurrence);
HWY_EXPORT(run_recurrence_backward);

void cpu::recurrence_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_recurrence)(call); }
void cpu::recurrence_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_recurrence_backward)(call);
}

namespace {}  // namespace
std::int64_t cpu::recurrence_workspace(const KernelCall& call, Device /*device*/) {
  // The packed weight and one step's sums, each padded by at most a strip's width.
  constexpr std::int64_t kWidestStrip = 32;
  const Buffer& weight = call.inputs[recurrence::kWeight];
  const std::int64_t row_bytes = (weight.size(1) + kWidestStrip) * itemsize(weight.dtype);
  return engine::MemoryPool::capacity_for(weight.size(0) * row_bytes) +
         engine::MemoryPool::capacity_for(5 * call.outputs[0].size(1) * row_bytes);
}

}  // namespace plait
#endif
