"""Random values against a NumPy model of their documented mapping, and against their laws."""

import math

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support import philox
from support.devices import ACCELERATOR, DEVICES
from support.philox import DRAW, SEED, rewind

FLOATS = [plait.float16, plait.bfloat16, plait.float32, plait.float64]


def channels_last(shape, **options):
    n, c, h, w = shape
    return plait.permute_dims(plait.ones((n, h, w, c), **options), (0, 3, 1, 2))


def test_the_model_gives_a_published_answer():
    words = philox.words(4, first_block=0x85A308D3243F6A88)
    assert words.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("count", [1, 7, 1025, 100_003])
@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_bits(dtype, count):
    expected = philox.uniforms(count, dtype.name)
    rewind()
    values = plait.rand(count, dtype=dtype)
    assert values.dtype == dtype
    np.testing.assert_array_equal(values.numpy(), expected)
    assert values.max().item() < 1


@pytest.mark.parametrize("count", [1, 1025, 100_003])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normals_follow_box_muller(dtype, count):
    expected = philox.normals(count, dtype)
    rewind()
    values = plait.randn(count, dtype=dtype).numpy()
    np.testing.assert_allclose(values, expected, rtol=5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [plait.float16, plait.bfloat16])
def test_half_normals_are_the_rounded_float32_ones(dtype):
    rewind()
    expected = plait.randn(1001).astype(dtype)
    rewind()
    np.testing.assert_array_equal(plait.randn(1001, dtype=dtype).numpy(), expected.numpy())


@pytest.mark.parametrize("dtype", [plait.float32, plait.float64])
def test_normals_are_normal_and_independent(dtype):
    count = 200_000
    plait.manual_seed(0)
    values = plait.randn(count, dtype=dtype).numpy().astype(np.float64)
    quantiles = (1 + np.vectorize(math.erf)(np.sort(values) / math.sqrt(2))) / 2
    # Kolmogorov's bound at a significance of 0.1%.
    assert np.abs(quantiles - np.arange(count) / count).max() < 1.95 / math.sqrt(count)
    for power in (1, 2):
        first, second = (values**power).reshape(-1, 2).T
        assert abs(np.corrcoef(first, second)[0, 1]) < 4 / math.sqrt(count / 2)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 10), (-5, -4), (0, 3 * 2**61), (-(2**63), 2**63 - 1)]
)
@pytest.mark.parametrize("device", DEVICES)
def test_randint_bits(low, high, device):
    rewind()
    assert plait.randint(low, high, 999, device=device).tolist() == philox.integers(low, high, 999)


def test_randint_has_no_modulo_bias():
    # A 64-bit word modulo this span would fall in its first third half of the time.
    plait.manual_seed(0)
    values = plait.randint(-(2**63), 2**62, 90_000).numpy()
    assert (values < -(2**62)).mean() == pytest.approx(1 / 3, abs=0.006)


def test_randint_fills_a_narrow_dtype():
    plait.manual_seed(0)
    values = plait.randint(-128, 128, 10_000, dtype=plait.int8)
    assert values.dtype == plait.int8
    assert set(values.tolist()) == set(range(-128, 128))


DRAWS = {
    "rand": plait.rand_like,
    "randn": plait.randn_like,
    "dropout": F.dropout,
    "randint": lambda x: plait.randint(0, 1000, x.shape, device=x.device),
    "randperm": lambda x: plait.randperm(1000, device=x.device),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_values_ignore_layout_device_and_threads(draw):
    shape = (3, 17, 33, 31)
    rewind()
    expected = draw(plait.ones(shape)).numpy()
    assert plait.get_random_state() == (SEED, DRAW + 1)
    assert not np.array_equal(draw(plait.ones(shape)).numpy(), expected)

    def check(x):
        rewind()
        values = draw(x)
        assert values.device == x.device
        np.testing.assert_array_equal(values.numpy(), expected)

    check(channels_last(shape))
    check(plait.ones(shape, device=ACCELERATOR))
    plait.set_num_threads(1)
    check(plait.ones(shape))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("draw", [plait.rand_like, plait.randn_like, F.dropout])
def test_the_accelerator_draws_the_bits_of_the_cpu(draw, dtype):
    results = []
    for device in DEVICES:
        rewind()
        results.append(draw(channels_last((3, 7, 33, 31), dtype=dtype, device=device)).numpy())
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("draw", [plait.rand_like, plait.randn_like, F.dropout])
def test_the_layout_is_the_inputs(draw):
    x = channels_last((2, 3, 4, 5))
    assert draw(x).strides == x.strides


@pytest.mark.parametrize("p", [1e-3, 0.25, 0.9])
def test_dropout_and_its_gradient_share_one_mask(p):
    x = plait.full(50_001, 3.0, dtype=plait.float64, requires_grad=True)
    rewind()
    y = F.dropout(x, p)
    F.dropout(x, p)
    y.sum().backward()
    factors = philox.dropout_factors(x.shape, p)
    np.testing.assert_allclose(y.numpy(), 3 * factors, rtol=1e-15)
    np.testing.assert_allclose(x.grad.numpy(), factors, rtol=1e-15)
    assert (factors == 0).mean() == pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / 50_001))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("device", DEVICES)
def test_dropout_at_the_extremes(dtype, device):
    x = plait.ones(1000, dtype=dtype, device=device, requires_grad=True)
    rewind()
    assert F.dropout(x, 0) is x
    assert F.dropout(x, 0.5, training=False) is x
    assert plait.get_random_state() == (SEED, DRAW)
    y = F.dropout(x, 1)
    y.sum().backward()
    assert y.dtype == dtype
    assert not y.numpy().any()
    assert not x.grad.numpy().any()


def test_dropout_hides_no_nan():
    assert np.isnan(F.dropout(plait.full(100, math.nan)).numpy()).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plait.rand(3, dtype=plait.int32), TypeError, "rand: .*int32"),
        (lambda: plait.randn_like(plait.arange(3)), TypeError, "randn: .*int64"),
        (lambda: plait.rand((2, -1)), ValueError, "rand: .*negative"),
        (lambda: plait.randn((2**40, 2**40)), ValueError, "randn: .*too large"),
        (lambda: plait.randint(3, 3, 1), ValueError, "randint: low, 3, .* high, 3"),
        (lambda: plait.randint(0, 257, 1, dtype=plait.uint8), ValueError, "randint: .*256"),
        (lambda: plait.randint(0, 2, 1, dtype=plait.float32), TypeError, "randint: .*float32"),
        (lambda: plait.randperm(-1), ValueError, "randperm: .*negative"),
        (lambda: plait.randperm(129, dtype=plait.int8), ValueError, "randperm: .*128"),
        (lambda: F.dropout(plait.ones(1), 1.5), ValueError, "dropout: .*1.5"),
        (lambda: F.dropout(plait.ones(1), math.nan, False), ValueError, "dropout: .*nan"),
        (lambda: F.dropout(plait.arange(3)), TypeError, "dropout: .*int64"),
    ],
)
def test_bad_arguments_raise_and_draw_nothing(call, error, message):
    rewind()
    with pytest.raises(error, match=message):
        call()
    assert plait.get_random_state() == (SEED, DRAW)
