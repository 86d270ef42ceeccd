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
// operators, `fma`, `sqrt`, `if_positive(x, a, b)` and a `maximum` in which NaN wins. Every product
// that feeds a sum is an explicit `fma`, so an element's result does not depend on its place in a
// vector.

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

/// What Adam and its variants share: weight decay, and running means of the gradient and its
/// square.
template <class Real>
struct AdamFactors {
  static AdamFactors from(const RuleInputs& given, double maximize, bool is_decoupled) {
    const double* h = given.hyperparameters;
    const double weight_decay = h[adam::kWeightDecay];
    return {.gradient =
                GradientFactors<Real>::from(given.scale, maximize, is_decoupled ? 0 : weight_decay),
            .shrink = static_cast<Real>(is_decoupled ? 1 - h[adam::kLr] * weight_decay : 1),
            .beta1 = static_cast<Real>(h[adam::kBeta1]),
            .beta2 = static_cast<Real>(h[adam::kBeta2]),
            .intake1 = static_cast<Real>(1 - h[adam::kBeta1]),
            .intake2 = static_cast<Real>(1 - h[adam::kBeta2]),
            .eps = static_cast<Real>(h[adam::kEps])};
  }

  /// The running means start at zero. These two make up for that bias.
  static double corrected_lr(const double* h, double step) {
    return h[adam::kLr] / (1 - pow(h[adam::kBeta1], step));
  }
  static Real root_correction(const double* h, double step) {
    return static_cast<Real>(1 / sqrt(1 - pow(h[adam::kBeta2], step)));
  }

  template <class V>
  [[nodiscard]] V next_mean(V mean, V g) const {
    return fma(beta1, mean, intake1 * g);
  }

  template <class V>
  [[nodiscard]] V next_mean_square(V mean_square, V g) const {
    return fma(intake2 * g, g, beta2 * mean_square);
  }

  GradientFactors<Real> gradient;
  Real shrink;
  Real beta1;
  Real beta2;
  Real intake1;
  Real intake2;
  Real eps;
};

template <class Real>
struct AdamRule {
  static constexpr int kMoments = adam::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adam::kEps] >= kLeastEpsToFlush; }

  static AdamRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const auto step = static_cast<double>(++*given.step);
    return {.factors = AdamFactors<Real>::from(given, h[adam::kMaximize],
                                               h[adam::kDecoupledWeightDecay] != 0),
            .step_size = static_cast<Real>(AdamFactors<Real>::corrected_lr(h, step)),
            .root_correction = AdamFactors<Real>::root_correction(h, step),
            .amsgrad = h[adam::kAmsgrad] != 0 && given.moments > 2};
  }

  [[nodiscard]] bool uses(int moment) const { return moment < 2 || amsgrad; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = factors.gradient.applied(p, given);
    const V mean = moments[0] = factors.next_mean(moments[0], g);
    V square = moments[1] = factors.next_mean_square(moments[1], g);
    if (amsgrad) square = moments[2] = maximum(moments[2], square);
    return fma(-step_size, mean / fma(sqrt(square), root_correction, factors.eps),
               p * factors.shrink);
  }

  AdamFactors<Real> factors;
  Real step_size;
  Real root_correction;
  bool amsgrad;
};

template <class Real>
struct AdamaxRule {
  static constexpr int kMoments = adamax::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adam::kEps] >= kLeastEpsToFlush; }

  static AdamaxRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const auto step = static_cast<double>(++*given.step);
    return {.factors = AdamFactors<Real>::from(given, h[adamax::kMaximize], false),
            .step_size = static_cast<Real>(AdamFactors<Real>::corrected_lr(h, step))};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = factors.gradient.applied(p, given);
    const V mean = moments[0] = factors.next_mean(moments[0], g);
    const V peak = moments[1] = maximum(factors.beta2 * moments[1], maximum(g, -g) + factors.eps);
    return fma(-step_size, mean / peak, p);
  }

  AdamFactors<Real> factors;
  Real step_size;
};

template <class Real>
struct NAdamRule {
  static constexpr int kMoments = nadam::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adam::kEps] >= kLeastEpsToFlush; }

  static Real momentum_at(const double* h, double step) {
    return static_cast<Real>(h[adam::kBeta1] *
                             (1 - 0.5 * pow(0.96, step * h[nadam::kMomentumDecay])));
  }

  static NAdamRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const auto step = static_cast<double>(++*given.step);
    return {.factors = AdamFactors<Real>::from(given, h[nadam::kMaximize],
                                               h[nadam::kDecoupledWeightDecay] != 0),
            .lr = static_cast<Real>(h[adam::kLr]),
            .root_correction = AdamFactors<Real>::root_correction(h, step),
            .momentum = momentum_at(h, step),
            .next_momentum = momentum_at(h, step + 1),
            .is_first = step == 1};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = factors.gradient.applied(p, given);
    const V mean = moments[0] = factors.next_mean(moments[0], g);
    const V square = moments[1] = factors.next_mean_square(moments[1], g);
    const V before = is_first ? V(1) : moments[2];
    const V product = moments[2] = before * momentum;
    const V ahead = g * (1 - momentum) / fma(-momentum, before, V(1)) +
                    mean * next_momentum / fma(-next_momentum, product, V(1));
    return fma(-lr, ahead / fma(sqrt(square), root_correction, factors.eps), p * factors.shrink);
  }

  AdamFactors<Real> factors;
  Real lr;
  Real root_correction;
  Real momentum;
  Real next_momentum;
  bool is_first;
};

