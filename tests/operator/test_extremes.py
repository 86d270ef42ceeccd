"""Activations, norms and distances at their kinks, at zero and far out."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES

INF, NAN = float("inf"), float("nan")
ROW = plait.ones((2, 3))


def value_and_gradient(function, device, values, *others):
    x = plait.asarray(np.float32(values), device=device, requires_grad=True)
    result = function(x, *(plait.asarray(np.float32(each), device=device) for each in others))
    result.sum().backward()
    return result.detach().numpy(), x.grad.numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "inputs", "values", "slopes"),
    [
        (F.relu6, [0, 6, INF], [0, 6, 6], [0, 0, 0]),
        (F.hardsigmoid, [-INF, -3, 3], [0, 0, 1], [0, 0, 0]),
        (F.hardswish, [-INF, -3, 3, 1e30], [0, 0, 3, 1e30], [0, 0, 1, 1]),
        (F.elu, [-INF, -1e-10, 0, 1e30], [-1, -1e-10, 0, 1e30], [0, 1, 1, 1]),
        (F.mish, [-1e30, 0, 19, 1e30], [0, 0, 19, 1e30], [0, 0.6, 1, 1]),
        *(
            (
                function,
                [-3e38, -1e20, 1e-30, 1e20, 3e38],
                [0, 0, 5e-31, 1e20, 3e38],
                [0, 0, 0.5, 1, 1],
            )
            for function in (F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.silu)
        ),
        (F.logsigmoid, [-1e30, 0, INF], [-1e30, -np.log(2), 0], [1, 0.5, 0]),
        (F.softsign, [-1e30, 0, 1e6], [-1, 0, 1 - 1e-6], [0, 1, 1e-12]),
    ],
)
def test_activations(device, function, inputs, values, slopes):
    result, grad = value_and_gradient(function, device, [*inputs, NAN])
    np.testing.assert_allclose(result, [*values, NAN], rtol=1e-5)
    np.testing.assert_allclose(grad[:-1], slopes, rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "inputs", "targets", "values", "slopes"),
    [
        (F.huber_loss, [0, 1, 1e30, -INF], [0] * 4, [0, 0.5, 1e30, INF], [0, 1, 1, -1]),
        (F.binary_cross_entropy, [0, 1, 0, 1], [0, 1, 1, 0], [0, 0, 100, 100], [0, 0, -1e12, 1e12]),
        (F.kl_div, [-INF, -1], [0, 1], [0, 1], [0, -1]),
    ],
)
def test_losses(device, function, inputs, targets, values, slopes):
    result, grad = value_and_gradient(
        lambda *pair: function(*pair, reduction="none"), device, inputs, targets
    )
    np.testing.assert_allclose(result, values, rtol=1e-6)
    np.testing.assert_allclose(grad, slopes, rtol=1e-6)


@pytest.mark.parametrize("outside", [-0.1, 1.1])
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_a_probability_out_of_range_gives_nan(outside, target):
    assert np.isnan(F.binary_cross_entropy(plait.full(1, outside), plait.full(1, target)).item())


@pytest.mark.parametrize(
    "function",
    [
        F.normalize,
        lambda x: F.normalize(x, 0.5),
        lambda x: F.rms_norm(x, 3),
        lambda x: F.cosine_similarity(x, ROW),
        lambda x: F.pairwise_distance(x, x, eps=0),
    ],
)
def test_a_zero_vector_gives_zeros_and_a_finite_gradient(function):
    result, grad = value_and_gradient(function, "cpu", np.zeros((2, 3)))
    assert not result.any()
    assert np.isfinite(grad).all()


def test_squares_of_float16_do_not_overflow():
    x = plait.full((1, 4), 60000.0, dtype="float16")
    results = [F.normalize(x), F.rms_norm(x, 4), F.cosine_similarity(x, x)]
    assert [each.max().item() for each in results] == [0.5, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.hardtanh(ROW, 1, 0), "hardtanh: min_val, 1"),
        (lambda: F.celu(ROW, 0), "celu: alpha"),
        (lambda: F.prelu(ROW, plait.ones(2)), r"prelu: .*\(2, 3\).*\(2,\)"),
        (lambda: F.glu(ROW), r"glu: .*\(2, 3\)"),
        (lambda: F.huber_loss(ROW, ROW[0]), r"huber_loss: .*\(2, 3\).*\(3,\)"),
        (lambda: F.huber_loss(ROW, ROW, delta=0), "delta must be positive"),
        (lambda: F.smooth_l1_loss(ROW, ROW, beta=-1), "beta must not be negative"),
        (lambda: F.binary_cross_entropy(ROW[0], ROW[0], ROW), "binary_cross_entropy: weight"),
        (lambda: F.kl_div(ROW, ROW, "batch"), "kl_div: .*'batch'"),
        (lambda: F.cosine_embedding_loss(ROW, ROW, ROW), "cosine_embedding_loss: .*target"),
        (lambda: F.margin_ranking_loss(ROW, ROW, ROW[0]), "same number of axes"),
        (lambda: F.triplet_margin_loss(ROW, ROW, ROW, margin=0), "margin must be positive"),
    ],
)
def test_errors_name_the_function_and_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
