// Every kernel computes one pixel of its result at a time, a vector of channels at once, from the
// rectangle of source pixels that bears on it. Gradients gather too, so no two threads write to one
// place and the order of each sum is fixed.

#include <algorithm>
#include <span>
#include <type_traits>
#include <vector>

#include "backend/cpu/threads.h"
#include "operator/pooling/pooling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/pooling/pooling_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd_storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

/// For each index of the result along one axis, the source indices that bear on it.
struct AxisMap {
  std::vector<IndexRange> ranges;
  std::int64_t step;
  std::int64_t source_length;

  [[nodiscard]] std::int64_t most_sources() const {
    std::int64_t longest = 0;
    for (const auto& [begin, end] : ranges) longest = std::max(longest, end - begin);
    return ceil_div(longest, step);
  }
};

/// From each output to the taps of its window that lie within the input.
AxisMap windows(const PoolingAxis& axis) {
  std::vector<IndexRange> ranges(axis.output);
  for (std::int64_t i = 0; i < axis.output; ++i) {
    auto [begin, end] = axis.span(i);
    if (begin < 0) begin += ceil_div(-begin, axis.dilation) * axis.dilation;
    ranges[i] = {.begin = begin, .end = std::min(end, axis.input)};
  }
  return {.ranges = std::move(ranges), .step = axis.dilation, .source_length = axis.input};
}

/// From each input to the outputs whose spans cover it.
AxisMap covers(const PoolingAxis& axis) {
  std::vector<IndexRange> ranges(axis.input);
  IndexRange outputs;
  for (std::int64_t i = 0; i < axis.input; ++i) {
    while (outputs.end < axis.output && axis.span(outputs.end).begin <= i) ++outputs.end;
    while (outputs.begin < outputs.end && axis.span(outputs.begin).end <= i) ++outputs.begin;
    ranges[i] = outputs;
  }
  return {.ranges = std::move(ranges), .step = 1, .source_length = axis.output};
}

struct Pixel {
  std::int64_t row;
  std::int64_t column;
};

/// A source pixel, with what a kernel has worked out about it once for all channels.
template <class Label>
struct Source {
  std::int64_t offset;
  Label label;
};

