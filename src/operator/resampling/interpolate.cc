// Every mode but "area" blends along one axis at a time.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "core/fail.h"
#include "operator/resampling/blend.h"
#include "operator/resampling/cubic.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/pooling.h"
#include "plait/nn/functional/resampling.h"
#include "plait/ops/creation.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "tensor/symbolic/phase.h"

namespace plait::nn::functional {
namespace {

enum class Filter : std::uint8_t { kNearest, kNearestCentre, kArea, kLinear, kCubic };

struct Mode {
  std::string_view name;
  Filter filter;
  /// The spatial axes that it takes, or 0 for any number.
  int axes = 0;

  [[nodiscard]] bool picks() const {
    return filter == Filter::kNearest || filter == Filter::kNearestCentre;
  }
  [[nodiscard]] bool blends() const { return axes != 0; }
};

Mode mode_named(std::string_view name) {
  constexpr std::array<Mode, 7> kModes = {{{"nearest", Filter::kNearest},
                                           {"nearest-exact", Filter::kNearestCentre},
                                           {"area", Filter::kArea},
                                           {"linear", Filter::kLinear, 1},
                                           {"bilinear", Filter::kLinear, 2},
                                           {"trilinear", Filter::kLinear, 3},
                                           {"bicubic", Filter::kCubic, 2}}};
  const auto* found = std::ranges::find(kModes, name, &Mode::name);
  if (found == kModes.end()) {
    fail(ErrorKind::kValue,
         "mode must be 'nearest', 'nearest-exact', 'area', 'linear', 'bilinear', 'trilinear' or "
         "'bicubic', not '{}'",
         name);
  }
  return *found;
}

/// Where the samples lie along one axis.
struct Sampling {
  std::int64_t input;
  std::int64_t output;
  /// The input's pixels for each of the output's.
  double step;
  bool align_corners;
  bool antialias;

