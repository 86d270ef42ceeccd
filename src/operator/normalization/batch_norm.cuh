#pragma once

#include "operator/normalization/normalization.cuh"

/// Forward and backward each take three launches. The first sums each team's share of its channels.
/// The second adds those up in float64, and fills a table with each channel's coefficients. The
/// third writes a result that is linear in the operands.
namespace plait::cuda {

/// `(x - origin) * scale + shift + g * gradient_scale`, as a matrix with a row for each name.
enum Coefficient { kOrigin, kScale, kShift, kGradientScale };

/// The partial sums are `(3, chunks, channels)`: the sums of `v` and of `v * (x - origin)`, and the
/// origin. Going forward `v` is `x - origin`. Going backward it is `g`, and the origin is the mean.
enum Partial { kFirstSum, kSecondSum, kSumOrigin };

template <class Real, int kWidth>
__forceinline__ void write_partial(const Tiling& tiling, const Worker& worker, Partial partial,
                                   const Pack<Real, kWidth>& values, Real* partials) {
  if (!worker.leads()) return;
  const i64 row = static_cast<i64>(partial) * tiling.chunks + worker.chunk;
  store(partials + (row * tiling.inner + worker.column) * kWidth, values);
}

template <class Real, int kWidth>
struct ChannelSums {
  __forceinline__ void add(int lane, Real v, Real shifted) {
    first[lane] += v;
    second[lane] += v * shifted;
  }
  __forceinline__ void write(const Tiling& tiling, const Worker& worker, Real* partials) const {
    write_partial(tiling, worker, kFirstSum, worker.reduce<ResultTo::kFirst>(first, Add()),
                  partials);
    write_partial(tiling, worker, kSecondSum, worker.reduce<ResultTo::kFirst>(second, Add()),
                  partials);
  }

  Pack<Real, kWidth> first = {};
  Pack<Real, kWidth> second = {};
};

/// A team measures from the mean of its workers' first rows, which bounds the cancellation in the
/// variance, whatever the channel's mean and even if one of them is an outlier.
template <class T, int kWidth>
__global__ void __launch_bounds__(kTileThreads, 3)
    sum_channels(Tiling tiling, const T* x, Wide<T>* partials) {
  using Real = Wide<T>;
  const Worker worker(tiling);
  Pack<Real, kWidth> origin = {};
  if (worker.has_line) {
    const i64 pack = worker.turns.count > 0 ? worker.turns.first.pack : worker.column;
    origin = fetch<kWidth>(x, pack).template as<Real>();
  }
  const Real share = 1 / static_cast<Real>(worker.team_size);
  for_lanes<kWidth>([&](int lane) { origin[lane] *= share; });
  origin = worker.sum(origin);

  ChannelSums<Real, kWidth> sums;
  in_batches<kBatchSize<kWidth>>(
      worker.turns, [&](Turn turn) { return fetch<kWidth>(x, turn.pack); },
      [&](const Stored<T, kWidth>& stored, Turn) {
        const auto values = stored.template as<Real>();
        for_lanes<kWidth>([&](int lane) {
          const Real shifted = values[lane] - origin[lane];
          sums.add(lane, shifted, shifted);
        });
      });
  write_partial(tiling, worker, kSumOrigin, origin, partials);
  sums.write(tiling, worker, partials);
}

/// The operands of a pass, of which the compiler loads only those that are used.
template <class T, int kWidth>
struct Operands {
  template <bool kMasks>
  __forceinline__ Pack<Wide<T>, kWidth> gradient() const {
    auto values = g.template as<Wide<T>>();
    if constexpr (kMasks) {
      const auto outputs = relu_output.template as<Wide<T>>();
      for_lanes<kWidth>([&](int lane) { values[lane] = outputs[lane] > 0 ? values[lane] : 0; });
    }
    return values;
  }

