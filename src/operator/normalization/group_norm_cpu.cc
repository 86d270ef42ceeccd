// Each thread works through a slab at a time, which then is still in the cache for the second pass.
// A slab is one group of a row-major sample, or all of a channels-last one.

#include <span>
#include <vector>

#include "core/element.h"
#include "operator/normalization/group_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "operator/normalization/group_norm_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "operator/normalization/channel_loops-inl.h"
#include "operator/normalization/row_moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {
namespace {

/// The loops over one slab.
template <class T>
struct Slab {
  /// Writes the moments of each group.
  HWY_FLATTEN void measure_groups(Values<T> x, Moments<T>* moments) const {
    if (!is_channels_last) {
      *moments = measure_row(x, channels * length);
      return;
    }
    std::vector<Moments<T>> own(channels);
    measure(x, length, channels, own.data());
    for (std::int64_t first = 0; first < channels; first += group_size) {
      const double origin = own[first].mean;
      SumPair sums;
      for (const Moments<T>& each : std::span(own).subspan(first, group_size)) {
        const double distance = each.mean - origin + each.remainder;
        sums.first += distance;
        sums.second += each.variance + distance * distance;
      }
      *moments++ = Moments<T>::from_sums(origin, sums.first, sums.second, group_size);
    }
  }

  /// For each channel, the sums of `g` and of `g * (x - mean)`.
  HWY_FLATTEN void sum_gradients(Values<T> x, Values<T> g, const Moments<T>* moments,
                                 SumPair* sums) const {
    for (std::int64_t c = 0; !is_channels_last && c < channels; ++c) {
      const T mean = moments->mean;
      sums[c] = sum_pair<T>(length, [&, line = x + c * length, slopes = g + c * length](
                                        auto at, auto& first, auto& second) HWY_ATTR {
        const auto gradient = at.load(slopes);
        first = hn::Add(first, gradient);
        second = hn::MulAdd(gradient, hn::Sub(at.load(line, mean), splat(mean)), second);
      });
    }
    if (!is_channels_last) return;
    const cpu::ScratchRows<T> means(1, channels);
    for (std::int64_t c = 0; c < channels; ++c) means[0][c] = moments[c / group_size].mean;
    const cpu::ColumnSums<T> columns(length, channels, 2);
    columns.run([&](const cpu::RowBlock<T>& block) {
      add_block<Second::kArray>(x + block.begin * channels, g + block.begin * channels, means[0],
                                Gate<T>(), block.end - block.begin, channels, block.sums);
    });
    for (std::int64_t c = 0; c < channels; ++c) sums[c] = {columns.first(c), columns.second(c)};
  }

  template <Second kSecond, class Of>
  HWY_FLATTEN void apply(const Of& coefficients_of, Values<T> x, Values<T> g,
                         Values<T> result) const {
    if (is_channels_last) {
      const ChannelMap<T> map(channels);
      for (std::int64_t c = 0; c < channels; ++c) map.set(c, coefficients_of(c));
      return map.template apply<kSecond>(x, g, result, channels * length);
    }
    for (std::int64_t c = 0; c < channels; ++c) {
      const Coefficients own = coefficients_of(c);
      const auto origin = splat(static_cast<T>(own.origin));
      const auto scale = splat(static_cast<T>(own.scale));
      const auto shift = splat(static_cast<T>(own.shift));
      const auto gradient_scale = splat(static_cast<T>(own.gradient_scale));
      for_each_vector<T>(c * length, (c + 1) * length, [&](auto at) HWY_ATTR {
        const auto y = hn::MulAdd(hn::Sub(at.load(x), origin), scale, shift);
        at.store(kSecond == Second::kArray ? hn::MulAdd(at.load(g), gradient_scale, y) : y, result);
      });
    }
  }

  bool is_channels_last;
  std::int64_t channels;
  std::int64_t group_size;
  /// The elements of one channel.
  std::int64_t length;
};

/// Calls `body(slab, first)` for each slab of `input`. `first` counts the channels of all samples.
template <class T, class Body>
void for_each_slab(const Buffer& input, std::int64_t groups, const Body& body) {
  const std::int64_t all = input.size(0) * input.size(1);
  if (all == 0) return;
  const bool is_channels_last = !is_dense(input.sizes, input.strides);
  const std::int64_t group_size = input.size(1) / groups;
  const Slab<T> slab = {is_channels_last, is_channels_last ? input.size(1) : group_size, group_size,
                        input.numel() / all};
  const auto run = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) body(slab, index * slab.channels);
  };
  // The loops over a channels-last slab can share out its rows.
  const std::int64_t slabs = all / slab.channels;
  if (is_channels_last && slabs % cpu::thread_count() != 0 &&
      slabs < 4 * std::int64_t{cpu::thread_count()})
    return run(0, slabs);
  cpu::parallel_for(slabs, cpu::grain_for(2 * slab.channels * slab.length), run);
}

