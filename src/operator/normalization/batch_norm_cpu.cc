// Forward and backward each stream through memory twice: once to sum the columns, and once to
// write a result that is linear in the operands, with coefficients for each channel.

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>

#include "backend/cpu/columns.h"
#include "core/element.h"
#include "operator/normalization/batch_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/normalization/batch_norm_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

using cpu::RowBlock;
using cpu::RowPair;

/// What a loop reads beside the input. A gradient that is gated counts only where the forward
/// pass's ReLU let its value through.
enum class Second : std::uint8_t { kNothing, kArray, kGated };

/// Each column's coefficients, with which the forward pass made `(x - origin) * scale + shift`.
template <class T>
struct Gate {
  const T* scale = nullptr;
  const T* shift = nullptr;

  template <Second kSecond, class At>
  HWY_INLINE Vector<T> apply(At at, Vector<T> shifted, Vector<T> gradient) const {
    if constexpr (kSecond == Second::kGated) {
      const auto y = hn::MulAdd(shifted, at.load(scale), at.load(shift));
      return hn::IfThenZeroElse(hn::Le(y, splat<T>(0)), gradient);
    } else {
      return gradient;
    }
  }
};

/// Adds `kRows` rows of `v` to the first sums, and of `v * (x - origin)` to the second. `v` is `g`
/// or, without one, is `x - origin`.
template <Second kSecond, int kRows, class T>
HWY_INLINE void add_rows(const T* x, const T* g, const T* origin, Gate<T> gate,
                         std::int64_t channels, RowPair<T> sums) {
  for_each_vector<T>(0, channels, [&](auto at) HWY_ATTR {
    const auto centre = at.load(origin);
    auto first = splat<T>(0);
    auto second = first;
    for (int row = 0; row < kRows; ++row) {
      const auto shifted = hn::Sub(at.load(x + row * channels), centre);
      auto value = shifted;
      if constexpr (kSecond != Second::kNothing)
        value = gate.template apply<kSecond>(at, shifted, at.load(g + row * channels));
      first = hn::Add(first, value);
      second = hn::MulAdd(value, shifted, second);
    }
    const Whole<T> padded = {at.offset};
    padded.store(hn::Add(padded.load(sums.first), first), sums.first);
    padded.store(hn::Add(padded.load(sums.second), second), sums.second);
  });
}

template <Second kSecond, class T>
HWY_NOINLINE HWY_FLATTEN void add_block(const T* x, const T* g, const T* origin, Gate<T> gate,
                                        std::int64_t rows, std::int64_t channels, RowPair<T> sums) {
  constexpr int kRowsAtOnce = 4;
  std::int64_t row = 0;
  for (; row + kRowsAtOnce <= rows; row += kRowsAtOnce) {
    add_rows<kSecond, kRowsAtOnce>(x + row * channels, g + row * channels, origin, gate, channels,
                                   sums);
  }
  for (; row < rows; ++row) {
    add_rows<kSecond, 1>(x + row * channels, g + row * channels, origin, gate, channels, sums);
  }
}

/// The mean of the first few rows, which is close enough to that of a block for one outlier to cost
/// no precision. `origin` is padded.
template <class T>
HWY_NOINLINE HWY_FLATTEN void choose_origin(const T* x, std::int64_t rows, std::int64_t channels,
                                            T* origin) {
  const std::int64_t sampled = std::min<std::int64_t>(rows, 8);
  const auto share = splat(1 / static_cast<T>(sampled));
  for_each_vector<T>(0, channels, [&](auto at) HWY_ATTR {
    const auto first = at.load(x);
    auto sum = splat<T>(0);
    for (std::int64_t row = 1; row < sampled; ++row) {
      sum = hn::Add(sum, hn::Sub(at.load(x + row * channels), first));
    }
    Whole<T>{at.offset}.store(hn::MulAdd(sum, share, first), origin);
  });
}