  Stored<T, kWidth> x, g, relu_output;
};

template <int kWidth, bool kHasX, bool kHasG, bool kMasks, class T>
__forceinline__ Operands<T, kWidth> fetch_operands(const T* x, const T* g, const T* relu_output,
                                                   i64 pack) {
  Operands<T, kWidth> operands = {};
  if constexpr (kHasX) operands.x = fetch<kWidth>(x, pack);
  if constexpr (kHasG) operands.g = fetch<kWidth>(g, pack);
  if constexpr (kMasks) operands.relu_output = fetch<kWidth>(relu_output, pack);
  return operands;
}

template <class T, int kWidth, bool kMasks>
__global__ void __launch_bounds__(kTileThreads, 3)
    sum_gradients(Tiling tiling, const T* x, const T* g, const T* relu_output,
                  const Moments<Wide<T>>* moments, Wide<T>* partials) {
  using Real = Wide<T>;
  const Worker worker(tiling);
  Pack<Real, kWidth> mean = {};
  if (worker.has_line)
    for_lanes<kWidth>([&](int lane) { mean[lane] = moments[worker.column * kWidth + lane].mean; });
  ChannelSums<Real, kWidth> sums;
  in_batches<kBatchSize<kWidth> / 2>(
      worker.turns,
      [&](Turn turn) {
        return fetch_operands<kWidth, true, true, kMasks>(x, g, relu_output, turn.pack);
      },
      [&](const Operands<T, kWidth>& operands, Turn) {
        const auto gradient = operands.template gradient<kMasks>();
        const auto values = operands.x.template as<Real>();
        for_lanes<kWidth>(
            [&](int lane) { sums.add(lane, gradient[lane], values[lane] - mean[lane]); });
      });
  sums.write(tiling, worker, partials);
}

/// Gives each team's leader the float64 sums of what `add(partial, chunk, sums)` adds for each
/// chunk of its channel. `tiling` is over `(chunks, channels)`, and `partial` is indexed by
/// `Partial`.
template <int kPartials, class Real, class AddTo>
__forceinline__ Pack<double, 2> sum_partials(const Tiling& tiling, const Worker& worker,
                                             const Real* partials, AddTo add) {
  struct Item {
    Real values[kPartials];
  };
  Pack<double, 2> sums = {};
  in_batches<4>(
      worker.turns,
      [&](Turn turn) {
        Item item;
        for_lanes<kPartials>([&](int i) {
          item.values[i] = partials[i * tiling.length * tiling.inner + turn.pack];
        });
        return item;
      },
      [&](const Item& item, Turn turn) { add(item.values, turn.place, sums); });
  return worker.reduce<ResultTo::kFirst>(sums, Add());
}

/// The moments of a leader's channel, from the sums that were taken with the tiling `summed`.
template <class Real>
__forceinline__ Moments<Real> measure(const Tiling& tiling, const Worker& worker,
                                      const Tiling& summed, const Real* partials) {
  const bool has_rows = worker.has_line && summed.length > 0;
  const double origin =
      has_rows ? partials[kSumOrigin * tiling.length * tiling.inner + worker.column] : 0;
  const i64 team_size = 1 << summed.worker_bits;
  const Pack<double, 2> totals = sum_partials<3>(
      tiling, worker, partials, [&](const Real* partial, i64 chunk, Pack<double, 2>& sums) {
        const i64 rows = summed.rounds * team_size +
                         minimum(maximum<i64>(summed.rest - chunk * team_size, 0), team_size);
        const double move = partial[kSumOrigin] - origin;
        const double moved_sum = partial[kFirstSum] + rows * move;
        sums[0] += moved_sum;
        sums[1] += partial[kSecondSum] + move * (partial[kFirstSum] + moved_sum);
      });
  const double offset = totals[0] / summed.length;
  const Real mean = origin + offset;
  return {mean, static_cast<Real>(origin - mean + offset),
          static_cast<Real>(maximum(totals[1] / summed.length - offset * offset, 0.0))};
}

/// If `mean` and `variance` are present, `tiling` has no chunks to add.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    plan_batch_norm(Tiling tiling, Tiling summed, const Wide<T>* partials, Parameter weight,
                    Parameter bias, Parameter mean, Parameter variance, double eps,
                    Moments<Wide<T>>* moments, Wide<T>* table) {
  const Worker worker(tiling);
  const i64 channel = worker.column;
  Moments<Wide<T>> own = {};
  if (mean.address == nullptr) own = measure(tiling, worker, summed, partials);
  if (!worker.leads()) return;
  if (mean.address != nullptr)
    own = {read<T, 1>(mean, channel, 0)[0], 0, read<T, 1>(variance, channel, 0)[0]};
  const double scale = read<T, 1>(weight, channel, 1)[0] * rsqrt(own.variance + eps);
  const double shift = read<T, 1>(bias, channel, 0)[0] - own.remainder * scale;
  moments[channel] = own;
  table[kOrigin * tiling.inner + channel] = own.mean;
  table[kScale * tiling.inner + channel] = scale;
  table[kShift * tiling.inner + channel] = shift;
  table[kGradientScale * tiling.inner + channel] = 1;
}