/// Calls `compute(d, target, sources, channel)` for each vector of the result, in parallel. `d`
/// describes lanes of `Lane`: a full vector of them, or fewer if the channels are few.
/// `target` is the offset of the result's pixel, and `sources` lists its source pixels in row-major
/// order, each with its `label(result_pixel, source_pixel)`.
template <class Lane, class Labeller, class Compute>
void for_each_vector(const PoolingGeometry& geometry, AxisMap (*map)(const PoolingAxis&),
                     const Labeller& label, const Compute& compute) {
  using Labelled = Source<std::invoke_result_t<Labeller, Pixel, Pixel>>;
  const AxisMap rows = map(geometry.rows);
  const AxisMap columns = map(geometry.columns);
  const std::int64_t height = std::ssize(rows.ranges);
  const std::int64_t width = std::ssize(columns.ranges);
  const auto compute_lines = [&](std::int64_t begin, std::int64_t end) HWY_ATTR HWY_FLATTEN {
    // Local copies stay in registers, where stores through byte pointers would force reloads.
    const Compute local = compute;
    const std::int64_t channels = geometry.channels;
    std::vector<Labelled> list(rows.most_sources() * columns.most_sources());
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t row = line % height;
      const std::int64_t first_line = line / height * rows.source_length;
      const IndexRange down = rows.ranges[row];
      for (std::int64_t column = 0; column < width; ++column) {
        const IndexRange across = columns.ranges[column];
        Labelled* next = list.data();
        for (std::int64_t i = down.begin; i < down.end; i += rows.step) {
          for (std::int64_t j = across.begin; j < across.end; j += columns.step) {
            *next++ = {.offset = ((first_line + i) * columns.source_length + j) * channels,
                       .label = label(Pixel{row, column}, Pixel{i, j})};
          }
        }
        const std::span<const Labelled> sources(list.data(), next);
        const std::int64_t target = (line * width + column) * channels;
        // The last vector overlaps the one before it.
        const auto compute_pixel = [&](auto d) HWY_ATTR {
          const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
          if (channels < lanes) return false;
          for (std::int64_t channel = 0; channel < channels; channel += lanes)
            local(d, target, sources, std::min(channel, channels - lanes));
          return true;
        };
        if (!compute_pixel(hn::ScalableTag<Lane>()) && !compute_pixel(hn::CappedTag<Lane, 4>()))
          compute_pixel(hn::CappedTag<Lane, 1>());
      }
    }
  };
  const std::int64_t line_cost =
      width * geometry.channels * (rows.most_sources() * columns.most_sources() + 1);
  cpu::parallel_for(geometry.batch * height, cpu::grain_for(line_cost), compute_lines);
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_lanes(D d, const T* from) {
  if constexpr (std::is_same_v<hn::TFromD<D>, T>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return load_widened(d, from, hn::Lanes(d));
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <class D, class T>
HWY_INLINE void store_lanes(hn::Vec<D> value, D d, T* to) {
  if constexpr (std::is_same_v<hn::TFromD<D>, T>) {
    hn::StoreU(value, d, to);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    store_narrowed(value, d, to, hn::Lanes(d));
  } else if constexpr (HWY_TARGET >= HWY_EMU128) {
    // Without vector instructions, Highway's conversion turns an infinity into the largest float.
    std::array<hn::TFromD<D>, hn::MaxLanes(D())> lanes;
    hn::StoreU(value, d, lanes.data());
    std::copy_n(lanes.begin(), hn::Lanes(d), to);
  } else {
    const hn::Rebind<T, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
  }
}

/// The three kernels of max pooling, for values of `T` and one of the two kinds of position. Each
/// source is labelled with the position that stands for it, or for the target, having won.
template <class T, class Position>
class Maxima {
 public:
  explicit Maxima(const PoolingGeometry& geometry) : geometry_(geometry) {}

  void find(const T* input, T* output, Position* positions) const {
    const auto compute = [=](auto d, std::int64_t target, Sources sources,
                             std::int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> di;
      auto best = hn::Neg(hn::Inf(d));
      auto winner = hn::Set(di, sources.empty() ? kNoElement : sources.front().label);
      for (const auto& [source, code] : sources) {
        const auto value = load_lanes(d, input + source + channel);
        const auto wins = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));
        best = hn::IfThenElse(wins, value, best);
        winner = hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, code), winner);
      }
      store_lanes(best, d, output + target + channel);
      store_lanes(winner, di, positions + target + channel);
    };
    for_each_vector<Lane>(geometry_, windows, coder(), compute);
  }

  void scatter(const T* output_grad, const Position* positions, T* input_grad) const {
    const auto label = [code = coder()](Pixel element, Pixel window) {
      return code(window, element);
    };
    const auto compute = [=](auto d, std::int64_t target, Sources sources,
                             std::int64_t channel) HWY_ATTR {
      auto total = hn::Zero(d);
      for (const auto& [source, code] : sources) {
        const auto grad = load_lanes(d, output_grad + source + channel);
        total =
            hn::Add(total, hn::IfThenElseZero(holds(d, positions + source + channel, code), grad));
      }
      store_lanes(total, d, input_grad + target + channel);
    };
    for_each_vector<Lane>(geometry_, covers, label, compute);
  }

  void gather(const T* input, const Position* positions, T* output) const {
    const auto compute = [=](auto d, std::int64_t target, Sources sources,
                             std::int64_t channel) HWY_ATTR {
      auto picked = hn::Zero(d);
      for (const auto& [source, code] : sources) {
        picked = hn::IfThenElse(holds(d, positions + target + channel, code),
                                load_lanes(d, input + source + channel), picked);
      }
      store_lanes(picked, d, output + target + channel);
    };
    for_each_vector<Lane>(geometry_, windows, coder(), compute);
  }

 private:
  static constexpr bool kInWindow = std::is_same_v<Position, std::uint8_t>;
  /// Values and positions share masks, so their lanes are equally wide.
  using Lane = std::conditional_t<kInWindow, float, double>;
  using Code = hwy::MakeSigned<Lane>;
  using Sources = std::span<const Source<Code>>;
  static constexpr Code kNoElement = kInWindow ? 0 : -1;

  [[nodiscard]] auto coder() const {
    return [rows = geometry_.rows, columns = geometry_.columns](Pixel window, Pixel element) {
      if constexpr (kInWindow) {
        const std::int64_t row = element.row + rows.padding - window.row * rows.stride;
        const std::int64_t column =
            element.column + columns.padding - window.column * columns.stride;
        return static_cast<Code>(row * columns.reach + column);
      } else {
        return element.row * columns.input + element.column;
      }
    };
  }

  template <class D>
  static HWY_INLINE hn::Mask<D> holds(D d, const Position* positions, Code code) {
    const hn::RebindToSigned<D> di;
    return hn::RebindMask(d, hn::Eq(load_lanes(di, positions), hn::Set(di, code)));
  }

  PoolingGeometry geometry_;
};

/// The two kernels of average pooling. They sum in float64, or bfloat16 in float32.
template <class T>
class Averages {
 public:
  Averages(const PoolingGeometry& geometry, const PoolingAttrs& attrs)
      : geometry_(geometry),
        row_divisors_(divisors(geometry.rows, attrs.count_include_pad)),
        column_divisors_(divisors(geometry.columns, attrs.count_include_pad)) {
    if (attrs.divisor) {
      std::fill(row_divisors_.begin(), row_divisors_.end(), static_cast<double>(*attrs.divisor));
      std::fill(column_divisors_.begin(), column_divisors_.end(), 1);
    }
  }

  void pool(const T* input, T* output) const {
    const auto label = [this](Pixel window, Pixel /*element*/) { return divisor(window); };
    const auto compute = [=](auto d, std::int64_t target, Sources sources,
                             std::int64_t channel) HWY_ATTR {
      auto total = hn::Zero(d);
      for (const auto& source : sources) {
        total = hn::Add(total, load_lanes(d, input + source.offset + channel));
      }
      // Without dilation, no window is empty.
      store_lanes(hn::Div(total, hn::Set(d, static_cast<Lane>(sources.front().label))), d,
                  output + target + channel);
    };
    for_each_vector<Lane>(geometry_, windows, label, compute);
  }

