"""Each closed form agrees with the distribution's own samples, and densities add up to 1."""

import math

import numpy as np
import pytest

import plait
from plait import distributions as D
from support.devices import ACCELERATOR

COUNT = 40_000


def wide(*values):
    return plait.asarray(values, "float64")


def covariance(a):
    return plait.eye(2, dtype=a.dtype) * a + 0.5


# Each takes a positive vector of two.
SCALARS = {
    "Normal": lambda a: D.Normal(1 - a, a),
    "Laplace": lambda a: D.Laplace(a, a),
    "Gumbel": lambda a: D.Gumbel(a, a),
    "StudentT": lambda a: D.StudentT(8 + a, a, a),
    "Uniform": lambda a: D.Uniform(-a, 2 * a),
    "LogNormal": lambda a: D.LogNormal(a / 4, a / 4),
    "HalfNormal": D.HalfNormal,
    "Exponential": D.Exponential,
    "Gamma": lambda a: D.Gamma(1 + a, a),
    "Chi2": lambda a: D.Chi2(3 + a),
    "Beta": lambda a: D.Beta(1 + a, 3),
}
COUNTS = {
    "Bernoulli": lambda a: D.Bernoulli(logits=a),
    "Binomial": lambda a: D.Binomial(9, a / 3),
    "Geometric": lambda a: D.Geometric(a / 3),
    "Poisson": lambda a: D.Poisson(3 * a),
    "Categorical": D.Categorical,
}
WITHOUT_MOMENTS = {
    "Cauchy": lambda a: D.Cauchy(a, a / 1000),
    "RelaxedBernoulli": lambda a: D.RelaxedBernoulli(2.0, logits=a / 2),
    "squashed": lambda a: D.TransformedDistribution(
        D.Normal(0, a / 4), [D.TanhTransform(cache_size=1), D.AffineTransform(1, -3)]
    ),
}
OTHERS = {
    "Dirichlet": D.Dirichlet,
    "OneHotCategorical": lambda a: D.OneHotCategorical(logits=a),
    "Multinomial": lambda a: D.Multinomial(6, a),
    "MultivariateNormal": lambda a: D.MultivariateNormal(a, covariance(a)),
    "Independent": lambda a: D.Independent(D.Normal(a, a), 1),
    "Mixture": lambda a: D.MixtureSameFamily(D.Categorical(a), D.Normal(3 * a, a)),
    "RelaxedOneHotCategorical": lambda a: D.RelaxedOneHotCategorical(2.0, a),
}
ALL = SCALARS | COUNTS | WITHOUT_MOMENTS | OTHERS
FIRST, SECOND = (0.7, 1.6), (0.9, 1.8)


def each_of(table, without=""):
    chosen = {name: make for name, make in table.items() if name not in without.split()}
    return pytest.mark.parametrize("make", chosen.values(), ids=chosen)


def assert_mean(samples, expected):
    values = samples.numpy().astype(float)
    assert values.shape[1:] == expected.shape
    assert np.all(abs(values.mean(0) - expected.numpy()) <= 5 * values.std(0) / COUNT**0.5 + 1e-9)


@each_of(SCALARS | COUNTS | OTHERS, without="Categorical RelaxedOneHotCategorical")
def test_mean_and_variance(make):
    p = make(wide(*FIRST))
    samples = p.sample((COUNT,))
    assert_mean(samples, p.mean)
    assert_mean((samples - p.mean) ** 2, p.stddev**2)


@each_of(
    ALL, "Binomial Poisson Multinomial Mixture RelaxedBernoulli RelaxedOneHotCategorical squashed"
)
def test_entropy(make):
    p = make(wide(*FIRST))
    assert_mean(-p.log_prob(p.sample((COUNT,))), p.entropy())


@each_of(ALL, "StudentT Multinomial Mixture RelaxedBernoulli RelaxedOneHotCategorical")
def test_kl_divergence(make):
    p, q = make(wide(*FIRST)), make(wide(*SECOND))
    samples = p.sample((COUNT,))
    assert_mean(p.log_prob(samples) - q.log_prob(samples), D.kl_divergence(p, q))


@each_of(SCALARS | COUNTS | WITHOUT_MOMENTS, without="Cauchy")
def test_log_prob_gives_the_share_of_samples_in_a_range(make):
    p = make(wide(*FIRST))
    samples = p.sample((COUNT,))
    low, high = plait.quantile(samples, wide(0.1, 0.7), axis=0, method="lower")
    if p.support.is_discrete:
        points = plait.minimum(low + plait.arange(20)[(..., *[None] * low.ndim)], high)
        share = (plait.exp(p.log_prob(points)) * (points < high)).sum(0)
    else:
        points = plait.lerp(low, high, (plait.arange(500)[:, None] + 0.5) / 500)
        share = plait.exp(p.log_prob(points)).mean(0) * (high - low)
    assert_mean((samples >= low) & (samples < high), share)