/// The parameters' gradients may be null.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    plan_batch_norm_backward(Tiling tiling, i64 rows, const Wide<T>* partials, Parameter weight,
                             const Moments<Wide<T>>* moments, double eps, Wide<T>* weight_gradient,
                             Wide<T>* bias_gradient, Wide<T>* table) {
  const Worker worker(tiling);
  const Pack<double, 2> totals = sum_partials<2>(
      tiling, worker, partials, [](const Wide<T>* partial, i64, Pack<double, 2>& sums) {
        sums[0] += partial[kFirstSum];
        sums[1] += partial[kSecondSum];
      });
  if (!worker.leads()) return;
  const i64 channel = worker.column;
  const Moments<Wide<T>> own = moments[channel];
  const double inverse = rsqrt(own.variance + eps);
  const double scale = read<T, 1>(weight, channel, 1)[0] * inverse;
  const double of_weight = rows == 0 ? 0 : (totals[1] - own.remainder * totals[0]) * inverse;
  if (weight_gradient != nullptr) {
    weight_gradient[channel] = of_weight;
    bias_gradient[channel] = totals[0];
  }
  const double share = scale / rows;
  const double slope = -share * of_weight * inverse;
  table[kOrigin * tiling.inner + channel] = own.mean;
  table[kScale * tiling.inner + channel] = slope;
  table[kShift * tiling.inner + channel] = -share * totals[0] - slope * own.remainder;
  table[kGradientScale * tiling.inner + channel] = scale;
}

/// Applies the table's terms in `x`, in `g` or in both. Going forward, `g` is the residual.
template <class T, int kWidth, bool kHasX, bool kHasG, bool kMasks>
__global__ void __launch_bounds__(kTileThreads, 3)
    map_channels(Tiling tiling, const T* x, const T* g, const T* relu_output, const Wide<T>* table,
                 bool relu, T* result) {
  using Real = Wide<T>;
  const Worker worker(tiling, gridDim.x - 1 - blockIdx.x);
  if (!worker.has_line) return;
  const auto coefficients = [&](Coefficient which) {
    return fetch<kWidth>(table, which * tiling.inner + worker.column).template as<Real>();
  };
  const auto origin = coefficients(kOrigin);
  const auto scale = coefficients(kScale);
  const auto shift = coefficients(kShift);
  const auto gradient_scale = coefficients(kGradientScale);
  in_batches<kBatchSize<kWidth> / (kHasG ? 2 : 1)>(
      worker.turns.backwards(),
      [&](Turn turn) {
        return fetch_operands<kWidth, kHasX, kHasG, kMasks>(x, g, relu_output, turn.pack);
      },
      [&](const Operands<T, kWidth>& operands, Turn turn) {
        auto values = operands.x.template as<Real>();
        const auto gradient = operands.template gradient<kMasks>();
        for_lanes<kWidth>([&](int lane) {
          Real& value = values[lane];
          if constexpr (kHasX) value = (value - origin[lane]) * scale[lane] + shift[lane];
          if constexpr (kHasG) value += gradient[lane] * gradient_scale[lane];
          if (relu && value < 0) value = 0;
        });
        store(result + turn.pack * kWidth, values);
      });
}

}  // namespace plait::cuda