  /// Of a sample's centre, with the centres of the input's pixels at whole numbers.
  [[nodiscard]] double position(std::int64_t sample) const {
    const auto index = static_cast<double>(sample);
    if (!align_corners) return (index + 0.5) * step - 0.5;
    if (output == 1) return 0;
    return index * static_cast<double>(input - 1) / static_cast<double>(output - 1);
  }
  [[nodiscard]] std::int64_t clamped(double place) const {
    return static_cast<std::int64_t>(std::clamp(place, 0.0, static_cast<double>(input - 1)));
  }
};

/// The one pixel of a sample in the nearest modes.
std::int64_t nearest_pixel(const Sampling& sampling, std::int64_t sample, Filter filter) {
  // PyTorch multiplies in float32, and so decides ties for published models. On a long axis that
  // would miss by whole pixels.
  constexpr std::int64_t kLongestInFloat32 = 1 << 20;
  const bool is_short = std::max(sampling.input, sampling.output) <= kLongestInFloat32;
  const double start = static_cast<double>(sample) + (filter == Filter::kNearestCentre ? 0.5 : 0);
  return sampling.clamped(is_short ? static_cast<float>(start) * static_cast<float>(sampling.step)
                                   : start * sampling.step);
}

/// The share of a pixel that lies `distance` from the sample, within the filter's radius.
double share_at(double distance, Filter filter, double cubic_a = kCubicA) {
  if (filter == Filter::kLinear) return 1 - distance;
  return distance <= 1 ? near_cubic_share(distance, cubic_a) : far_cubic_share(distance, cubic_a);
}

/// As image libraries resize: the filter widens as the axis shrinks, and ends at the edges.
void add_covered(Taps& taps, const Sampling& sampling, std::int64_t sample, Filter filter) {
  const double step = sampling.align_corners ? sampling.position(1) : sampling.step;
  const double centre = step * (static_cast<double>(sample) + 0.5) - 0.5;
  const double stretch = std::max(step, 1.0);
  const double radius = filter == Filter::kLinear ? 1 : 2;
  const auto first = std::ssize(taps.shares);
  const std::int64_t last = sampling.clamped(centre + radius * stretch);
  for (std::int64_t place = sampling.clamped(centre - radius * stretch); place <= last; ++place) {
    const double distance = std::abs(static_cast<double>(place) - centre) / stretch;
    if (distance >= radius) continue;
    taps.places.push_back(place);
    taps.shares.push_back(share_at(distance, filter, kAntialiasCubicA));
  }
  const std::span shares = std::span(taps.shares).subspan(first);
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
}

void add_neighbours(Taps& taps, const Sampling& sampling, std::int64_t sample, Filter filter) {
  const int radius = filter == Filter::kLinear ? 1 : 2;
  const double position = sampling.position(sample);
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const double place = std::floor(position) + offset;
    const double share = share_at(std::abs(place - position), filter);
    if (share == 0) continue;
    taps.places.push_back(sampling.clamped(place));
    taps.shares.push_back(share);
  }
}

Taps taps_of(const Sampling& sampling, const Mode& mode) {
  Taps taps = {.source_length = sampling.input};
  taps.starts.reserve(sampling.output + 1);
  for (std::int64_t sample = 0; sample < sampling.output; ++sample) {
    if (mode.picks()) {
      taps.places.push_back(nearest_pixel(sampling, sample, mode.filter));
      taps.shares.push_back(1);
    } else if (sampling.antialias) {
      add_covered(taps, sampling, sample, mode.filter);
    } else {
      add_neighbours(taps, sampling, sample, mode.filter);
    }
    taps.starts.push_back(std::ssize(taps.places));
  }
  return taps;
}

Tensor average_areas(const Tensor& input, const Ints& lengths) {
  if (lengths.size() == 2) return adaptive_avg_pool2d(input, {lengths[0], lengths[1]});
  return (lengths.size() == 1 ? adaptive_avg_pool1d : adaptive_avg_pool3d)(input, lengths);
}

constexpr std::int64_t kLongest = std::numeric_limits<std::int32_t>::max();

Dim scaled_length(Dim length, double factor) {
  if (!(factor > 0 && factor * static_cast<double>(length.value_or(1)) <= kLongest)) {
    fail(ErrorKind::kValue, "scale_factor must be positive and give a length of up to {}, got {}",
         kLongest, factor);
  }
  // With a short binary fraction the product is exact, so a free length can follow it.
  constexpr std::int64_t kDenominator = 1024;
  if (const double numerator = factor * kDenominator;
      length.is_symbolic() && numerator == std::floor(numerator)) {
    const auto whole = static_cast<std::int64_t>(numerator);
    const std::int64_t common = std::gcd(whole, kDenominator);
    return length * (whole / common) / (kDenominator / common);
  }
  return static_cast<std::int64_t>(factor * static_cast<double>(length.value()));
}

template <class Values>
auto value_for_axis(const Values& values, int axis) {
  return values[values.size() == 1 ? 0 : axis];
}

Shape resized_shape(const Tensor& input, const Shape& size, const std::vector<double>& factors) {
  const int axes = input.ndim() - 2;
  if (size.empty() == factors.empty()) {
    fail(ErrorKind::kValue, "give either size or scale_factor");
  }
  if (const auto count = std::ssize(size) + std::ssize(factors); count != 1 && count != axes) {
    fail(ErrorKind::kValue, "{} has {} values for the {} spatial axes of {}",
         size.empty() ? "scale_factor" : "size", count, axes, describe(input));
  }
  Shape shape = input.shape();
  for (int axis = 0; axis < axes; ++axis) {
    const Dim given = shape[axis + 2];
    const Dim length = size.empty() ? scaled_length(given, value_for_axis(factors, axis))
                                    : value_for_axis(size, axis);
    if (given.matches(0) || length.value_or(1) < 1 || length.value_or(1) > kLongest) {
      fail(ErrorKind::kValue, "lengths must be from 1 to {}, but axis {} of {} would become {}",
           kLongest, axis + 2, describe(input), length);
    }
    shape[axis + 2] = length;
  }
  return shape;
}

void check_input(const Tensor& input, const Mode& mode) {
  const int axes = input.ndim() - 2;
  if (axes < 1 || axes > 3 || (mode.blends() && axes != mode.axes)) {
    fail(ErrorKind::kValue, "mode '{}' takes an input with {} axes; received {}", mode.name,
         mode.blends() ? std::to_string(mode.axes + 2) : "3 to 5", describe(input));
  }
  if (!mode.picks() && !is_floating(input.dtype())) {
    fail(ErrorKind::kType, "mode '{}' needs a floating dtype; received {}", mode.name,
         describe(input));
  }
}

/// Without `factors`, the lengths give the spacing.
Tensor resample(const Tensor& input, const Ints& lengths, const std::vector<double>& factors,
                const Mode& mode, bool align_corners, bool antialias) {
  const Tensor pixels = moveaxis(input, 1, -1);
  Tensor x = pixels;
  // The last axis has the shortest runs, so it goes while the array is still small.
  for (int axis = input.ndim() - 3; axis >= 0; --axis) {
    const std::int64_t from = input.shape(axis + 2).value();
    if (from == lengths[axis]) continue;
    const double step = factors.empty()
                            ? static_cast<double>(from) / static_cast<double>(lengths[axis])
                            : 1 / value_for_axis(factors, axis);
    Taps taps = taps_of({from, lengths[axis], step, align_corners, antialias}, mode);
    x = is_floating(x.dtype()) ? blend(x, axis + 1, std::move(taps))
                               : take(x, asarray(taps.places, {.device = x.device()}), axis + 1);
  }
  return moveaxis(x.is(pixels) ? x.copy() : x, -1, 1);
}

Tensor resize(const Tensor& input, const Shape& size, const std::vector<double>& scale_factor,
              std::string_view mode, std::optional<bool> align_corners, bool recompute_scale_factor,
              bool antialias) {
  PLAIT_FUNCTION_IN(kNowhere, resize,
                    "interpolate(input, size=(), scale_factor=(), mode='nearest', "
                    "align_corners=None, recompute_scale_factor=False, antialias=False)",
                    "", input, size, scale_factor, mode, align_corners, recompute_scale_factor,
                    antialias);
  return naming_errors("interpolate", [&] {
    const Mode chosen = mode_named(mode);
    check_input(input, chosen);
    if ((align_corners || antialias) && !chosen.blends()) {
      fail(ErrorKind::kValue, "{} has no meaning in mode '{}'",
           antialias ? "antialias" : "align_corners", mode);
    }
    const Shape shape = resized_shape(input, size, scale_factor);
    if (sym::has_no_values(input)) return sym::placeholder({input.dtype(), shape});
    const Ints lengths = shape.slice(2, shape.ndim()).sizes();
    if (chosen.filter == Filter::kArea) return average_areas(input, lengths);
    return resample(input, lengths, recompute_scale_factor ? std::vector<double>() : scale_factor,
                    chosen, align_corners.value_or(false), antialias);
  });
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  return resize(input, options.size, options.scale_factor, options.mode, options.align_corners,
                options.recompute_scale_factor, options.antialias);
}

}  // namespace plait::nn::functional