template <class Real>
struct RAdamRule {
  static constexpr int kMoments = radam::kMoments;
  static bool may_flush_subnormals(const double* h) { return h[adam::kEps] >= kLeastEpsToFlush; }

  static RAdamRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    const auto step = static_cast<double>(++*given.step);
    const double correction = 1 - pow(h[adam::kBeta2], step);
    // How many terms the mean square has in effect, in the limit and now.
    const double limit = 2 / (1 - h[adam::kBeta2]) - 1;
    const double terms = limit - 2 * step * (1 - correction) / correction;
    const bool is_adaptive = terms > 5;
    double step_size = AdamFactors<Real>::corrected_lr(h, step);
    if (is_adaptive) {
      step_size *= sqrt(correction * (terms - 4) * (terms - 2) * limit /
                        ((limit - 4) * (limit - 2) * terms));
    }
    return {.factors = AdamFactors<Real>::from(given, h[radam::kMaximize],
                                               h[radam::kDecoupledWeightDecay] != 0),
            .step_size = static_cast<Real>(step_size),
            .is_adaptive = is_adaptive};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = factors.gradient.applied(p, given);
    const V mean = moments[0] = factors.next_mean(moments[0], g);
    const V square = moments[1] = factors.next_mean_square(moments[1], g);
    return fma(-step_size, is_adaptive ? mean / (sqrt(square) + factors.eps) : mean,
               p * factors.shrink);
  }

  AdamFactors<Real> factors;
  Real step_size;
  bool is_adaptive;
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

template <class Real>
struct AdadeltaRule {
  static constexpr int kMoments = adadelta::kMoments;
  static bool may_flush_subnormals(const double* h) {
    return h[adadelta::kEps] >= kLeastEpsToFlush;
  }

  static AdadeltaRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    ++*given.step;
    return {.gradient = GradientFactors<Real>::from(given.scale, h[adadelta::kMaximize],
                                                    h[adadelta::kWeightDecay]),
            .lr = static_cast<Real>(h[adadelta::kLr]),
            .rho = static_cast<Real>(h[adadelta::kRho]),
            .intake = static_cast<Real>(1 - h[adadelta::kRho]),
            .eps = static_cast<Real>(h[adadelta::kEps])};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = gradient.applied(p, given);
    const V square = moments[0] = fma(intake * g, g, rho * moments[0]);
    const V delta = sqrt(moments[1] + eps) / sqrt(square + eps) * g;
    moments[1] = fma(intake * delta, delta, rho * moments[1]);
    return fma(-lr, delta, p);
  }

  GradientFactors<Real> gradient;
  Real lr;
  Real rho;
  Real intake;
  Real eps;
};

template <class Real>
struct RpropRule {
  static constexpr int kMoments = rprop::kMoments;
  /// The sign of a subnormal product of two gradients matters.
  static bool may_flush_subnormals(const double* /*hyperparameters*/) { return false; }

  static RpropRule begin(const RuleInputs& given) {
    const double* h = given.hyperparameters;
    return {.gradient = GradientFactors<Real>::from(given.scale, h[rprop::kMaximize], 0),
            .first_size = static_cast<Real>(h[rprop::kLr]),
            .shrink = static_cast<Real>(h[rprop::kEtaMinus]),
            .grow = static_cast<Real>(h[rprop::kEtaPlus]),
            .min_size = static_cast<Real>(h[rprop::kMinStepSize]),
            .max_size = static_cast<Real>(h[rprop::kMaxStepSize]),
            .is_first = (*given.step)++ == 0};
  }

  [[nodiscard]] bool uses(int /*moment*/) const { return true; }

  template <class V>
  V updated(V p, V given, V* moments) const {
    const V g = gradient.applied(p, given);
    const V agreement = g * moments[0];
    const V factor = if_positive(agreement, V(grow), if_positive(-agreement, V(shrink), V(1)));
    const V floored = maximum((is_first ? V(first_size) : moments[1]) * factor, V(min_size));
    const V size = moments[1] = -maximum(-floored, V(-max_size));
    const V followed = moments[0] = if_positive(-agreement, V(0), g);
    // A gradient of zero or NaN is its own sign.
    const V sign = if_positive(followed, V(1), if_positive(-followed, V(-1), followed));
    return fma(-sign, size, p);
  }

  GradientFactors<Real> gradient;
  Real first_size;
  Real shrink;
  Real grow;
  Real min_size;
  Real max_size;
  bool is_first;
};

/// Moves the parameter towards the values in the place of its gradient. The gradient scale only
/// decides whether it is skipped.
template <class Real>
struct BlendRule {
  static constexpr int kMoments = blend::kMoments;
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
