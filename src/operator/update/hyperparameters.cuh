#pragma once

/// What the update operators take. Both the host and CUDA kernels include this.
namespace plait {

/// No rule has more moments than this.
inline constexpr int kMostMoments = 3;

namespace sgd {
enum Hyperparameter : unsigned char {
  kLr,
  kMomentum,
  kDampening,
  kWeightDecay,
  kNesterov,
  kMaximize,
  kHyperparameterCount,
};
/// The momentum buffer. It may be left out, and then so may the step count.
inline constexpr int kMoments = 1;
}  // namespace sgd

namespace adam {
enum Hyperparameter : unsigned char {
  kLr,
  kBeta1,
  kBeta2,
  kEps,
  kWeightDecay,
  kAmsgrad,
  kMaximize,
  kDecoupledWeightDecay,
  kHyperparameterCount,
};
/// The means of the gradient and of its square, then the highest that the latter has been, which
/// may be left out.
inline constexpr int kMoments = 3;
}  // namespace adam

namespace rmsprop {
enum Hyperparameter : unsigned char {
  kLr,
  kAlpha,
  kEps,
  kWeightDecay,
  kMomentum,
  kCentered,
  kMaximize,
  kHyperparameterCount,
};
/// The mean square of the gradient, then the momentum buffer and the mean of the gradient. The last
/// may be left out, or the last two.
inline constexpr int kMoments = 3;
}  // namespace rmsprop

namespace adagrad {
enum Hyperparameter : unsigned char {
  kLr,
  kLrDecay,
  kWeightDecay,
  kInitialAccumulatorValue,
  kEps,
  kMaximize,
  kHyperparameterCount,
};
/// The sum of the gradient's squares.
inline constexpr int kMoments = 1;
}  // namespace adagrad

namespace blend {
enum Hyperparameter : unsigned char {
  /// How far each parameter moves, from 0 to 1.
  kWeight,
  /// A whole number that keys the rounding of 16-bit parameters, beside their step counts. If a
  /// record has no step count, it must change with every call.
  kRoundingStream,
  kHyperparameterCount,
};
}  // namespace blend

}  // namespace plait
