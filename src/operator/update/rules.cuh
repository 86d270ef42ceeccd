// The elementwise update rules, for both devices.
//
// Highway compiles it once for each target, so it has no include guard and no namespace. A driver
// includes it after hyperparameters.cuh and stochastic_rounding.cuh, in a namespace that has `pow`
// and `sqrt` for doubles.
//
// A rule is one parameter's update, in `Real` arithmetic:
//
//     begin     advances the step count and works out the factors, in float64
//     uses      says which of the moments the driver is to load and store
//     updated   gives the new weights and changes the moments
//
// `updated` works on a `Real` on a GPU and on a vector of them on the CPU. Either has arithmetic
// operators, `fma`, `sqrt` and a `maximum` in which NaN wins. Every product that feeds a sum is an
// explicit `fma`, so an element's result does not depend on its place in a vector.

/// What `begin` gets for one parameter.
struct RuleInputs {
  const double* hyperparameters;
  double scale;
  /// Null if the record has no step count.
  long* step;
  /// How many moments the record has, counted from the first.
  int moments;
  /// True if the parameter is 16-bit, and so is rounded stochastically.
  bool is_half;
};

/// The key with which this step rounds a 16-bit parameter. Call it before `begin`.
template <class Rule>
unsigned rounding_key(const RuleInputs& given) {
  const long step = given.step != nullptr ? *given.step : 0;
  if constexpr (requires { Rule::rounding_stream(given); }) {
    return stochastic::key_of(step, Rule::rounding_stream(given));
  } else {
    return stochastic::key_of(step);
  }
}

/// The gradient as most rules take it: scaled, negated to maximize, and with weight decay added.
template <class Real>
struct GradientFactors {
  static GradientFactors from(double scale, double maximize, double weight_decay) {
    return {.scale = static_cast<Real>(maximize != 0 ? -scale : scale),
            .weight_decay = static_cast<Real>(weight_decay),
            .decays = weight_decay != 0};
  }

  template <class V>
  [[nodiscard]] V applied(V p, V gradient) const {
    const V g = gradient * scale;
    // Zero times an infinite weight would be NaN.
    return decays ? fma(weight_decay, p, g) : g;
  }

  Real scale;
  Real weight_decay;
  bool decays;
};

/// A subnormal mean square is lost in the sum with any larger `eps`, so it may be flushed to zero.
inline constexpr double kLeastEpsToFlush = 1e-15;

template <class Real>
struct SgdRule {
  static constexpr int kMoments = sgd::kMoments;
  static bool may_flush_subnormals(const double* /*hyperparameters*/) { return true; }

  static SgdRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const double momentum = given.step != nullptr ? h[sgd::kMomentum] : 0;
    const bool counts = momentum != 0 || (given.is_half && given.step != nullptr);
    const bool is_damped = counts && (*given.step)++ > 0;
    return {.gradient =
                GradientFactors<Real>::from(given.scale, h[sgd::kMaximize], h[sgd::kWeightDecay]),
            .lr = static_cast<Real>(h[sgd::kLr]),
            .momentum = static_cast<Real>(momentum),
            .intake = static_cast<Real>(is_damped ? 1 - h[sgd::kDampening] : 1),
            .has_momentum = momentum != 0 && given.moments > 0,
            .nesterov = h[sgd::kNesterov] != 0};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return has_momentum; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    V g = gradient.applied(p, given);
    if (has_momentum) {
      const V buffer = moments[0] = fma(momentum, moments[0], intake * g);
      g = nesterov ? fma(momentum, buffer, g) : buffer;
    }
    return fma(-lr, g, p);
  }

  GradientFactors<Real> gradient;
  Real lr;
  Real momentum;
  Real intake;
  bool has_momentum;
  bool nesterov;
};

