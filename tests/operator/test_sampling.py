"""Draws follow their distributions, repeat with the seed, and refuse bad parameters."""

import math

import numpy as np
import pytest

import plait
import plait.onnx
from plait.nn import functional as F
from support.devices import DEVICES
from support.onnx_runtime import open_session, run_session

COUNT = 40_000


@pytest.fixture(autouse=True)
def seed():
    plait.manual_seed(0)


def assert_frequencies(samples, probabilities):
    counts = np.bincount(samples.numpy().astype(int).ravel(), minlength=len(probabilities))
    expected = samples.size * np.asarray(probabilities)
    assert np.all(
        abs(counts[: len(expected)] - expected) <= 5 * np.sqrt(expected) + 2 * (expected > 0)
    )


@pytest.mark.parametrize("device", DEVICES)
def test_multinomial_with_replacement(device):
    weights = np.array([[0, 1, 0, 3, 0], [5, 0, 2, 1, 2], [0, 0, 0, 0, 1e-30]], "float32")
    samples = plait.multinomial(plait.asarray(weights, device=device), COUNT, replacement=True)
    assert (samples.dtype, samples.shape, samples.device) == (plait.int64, (3, COUNT), device)
    for row, drawn in zip(weights, samples, strict=True):
        assert_frequencies(drawn, row / row.sum())


def test_multinomial_takes_weights_whose_sum_overflows():
    weights = plait.asarray(np.array([1.5e308, 0, 0.5e308]))
    assert_frequencies(plait.multinomial(weights, COUNT, replacement=True), [0.75, 0, 0.25])


def test_multinomial_without_replacement_draws_one_after_another():
    p = np.array([0.5, 0, 0.3, 0.2])
    samples = plait.multinomial(plait.broadcast_to(plait.asarray(p), (COUNT, 4)), 2)
    pairs = p[:, None] * p / (1 - p[:, None]) * (1 - np.eye(4))
    assert_frequencies(samples[:, 0] * 4 + samples[:, 1], pairs.ravel())


@pytest.mark.parametrize("rate", [0.3, 7.0, 60.0])
def test_poisson(rate):
    pmf = [math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in range(120)]
    assert_frequencies(plait.poisson(plait.full(COUNT, rate)), pmf)


@pytest.mark.parametrize(("n", "p"), [(5, 0.3), (90, 0.8)])
def test_binomial(n, p):
    pmf = [math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)]
    assert_frequencies(plait.binomial(plait.full(COUNT, float(n)), plait.asarray(p)), pmf)


def gamma_cdf(a, x):
    logs = [(a + n) * np.log(x) - x - math.lgamma(a + n + 1) for n in range(400)]
    return np.exp(logs).sum(0)


@pytest.mark.parametrize("a", [0.05, 0.6, 1.0, 3.5, 80.0])
def test_gamma_and_its_gradient_at_a_fixed_quantile(a):
    concentration = plait.full(2000, a, dtype="float64", requires_grad=True)
    samples = plait.standard_gamma(concentration)
    samples.sum().backward()
    x = samples.numpy()
    assert_frequencies(plait.asarray(gamma_cdf(a, x) * 10), [0.1] * 10)
    density = np.exp((a - 1) * np.log(x) - x - math.lgamma(a))
    slopes = (gamma_cdf(a - 1e-6, x) - gamma_cdf(a + 1e-6, x)) / 2e-6 / density
    np.testing.assert_allclose(concentration.grad.numpy(), slopes, rtol=2e-4)


def test_hard_gumbel_softmax_is_one_hot_with_the_soft_gradient():
    logits = plait.log(plait.asarray([[0.2, 0.7, 0.1]] * COUNT)).requires_grad_()
    gradients = []
    for hard in (False, True):
        plait.manual_seed(1)
        sample = F.gumbel_softmax(logits, 0.5, hard)
        gradients.append(plait.grad(sample[:, 0].sum(), logits)[0].tolist())
    assert gradients[0] == gradients[1]
    assert plait.sort(sample)[:9].tolist() == [[0, 0, 1]] * 9
    assert_frequencies(sample.argmax(axis=1), [0.2, 0.7, 0.1])


@pytest.mark.parametrize(
    "draw",
    [
        plait.bernoulli,
        plait.poisson,
        plait.standard_gamma,
        F.gumbel_softmax,
        lambda p: plait.binomial(20 + 0 * p, p),
        lambda p: plait.multinomial(p, 3),
        lambda p: plait.multinomial(p, 9, replacement=True),
    ],
)
def test_compiled_functions_and_graphs_draw_the_same(draw):
    p = plait.rand((6, 8))
    graph = plait.trace(lambda p: draw(p), p[:2], free_dims={0: "batch"})
    results = []
    for function in (draw, plait.compile(draw), plait.compile(draw, static=True), graph):
        plait.manual_seed(3)
        results.append([function(p).numpy(), function(p).numpy()])
        np.testing.assert_allclose(results[-1], results[0], rtol=1e-5)
    assert not np.array_equal(*results[0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("draw", "values", "message"),
    [
        (plait.bernoulli, [0.5, 1.5], "bernoulli: a probability is not in"),
        (plait.bernoulli, [math.nan], "bernoulli: a probability is not in"),
        (plait.poisson, [-1.0], "poisson: the rate must lie in"),
        (plait.standard_gamma, [0.0], "standard_gamma: the concentration must lie in"),
        (lambda p: plait.binomial(p, p), [2.0], "binomial: the probability must lie in"),
        (lambda p: plait.multinomial(p, 1), [1.0, -0.5], "not negative"),
        (lambda p: plait.multinomial(p, 1), [[1.0, 1.0], [0.0, 0.0]], "not all 0"),
        (lambda p: plait.multinomial(p, 1), [1.0, math.nan], "must be finite"),
        (lambda p: plait.multinomial(p, 2), [1.0, 0.0, 0.0], "needs a weight above 0"),
        (lambda p: plait.multinomial(p, 3), [1.0, 1.0], "cannot draw 3 of 2"),
    ],
)
def test_bad_parameters(draw, values, message, device):
    with pytest.raises(ValueError, match=message):
        draw(plait.asarray(values, device=device)).tolist()


@pytest.mark.parametrize(
    "draw",
    [
        lambda p: plait.bernoulli(p[:, 1]),
        lambda p: plait.multinomial(p, 1),
        lambda p: plait.multinomial(p, 2)[:, 0],
        lambda p: F.gumbel_softmax(plait.log(p), hard=True)[:, 1],
    ],
)
def test_exported_draws_have_the_same_distribution(draw, tmp_path):
    p = plait.asarray([[0.3, 0.7]] * 2000)
    plait.onnx.export(draw, p[:3], tmp_path / "draw.onnx", free_dims={0: "batch"})
    (samples,) = run_session(open_session(tmp_path / "draw.onnx"), p)
    assert_frequencies(plait.asarray(samples), [0.3, 0.7])