/// One pass. Each block is measured from an origin of its own, which bounds the cancellation in
/// `T`, and its sums are then moved, in float64, to be measured from the first row of all.
template <class T>
void measure(const T* x, std::int64_t rows, std::int64_t channels, Moments<T>* moments) {
  const cpu::ColumnSums<T> columns(rows, channels, 1);
  columns.run(
      [&](const RowBlock<T>& block) {
        const T* start = x + block.begin * channels;
        choose_origin(start, block.end - block.begin, channels, block.spare);
        add_block<Second::kNothing>(start, start, block.spare, Gate<T>(), block.end - block.begin,
                                    channels, block.sums);
      },
      [&](const RowBlock<T>& block, RowPair<double> totals) {
        const auto [first, second] = block.sums;
        const auto count = static_cast<double>(block.end - block.begin);
        for (std::int64_t c = 0; c < channels; ++c) {
          const double move = static_cast<double>(block.spare[c]) - x[c];
          const double moved_sum = first[c] + count * move;
          totals.first[c] += moved_sum;
          totals.second[c] += second[c] + move * (first[c] + moved_sum);
        }
      });
  for (std::int64_t c = 0; c < channels; ++c) {
    moments[c] =
        Moments<T>::from_sums(rows > 0 ? x[c] : 0, columns.first(c), columns.second(c), rows);
  }
}

/// `(x - origin) * scale + shift`, and perhaps `+ g * gradient_scale`, with each channel's own
/// coefficients.
template <class T>
class ChannelMap {
 public:
  struct Coefficients {
    double origin = 0;
    double scale = 0;
    double shift = 0;
    double gradient_scale = 0;
  };

  /// Short rows are joined until they fill whole vectors, and their coefficients repeat.
  explicit ChannelMap(std::int64_t channels)
      : channels_(channels),
        period_(channels < kShortRow ? std::lcm(channels, lane_count<T>()) : channels),
        table_(4, period_) {}

  void set(std::int64_t channel, const Coefficients& coefficients) const {
    for (std::int64_t i = channel; i < period_; i += channels_) {
      table_[0][i] = static_cast<T>(coefficients.origin);
      table_[1][i] = static_cast<T>(coefficients.scale);
      table_[2][i] = static_cast<T>(coefficients.shift);
      table_[3][i] = static_cast<T>(coefficients.gradient_scale);
    }
  }

  [[nodiscard]] Gate<T> as_gate() const { return {.scale = table_[1], .shift = table_[2]}; }

  /// A `gate` comes from a map of as many channels, with the same origins.
  template <Second kSecond>
  void apply(const T* x, const T* g, const Buffer& output, bool relu = false,
             Gate<T> gate = {}) const {
    const std::int64_t count = output.numel();
    cpu::parallel_for(ceil_div(count, period_), cpu::grain_for(period_),
                      [&](std::int64_t begin, std::int64_t end) {
                        apply_range<kSecond>(x, g, output.data<T>(), begin * period_,
                                             std::min(end * period_, count), relu, gate);
                      });
  }

 private:
  static constexpr std::int64_t kShortRow = 128;

  template <Second kSecond>
  HWY_NOINLINE HWY_FLATTEN void apply_range(const T* x, const T* g, T* output, std::int64_t begin,
                                            std::int64_t end, bool relu, Gate<T> gate) const {
    const T* origin = table_[0];
    const T* scale = table_[1];
    const T* shift = table_[2];
    const T* gradient_scale = table_[3];
    for (const std::int64_t period = period_; begin < end; begin += period) {
      for_each_vector<T>(0, std::min(period, end - begin), [&](auto at) HWY_ATTR {
        const auto shifted = hn::Sub(at.load(x + begin), at.load(origin));
        auto y = hn::MulAdd(shifted, at.load(scale), at.load(shift));
        if constexpr (kSecond != Second::kNothing) {
          y = hn::MulAdd(gate.template apply<kSecond>(at, shifted, at.load(g + begin)),
                         at.load(gradient_scale), y);
        }
        at.store(relu ? hn::IfThenZeroElse(hn::Le(y, splat<T>(0)), y) : y, output + begin);
      });
    }
  }

  std::int64_t channels_;
  std::int64_t period_;
  cpu::ScratchRows<T> table_;
};

template <class T>
double element_or(const Buffer& operand, std::int64_t index, double fallback) {
  return operand.present() ? operand.data<T>()[index] : fallback;
}

/// Sets the forward pass's coefficients, under which `g` is a residual. A gate needs the very same
/// bits, so there is only one copy of this code.
template <class T>
HWY_NOINLINE void set_normalization(const ChannelMap<T>& map, const Buffer& weight,
                                    const Buffer& bias, std::span<const Moments<T>> moments,
                                    double eps) {
  for (std::int64_t c = 0; c < std::ssize(moments); ++c) {
    const double scale = element_or<T>(weight, c, 1) * moments[c].inverse_deviation(eps);
    map.set(c, {.origin = moments[c].mean,
                .scale = scale,
                .shift = element_or<T>(bias, c, 0) - moments[c].remainder * scale,
                .gradient_scale = 1});
  }
}

