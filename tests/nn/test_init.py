import math

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import init
from support.devices import ACCELERATOR

SHAPE = (40, 50, 3, 3)
FAN_IN, FAN_OUT = 450, 360


def uniform(a, b):
    return lambda x: (x - a) / (b - a)


def centred(bound):
    return uniform(-bound, bound)


def normal(mean, std, a=-math.inf, b=math.inf):
    above = np.vectorize(lambda x: math.erfc((x - mean) / std / math.sqrt(2)))
    return lambda x: (above(a) - above(x)) / (above(a) - above(b))


@pytest.mark.parametrize(
    ("initialiser", "options", "distribution"),
    [
        (init.uniform_, {}, uniform(0, 1)),
        (init.uniform_, {"a": -3, "b": 5}, uniform(-3, 5)),
        (init.normal_, {"mean": 2, "std": 3}, normal(2, 3)),
        (init.trunc_normal_, {}, normal(0, 1, -2, 2)),
        (init.trunc_normal_, {"std": 0.02}, normal(0, 0.02)),
        (init.trunc_normal_, {"mean": 1, "std": 2, "a": 0, "b": math.inf}, normal(1, 2, 0)),
        (init.trunc_normal_, {"a": 5.5, "b": 7}, normal(0, 1, 5.5, 7)),
        (init.xavier_uniform_, {"gain": 2}, centred(2 * math.sqrt(6 / (FAN_IN + FAN_OUT)))),
        (init.xavier_normal_, {}, normal(0, math.sqrt(2 / (FAN_IN + FAN_OUT)))),
        (init.kaiming_uniform_, {"a": math.sqrt(5)}, centred(1 / math.sqrt(FAN_IN))),
        (init.kaiming_normal_, {"mode": "fan_out"}, normal(0, math.sqrt(2 / FAN_OUT))),
        (init.kaiming_normal_, {"nonlinearity": "linear"}, normal(0, math.sqrt(1 / FAN_IN))),
    ],
)
def test_draws_follow_their_distribution(initialiser, options, distribution):
    plait.manual_seed(0)
    weight = nn.Parameter(plait.zeros(SHAPE))
    assert initialiser(weight, **options) is weight and weight.is_leaf
    levels = distribution(np.sort(weight.detach().numpy().astype(np.float64), axis=None))
    assert levels[0] >= -1e-6 and levels[-1] <= 1 + 1e-6
    # Kolmogorov's statistic, which is this large by chance once in 1,500 draws.
    assert np.abs(levels - np.linspace(0, 1, levels.size)).max() < 2 / math.sqrt(levels.size)


def test_truncated_normal_inverts_its_distribution_function():
    plait.manual_seed(0)
    levels = plait.rand((1000,), dtype=plait.float64).numpy()
    plait.manual_seed(0)
    drawn = init.trunc_normal_(plait.zeros((1000,), dtype=plait.float64), a=-1, b=4).numpy()
    np.testing.assert_allclose(normal(0, 1, -1, 4)(drawn), levels, atol=1e-7)


@pytest.mark.parametrize("initialiser", [init.uniform_, init.normal_, init.trunc_normal_])
def test_values_do_not_depend_on_layout_device_or_half_precision(initialiser):
    def draw(tensor):
        plait.manual_seed(1)
        return initialiser(tensor).numpy()

    expected = draw(plait.zeros((3, 4)))
    np.testing.assert_array_equal(draw(plait.zeros((4, 3), device=ACCELERATOR).T), expected)
    half = draw(plait.zeros((3, 4), dtype=plait.float16))
    np.testing.assert_array_equal(half, expected.astype(np.float16))


def test_constants_fill_views_of_parameters():
    weight = nn.Parameter(plait.zeros((3,)))
    init.ones_(weight)
    init.constant_(weight[1:], 7)
    init.zeros_(weight[2])
    assert weight.detach().numpy().tolist() == [1, 7, 0]


@pytest.mark.parametrize("shape", [(6, 3), (3, 2, 2, 2)])
def test_orthogonal_weights(shape):
    weight = nn.init.orthogonal_(plait.zeros(shape), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(weight)[1], 2, 1e-5)
    signs = {nn.init.orthogonal_(plait.zeros(shape)).flatten()[0].item() > 0 for _ in range(20)}
    assert signs == {True, False}


def test_identity_and_sparse_weights():
    layer, x = nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), plait.randn((1, 4, 3, 3))
    nn.init.dirac_(layer.weight, groups=2)
    assert plait.allclose(layer(x), x)
    assert nn.init.eye_(plait.ones((2, 3))).tolist() == np.eye(2, 3).tolist()
    assert (nn.init.sparse_(plait.ones((10, 4)), 0.25) == 0).sum(0).tolist() == [3] * 4


def test_empty_weights_are_left_as_they_are():
    assert init.kaiming_normal_(plait.zeros((3, 0))).shape == (3, 0)
    assert init.xavier_uniform_(plait.zeros((0, 0))).shape == (0, 0)


def test_gains():
    gains = [init.calculate_gain(name) for name in ("conv2d", "tanh", "relu", "leaky_relu", "selu")]
    assert gains == pytest.approx([1, 5 / 3, 2**0.5, (2 / 1.0001) ** 0.5, 0.75])
    assert init.calculate_gain("leaky_relu", 1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: init.uniform_(w, 1, 0), ValueError, "uniform_: .*a=1 and b=0"),
        (lambda w: init.uniform_(w, -3e38, 3e38), ValueError, "finite float32"),
        (lambda w: init.normal_(w, std=-1), ValueError, "normal_: .*-1"),
        (lambda w: init.trunc_normal_(w, std=0), ValueError, "std=0"),
        (lambda w: init.trunc_normal_(w, mean=20), ValueError, "mean=20"),
        (lambda w: init.xavier_normal_(w[0]), ValueError, "xavier_normal_: .*2 axes"),
        (lambda w: init.kaiming_uniform_(w, mode="in"), ValueError, "not 'in'"),
        (lambda w: init.kaiming_normal_(w, nonlinearity="swish"), ValueError, "'swish'"),
        (lambda w: init.normal_(w.astype(plait.int32)), TypeError, "int32"),
        (lambda w: init.zeros_(w.numpy()), TypeError, "zeros_"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(plait.zeros((2, 2)))