@each_of(SCALARS | WITHOUT_MOMENTS, without="StudentT Gamma Chi2 Beta RelaxedBernoulli")
def test_cdf_and_its_inverse(make):
    p, levels = make(wide(*FIRST)), wide(0.2, 0.9)
    points = p.icdf(levels)
    np.testing.assert_allclose(p.cdf(points), levels)
    assert_mean(p.sample((COUNT,)) <= points, levels)


@each_of(SCALARS | {name: OTHERS[name] for name in ("Dirichlet", "MultivariateNormal")})
def test_rsample_has_the_gradient_of_the_moments(make):
    a = wide(*FIRST).requires_grad_()
    p = make(a)
    (exact,) = plait.grad((p.variance + p.mean**2).sum(), a, retain_graph=True)
    (estimate,) = plait.grad((p.rsample((COUNT,)) ** 2).mean(0).sum(), a)
    np.testing.assert_allclose(estimate, exact, rtol=0.08, atol=0.01)
    assert p.has_rsample
    assert not p.sample().requires_grad


@each_of(ALL)
def test_expanding_and_compiling(make):
    def scored(a):
        p = make(a)
        p = p.expand((3, *p.batch_shape))
        samples = p.sample((4,))
        assert samples.shape == (4, *p.batch_shape, *p.event_shape)
        return p.log_prob(samples)

    results = []
    for function in (scored, plait.compile(scored), plait.compile(scored, static=True)):
        plait.manual_seed(1)
        results.append(function(plait.asarray(FIRST)))
        assert results[-1].dtype == plait.float32
        np.testing.assert_allclose(results[-1], results[0], rtol=1e-3, atol=1e-5)


@each_of(SCALARS | COUNTS | WITHOUT_MOMENTS)
def test_a_graph_with_a_free_batch(make):
    def scored(a):
        return make(a).log_prob(make(a).sample())

    a, results = plait.asarray([FIRST, SECOND, FIRST]), []
    for function in (scored, plait.trace(scored, a[:2], free_dims={0: "batch"})):
        plait.manual_seed(1)
        results.append(function(a))
    np.testing.assert_array_equal(*results)


@each_of(ALL, without="MultivariateNormal")
def test_on_the_accelerator(make):
    p = make(plait.asarray(FIRST, device=ACCELERATOR))
    scores = p.log_prob(p.sample((3,)))
    assert scores.device == ACCELERATOR
    assert plait.isfinite(scores).all()


def test_masked_classes_are_never_drawn_and_leave_gradients_finite():
    logits = plait.asarray([0.0, 1.0, 2.0], requires_grad=True)
    p = D.Categorical(logits=logits + plait.asarray([0, -math.inf, 0]))
    q = D.Categorical(logits=2 * logits + plait.asarray([0, -math.inf, 0]))
    assert 1 not in p.sample((500,)).tolist()
    (p.entropy() + D.kl_divergence(p, q)).backward()
    assert plait.isfinite(logits.grad).all()
    assert D.kl_divergence(D.Categorical(logits=logits), p).item() == math.inf


def test_an_inverted_affine_transform_gets_a_draw_for_each_element():
    shift = D.AffineTransform(plait.zeros(3), 1)
    p = D.TransformedDistribution(D.Normal(0, 1), shift.inv)
    assert p.batch_shape == (3,)
    assert p.sample((2,)).shape == (2, 3)
    assert len(set(p.sample().tolist())) == 3


def test_a_distribution_follows_changes_to_its_parameters():
    loc = plait.zeros(2, requires_grad=True)
    p = D.Normal(loc, 1)
    for expected in (1, 0.5):
        (slope,) = plait.grad(p.log_prob(plait.ones(2)).sum(), loc)
        assert slope.tolist() == [expected] * 2
        loc.detach()[...] += 0.5


@pytest.mark.parametrize("wrap", [lambda f: f, plait.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: D.Normal(x, -x).mean, "Normal: scale"),
        (lambda x: D.Categorical(logits=x * math.nan).probs, "Categorical: logits"),
        (lambda x: D.Bernoulli(x / 2).log_prob(x / 2), "Bernoulli: the value"),
        (lambda x: D.Dirichlet(x).log_prob(x[:1]), r"must end in \(2,\)"),
        (lambda x: D.Bernoulli(x, x), "exactly one of probs, logits"),
    ],
)
def test_bad_arguments(call, message, wrap):
    with pytest.raises(ValueError, match=message):
        wrap(call)(plait.ones(2)).tolist()
    assert D.Normal(0, -1, validate_args=False).scale.item() == -1


def test_register_kl_with_a_subclass_imported_by_pytorchs_module_path():
    from plait.distributions.normal import Normal

    class Spike(Normal):
        pass

    with pytest.raises(NotImplementedError, match="no formula for Spike and Cauchy"):
        D.kl_divergence(Spike(0, 1), D.Cauchy(0, 1))
    D.register_kl(Spike, D.Cauchy)(lambda p, q: p.loc + q.loc)
    assert D.kl_divergence(Spike(2, 1), D.Cauchy(3, 1)).item() == 5