  void spread(const T* output_grad, T* input_grad) const {
    const auto label = [this](Pixel /*element*/, Pixel window) { return 1 / divisor(window); };
    const auto compute = [=](auto d, std::int64_t target, Sources sources, std::int64_t channel)
                             HWY_ATTR {
                               auto total = hn::Zero(d);
                               for (const auto& [source, share] : sources) {
                                 total = hn::MulAdd(load_lanes(d, output_grad + source + channel),
                                                    hn::Set(d, static_cast<Lane>(share)), total);
                               }
                               store_lanes(total, d, input_grad + target + channel);
                             };
    for_each_vector<Lane>(geometry_, covers, label, compute);
  }

 private:
  using Lane = std::conditional_t<std::is_same_v<T, BFloat16>, float, double>;
  using Sources = std::span<const Source<double>>;

  static std::vector<double> divisors(const PoolingAxis& axis, bool count_include_pad) {
    const std::int64_t margin = count_include_pad ? axis.padding : 0;
    std::vector<double> counts(axis.output);
    for (std::int64_t i = 0; i < axis.output; ++i) {
      const auto [begin, end] = axis.span(i);
      counts[i] =
          static_cast<double>(std::min(end, axis.input + margin) - std::max(begin, -margin));
    }
    return counts;
  }

  [[nodiscard]] HWY_INLINE double divisor(Pixel window) const {
    return row_divisors_[window.row] * column_divisors_[window.column];
  }

  PoolingGeometry geometry_;
  std::vector<double> row_divisors_;
  std::vector<double> column_divisors_;
};

template <class Visit>
void visit_values(DType dtype, const Visit& visit) {
  dtype == bfloat16 ? visit.template operator()<BFloat16>() : visit_float(dtype, visit);
}

template <class Visit>
void visit_maxima(DType values, DType positions, const Visit& visit) {
  visit_values(values, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (positions == uint8) return visit.template operator()<T, std::uint8_t>();
    }
    visit.template operator()<T, std::int64_t>();
  });
}

}  // namespace

void find_maxima(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Buffer& output = call.outputs[0];
  const Buffer& positions = call.outputs[1];
  visit_maxima(input.dtype, positions.dtype, [&]<class T, class Position>() {
    Maxima<T, Position>(pooling_geometry(call.attrs<PoolingAttrs>(), input, output))
        .find(input.data<T>(), output.data<T>(), positions.data<Position>());
  });
}

void scatter_maxima(const KernelCall& call) {
  const Buffer& output_grad = call.inputs[0];
  const Buffer& positions = call.inputs[1];
  const Buffer& input_grad = call.outputs[0];
  visit_maxima(input_grad.dtype, positions.dtype, [&]<class T, class Position>() {
    Maxima<T, Position>(pooling_geometry(call.attrs<PoolingAttrs>(), input_grad, output_grad))
        .scatter(output_grad.data<T>(), positions.data<Position>(), input_grad.data<T>());
  });
}

void gather_maxima(const KernelCall& call) {
  const Buffer& input = call.inputs[0];
  const Buffer& positions = call.inputs[1];
  const Buffer& output = call.outputs[0];
  visit_maxima(input.dtype, positions.dtype, [&]<class T, class Position>() {
    Maxima<T, Position>(pooling_geometry(call.attrs<PoolingAttrs>(), input, output))
        .gather(input.data<T>(), positions.data<Position>(), output.data<T>());
  });
}

void pool_averages(const KernelCall& call) {
  const auto& attrs = call.attrs<PoolingAttrs>();
  const Buffer& input = call.inputs[0];
  const Buffer& output = call.outputs[0];
  const PoolingGeometry geometry = pooling_geometry(attrs, input, output);
  visit_values(input.dtype, [&]<class T>() {
    Averages<T>(geometry, attrs).pool(input.data<T>(), output.data<T>());
  });
}

void spread_averages(const KernelCall& call) {
  const auto& attrs = call.attrs<PoolingAttrs>();
  const Buffer& output_grad = call.inputs[0];
  const Buffer& input_grad = call.outputs[0];
  const PoolingGeometry geometry = pooling_geometry(attrs, input_grad, output_grad);
  visit_values(input_grad.dtype, [&]<class T>() {
    Averages<T>(geometry, attrs).spread(output_grad.data<T>(), input_grad.data<T>());
  });
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(find_maxima);
HWY_EXPORT(scatter_maxima);
HWY_EXPORT(gather_maxima);
HWY_EXPORT(pool_averages);
HWY_EXPORT(spread_averages);

void cpu::max_pool2d_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(find_maxima)(call); }

void cpu::max_pool2d_scatter_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(scatter_maxima)(call);
}

void cpu::max_pool2d_gather_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(gather_maxima)(call);
}

void cpu::avg_pool2d_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(pool_averages)(call); }

void cpu::avg_pool2d_gradient_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(spread_averages)(call);
}

}  // namespace plait
#endif
