"""Running statistics survive an overflow, and keep moving in 16 bits."""

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F
from support.devices import DEVICES
from support.optimizers import failed_like, wide

pytestmark = pytest.mark.parametrize("device", DEVICES)

NORMS = {
    "batch": lambda channels: nn.BatchNorm1d(channels, momentum=0.01),
    "cumulative": lambda channels: nn.BatchNorm1d(channels, momentum=None),
    "instance": lambda channels: nn.InstanceNorm1d(
        channels, momentum=0.01, track_running_stats=True
    ),
}


def state(norm):
    return {name: x.tolist() for name, x in norm.state_dict().items()}


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("wrap", [lambda f: f, plait.compile], ids=["eager", "compiled"])
def test_a_batch_that_overflows_changes_nothing(kind, wrap, device):
    norm = NORMS[kind](600).to(device)
    forward = wrap(lambda x: norm(x))
    x = plait.randn((2, 600, 3), device=device)
    forward(x)
    before = state(norm)
    for bad in (np.inf, np.nan, 1e30):
        spoiled = x.copy()
        spoiled[1, 555, 2] = bad
        forward(spoiled)
        assert state(norm) == before
    forward(x + 1)
    assert state(norm) != before


@pytest.mark.parametrize("kind", NORMS)
def test_a_failed_batch_changes_nothing(kind, device):
    norm = NORMS[kind](2).to(device)
    before = state(norm)
    result = norm(failed_like(plait.ones((2, 2, 3), device=device)))
    with pytest.raises((IndexError, ZeroDivisionError, ValueError)):
        result.tolist()
    assert state(norm) == before


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize(("dtype", "gap"), [("bfloat16", 1), ("float16", 1 / 8)])
def test_16_bit_statistics_follow_those_in_float64(kind, dtype, gap, device):
    def moved(dtype_of_norm):
        norm = NORMS[kind](1024).to(device, dtype_of_norm)
        norm.running_mean[...] = 10
        norm.num_batches_tracked[...] = 100
        rng = np.random.default_rng(0)
        for _ in range(30):
            x = plait.asarray(10 + gap + rng.normal(size=(2, 1024, 4)) * gap / 4, dtype)
            norm(x.to(device).astype(dtype_of_norm))
        return wide(norm.running_mean).mean() - 10

    assert moved(dtype) == pytest.approx(moved("float64"), rel=0.06)


def test_a_variance_beyond_float16_saturates_and_decays(device):
    mean, variance = (plait.ones(1, dtype="float16", device=device) for _ in range(2))
    x = plait.asarray([[-3e4], [3e4]], "float16", device)
    F.batch_norm(x, mean, variance, training=True, momentum=0.5)
    assert variance.item() == 65504
    F.batch_norm(x * 0, mean, variance, training=True, momentum=0.5)
    assert variance.item() == 65504 / 2