template <class T>
void forward(const KernelCall& call) {
  const auto& attrs = call.attrs<GroupNormAttrs>();
  const Buffer& input = call.inputs[0];
  auto* all_moments = call.outputs[1].data<Moments<T>>();
  if (input.size(1) == 0)
    std::fill_n(all_moments, call.outputs[1].numel() / kMomentCount, Moments<T>{});
  for_each_slab<T>(input, attrs.groups.value(), [&](const Slab<T>& slab, std::int64_t first) {
    const Values<T> x = Values<T>(input) + first * slab.length;
    Moments<T>* moments = all_moments + first / slab.group_size;
    slab.measure_groups(x, moments);
    const auto coefficients_of = [&, start = first % input.size(1)](std::int64_t c) {
      return Coefficients::normalizing(moments[c / slab.group_size], attrs.eps,
                                       element_or<T>(call.inputs[1], start + c, 1),
                                       element_or<T>(call.inputs[2], start + c, 0));
    };
    slab.template apply<Second::kNothing>(coefficients_of, x, {},
                                          Values<T>(call.outputs[0]) + first * slab.length);
  });
}

/// For each channel of each sample, its terms of the bias's and the weight's gradients.
std::int64_t bytes_of_terms(const Buffer& input) {
  return input.size(0) * input.size(1) * static_cast<std::int64_t>(sizeof(SumPair));
}

template <class T>
void backward(const KernelCall& call) {
  const auto& attrs = call.attrs<GroupNormAttrs>();
  const Buffer& input = call.inputs[1];
  const std::int64_t channels = input.size(1);
  const cpu::Scratch memory(bytes_of_terms(input));
  for_each_slab<T>(input, attrs.groups.value(), [&](const Slab<T>& slab, std::int64_t first) {
    const Values<T> g = Values<T>(call.inputs[0]) + first * slab.length;
    const Values<T> x = Values<T>(input) + first * slab.length;
    const Moments<T>* moments = call.inputs[3].data<Moments<T>>() + first / slab.group_size;
    const auto weight = [&](std::int64_t c) {
      return element_or<T>(call.inputs[2], first % channels + c, 1);
    };
    SumPair* terms = memory.data<SumPair>() + first;
    slab.sum_gradients(x, g, moments, terms);
    std::vector<SumPair> means(slab.channels / slab.group_size);
    const double share = 1 / static_cast<double>(slab.group_size * slab.length);
    for (std::int64_t c = 0; slab.length > 0 && c < slab.channels; ++c) {
      const Moments<T>& own = moments[c / slab.group_size];
      terms[c].second =
          (terms[c].second - own.remainder * terms[c].first) * own.inverse_deviation(attrs.eps);
      means[c / slab.group_size].first += terms[c].first * weight(c) * share;
      means[c / slab.group_size].second += terms[c].second * weight(c) * share;
    }
    const auto coefficients_of = [&](std::int64_t c) {
      const std::int64_t group = c / slab.group_size;
      return Coefficients::differentiating(moments[group], attrs.eps, weight(c), means[group].first,
                                           means[group].second);
    };
    if (attrs.wanted.input)
      slab.template apply<Second::kArray>(coefficients_of, x, g,
                                          Values<T>(call.outputs[0]) + first * slab.length);
  });
  for (std::int64_t c = 0; attrs.wanted.parameters && c < channels; ++c) {
    SumPair total;
    for (std::int64_t sample = 0; sample < input.size(0); ++sample) {
      total.first += memory.data<SumPair>()[sample * channels + c].first;
      total.second += memory.data<SumPair>()[sample * channels + c].second;
    }
    call.outputs[1].data<T>()[c] = static_cast<T>(total.second);
    call.outputs[2].data<T>()[c] = static_cast<T>(total.first);
  }
}

void run_group_norm(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { forward<T>(call); });
}

void run_group_norm_backward(const KernelCall& call) {
  visit_computed(call.inputs[0].dtype, [&]<class T>() { backward<T>(call); });
}

}  // namespace
}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(run_group_norm);
HWY_EXPORT(run_group_norm_backward);
HWY_EXPORT(bytes_of_terms);

void cpu::group_norm_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_group_norm)(call); }

void cpu::group_norm_backward_kernel(const KernelCall& call) {
  HWY_DYNAMIC_DISPATCH(run_group_norm_backward)(call);
}

std::int64_t cpu::group_norm_backward_workspace(const KernelCall& call, Device /*device*/) {
  return Scratch::footprint(HWY_DYNAMIC_DISPATCH(bytes_of_terms)(call.inputs[1]));
}

}  // namespace plait
#endif