template <class T>
void forward(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Buffer& mean = call.inputs[3];
  const Buffer& variance = call.inputs[4];
  const std::int64_t channels = input.size(1);
  auto* moments = call.outputs[1].data<Moments<T>>();
  if (mean.present()) {
    for (std::int64_t c = 0; c < channels; ++c) {
      moments[c] = {.mean = mean.data<T>()[c], .remainder = 0, .variance = variance.data<T>()[c]};
    }
  } else {
    measure(input.data<T>(), input.numel() / channels, channels, moments);
  }
  const auto [eps, relu] = call.attrs<BatchNormAttrs>();
  const ChannelMap<T> map(channels);
  set_normalization<T>(map, call.inputs[1], call.inputs[2], {moments, moments + channels}, eps);
  if (const Buffer residual = call.inputs[BatchNormInput::kResidual]; residual.present()) {
    map.template apply<Second::kArray>(input.data<T>(), residual.data<T>(), call.outputs[0], relu);
  } else {
    map.template apply<Second::kNothing>(input.data<T>(), nullptr, call.outputs[0], relu);
  }
}

template <class T>
void backward(const KernelCall& call) {
  const auto [eps, training, wanted, relu] = call.attrs<BatchNormBackwardAttrs>();
  const T* g = call.inputs[0].data<T>();
  const T* x = call.inputs[1].data<T>();
  const auto* moments = call.inputs[3].data<Moments<T>>();
  const std::int64_t channels = call.inputs[1].size(1);
  const std::int64_t rows = call.inputs[1].numel() / channels;

  // A frozen layer in evaluation needs no sums.
  const cpu::ColumnSums<T> columns(training || wanted.parameters ? rows : 0, channels, 2);
  const cpu::ScratchRows<T> means(1, channels);
  for (std::int64_t c = 0; c < channels; ++c) means[0][c] = moments[c].mean;
  std::optional<ChannelMap<T>> forward_map;
  Gate<T> gate;
  if (relu) {
    gate = forward_map.emplace(channels).as_gate();
    set_normalization<T>(*forward_map, call.inputs[2],
                         call.inputs[NormalizationBackwardInput::kBias],
                         {moments, moments + channels}, eps);
  }
  columns.run([&](const RowBlock<T>& block) {
    const std::int64_t offset = block.begin * channels;
    const auto add = relu ? add_block<Second::kGated, T> : add_block<Second::kArray, T>;
    add(x + offset, g + offset, means[0], gate, block.end - block.begin, channels, block.sums);
  });

  const ChannelMap<T> map(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double inverse = moments[c].inverse_deviation(eps);
    const double remainder = moments[c].remainder;
    const double bias_gradient = columns.first(c);
    const double weight_gradient =
        rows == 0 ? 0 : (columns.second(c) - remainder * bias_gradient) * inverse;
    if (wanted.parameters) {
      call.outputs[1].data<T>()[c] = static_cast<T>(weight_gradient);
      call.outputs[2].data<T>()[c] = static_cast<T>(bias_gradient);
    }
    const double scale = element_or<T>(call.inputs[2], c, 1) * inverse;
    if (training) {
      const double share = scale / static_cast<double>(rows);
      const double slope = -share * weight_gradient * inverse;
      map.set(c, {.origin = moments[c].mean,
                  .scale = slope,
                  .shift = -share * bias_gradient - slope * remainder,
                  .gradient_scale = scale});
    } else {
      map.set(c, {.scale = scale});
    }
  }
  if (!wanted.input) return;
  if (relu) {
    map.template apply<Second::kGated>(x, g, call.outputs[0], /*relu=*/false, gate);
  } else if (training) {
    map.template apply<Second::kArray>(x, g, call.outputs[0]);
  } else {
    map.template apply<Second::kNothing>(g, nullptr, call.outputs[0]);
  }
}

void run_batch_norm(const KernelCall& call) {
  visit_float(call.inputs[0].dtype, [&]<class T>() { forward<T>(call); });
}

void run_batch_norm_backward(const KernelCall& call) {
  visit_float(call.inputs[0].dtype, [&]<class T>() { backward<T>(call); });
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_batch_norm);
HWY_EXPORT(run_batch_norm_backward);

void cpu::batch_norm_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_batch_norm)(call); }

void cpu::batch_norm_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_batch_norm_backward)(call);
}

}  // namespace plait
#endif