template <class Real>
struct AdamRule {
  static constexpr int kMoments = adam::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adam::kEps] >= kLeastEpsToFlush; }

  static AdamRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const double lr = h[adam::kLr];
    const double beta1 = h[adam::kBeta1];
    const double beta2 = h[adam::kBeta2];
    const double weight_decay = h[adam::kWeightDecay];
    const bool is_decoupled = h[adam::kDecoupledWeightDecay] != 0;
    const auto step = static_cast<double>(++*given.step);
    return {.gradient = GradientFactors<Real>::from(given.scale, h[adam::kMaximize],
                                                    is_decoupled ? 0 : weight_decay),
            .shrink = static_cast<Real>(is_decoupled ? 1 - lr * weight_decay : 1),
            .beta1 = static_cast<Real>(beta1),
            .beta2 = static_cast<Real>(beta2),
            .intake1 = static_cast<Real>(1 - beta1),
            .intake2 = static_cast<Real>(1 - beta2),
            .eps = static_cast<Real>(h[adam::kEps]),
            .step_size = static_cast<Real>(lr / (1 - pow(beta1, step))),
            .root_correction = static_cast<Real>(1 / sqrt(1 - pow(beta2, step))),
            .amsgrad = h[adam::kAmsgrad] != 0 && given.moments > 2};
  }

  [[nodiscard]] bool uses(int moment) const { return moment < 2 || amsgrad; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = gradient.applied(p, given);
    const V mean = moments[0] = fma(beta1, moments[0], intake1 * g);
    V square = moments[1] = fma(intake2 * g, g, beta2 * moments[1]);
    if (amsgrad) square = moments[2] = maximum(moments[2], square);
    return fma(-step_size, mean / fma(sqrt(square), root_correction, eps), p * shrink);
  }

  GradientFactors<Real> gradient;
  Real shrink;
  Real beta1;
  Real beta2;
  Real intake1;
  Real intake2;
  Real eps;
  Real step_size;
  Real root_correction;
  bool amsgrad;
};

template <class Real>
struct RmspropRule {
  static constexpr int kMoments = rmsprop::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[rmsprop::kEps] >= kLeastEpsToFlush; }

  static RmspropRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    ++*given.step;
    return {.gradient = GradientFactors<Real>::from(given.scale, h[rmsprop::kMaximize],
                                                    h[rmsprop::kWeightDecay]),
            .lr = static_cast<Real>(h[rmsprop::kLr]),
            .alpha = static_cast<Real>(h[rmsprop::kAlpha]),
            .intake = static_cast<Real>(1 - h[rmsprop::kAlpha]),
            .eps = static_cast<Real>(h[rmsprop::kEps]),
            .momentum = static_cast<Real>(h[rmsprop::kMomentum]),
            .has_momentum = h[rmsprop::kMomentum] != 0 && given.moments > 1,
            .is_centered = h[rmsprop::kCentered] != 0 && given.moments > 2};
  }

  [[nodiscard]] bool uses(int moment) const {
    return moment == 0 || (moment == 1 ? has_momentum : is_centered);
  }

  template <class V>
  V updated(V p, V given, V* moments) const {
    V g = gradient.applied(p, given);
    const V taken = intake * g;
    V variance = moments[0] = fma(taken, g, alpha * moments[0]);
    if (is_centered) {
      const V mean = moments[2] = fma(alpha, moments[2], taken);
      variance = maximum(fma(-mean, mean, variance), Real{0});
    }
    g = g / (sqrt(variance) + eps);
    if (has_momentum) g = moments[1] = fma(momentum, moments[1], g);
    return fma(-lr, g, p);
  }

  GradientFactors<Real> gradient;
  Real lr;
  Real alpha;
  Real intake;
  Real eps;
  Real momentum;
  bool has_momentum;
  bool is_centered;
};

template <class Real>
struct AdagradRule {
  static constexpr int kMoments = adagrad::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adagrad::kEps] >= kLeastEpsToFlush; }

  static AdagradRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const auto step = static_cast<double>((*given.step)++);
    return {.gradient = GradientFactors<Real>::from(given.scale, h[adagrad::kMaximize],
                                                    h[adagrad::kWeightDecay]),
            .lr = static_cast<Real>(h[adagrad::kLr] / (1 + step * h[adagrad::kLrDecay])),
            .start = static_cast<Real>(step == 0 ? h[adagrad::kInitialAccumulatorValue] : 0),
            .eps = static_cast<Real>(h[adagrad::kEps])};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = gradient.applied(p, given);
    const V sum = moments[0] = fma(g, g, moments[0] + start);
    return fma(-lr, g / (sqrt(sum) + eps), p);
  }

  GradientFactors<Real> gradient;
  Real lr;
  Real start;
  Real eps;
};

/// Moves the parameter towards the values in the place of its gradient. The gradient scale only
/// decides whether it is skipped.
template <class Real>
struct BlendRule {
  static constexpr int kMoments = 0;
  static bool may_flush_subnormals(const double* /*hyperparameters*/) { return false; }

  static long rounding_stream(const RuleInputs& given) {
    return static_cast<long>(given.hyperparameters[blend::kRoundingStream]);
  }

  static BlendRule begin(const RuleInputs& given) {
    if (given.step != nullptr) ++*given.step;
    const double weight = given.hyperparameters[blend::kWeight];
    return {.weight = static_cast<Real>(weight), .copies = weight == 1};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return false; }

  template <class V>
  V updated(V p, V value, V* /*moments*/) const {
    return copies ? value : fma(weight, value - p, p);
  }

  Real weight;
  bool copies;
};
