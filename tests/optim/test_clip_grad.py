import numpy as np
import pytest

import plait
from plait.nn.utils import clip_grad_norm_, clip_grad_value_
from support.devices import ACCELERATOR, DEVICES
from support.optimizers import parameter, wide


def with_gradient(gradient, **options):
    return parameter(np.zeros_like(gradient), gradient, **options)


@pytest.mark.parametrize("max_norm", [0, 0.5, 1e12, np.inf])
@pytest.mark.parametrize("order", [2, 1, np.inf, 0.5, 3.5])
def test_the_norm_covers_every_device_dtype_and_layout(order, max_norm):
    rng = np.random.default_rng(0)
    params = [
        with_gradient(rng.normal(size=shape), dtype=dtype, device=device)
        for shape, dtype, device in [
            ((70_001,), "float32", "cpu"),
            ((0,), "float32", "cpu"),
            ((), "float64", ACCELERATOR),
            ((5, 7), "float32", ACCELERATOR),
            ((4, 3), "float64", "cpu"),
        ]
    ]
    params[-1].grad = plait.asarray(rng.normal(size=(3, 8))).T[::2]
    before = [wide(p.grad) for p in params]
    expected = np.linalg.norm(np.concatenate([g.ravel() for g in before]), order)
    norm = clip_grad_norm_([*params, parameter(1.0), params[0]], max_norm, order)
    assert (norm.shape, norm.dtype) == ((), plait.float64)
    assert norm.item() == pytest.approx(expected, rel=1e-12)
    for p, gradient in zip(params, before, strict=True):
        np.testing.assert_allclose(wide(p.grad), gradient * min(1, max_norm / expected), rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("max_norm", [1, 1e6])
def test_many_gradients_at_any_alignment(max_norm, device):
    rng = np.random.default_rng(0)
    lengths = rng.choice([1, 6, 8192, 8195], 150).tolist()
    values = rng.normal(size=sum(lengths)).astype(np.float32)
    whole = plait.asarray(values, device=device)
    params = [parameter(np.zeros(length), device=device) for length in lengths]
    for p, length, end in zip(params, lengths, np.cumsum(lengths).tolist(), strict=True):
        p.grad = whole[end - length : end]
    norm = np.linalg.norm(values.astype(np.float64))
    assert clip_grad_norm_(params, max_norm).item() == pytest.approx(norm, rel=1e-7)
    clipped = np.concatenate([wide(p.grad) for p in params])
    np.testing.assert_allclose(clipped, values * min(1, max_norm / norm), rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("order", [2, 1, "inf", 50])
@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 3e38), ("bfloat16", 2.0**127), ("float16", 6e4)]
)
def test_large_gradients_do_not_overflow(dtype, value, order, device):
    p = with_gradient(np.full(100, value), dtype=dtype, device=device)
    assert clip_grad_norm_(p, 1, order).dtype == plait.float32
    tolerance = 1e-6 if dtype == "float32" else 5e-3
    np.testing.assert_allclose(wide(p.grad), 100 ** (-1 / float(order)), rtol=tolerance)


@pytest.mark.parametrize("order", [2, 1, np.inf, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_norm_that_is_not_finite(value, order):
    p = with_gradient([1.0, value])
    with pytest.raises(RuntimeError, match="clip_grad_norm_"):
        clip_grad_norm_(p, 1, order, error_if_nonfinite=True)
    assert wide(p.grad)[0] == 1
    np.testing.assert_equal(clip_grad_norm_(p, 1, order).item(), value)


@pytest.mark.parametrize("order", [2, 3])
def test_no_gradients_and_zero_gradients_have_norm_zero(order):
    p = with_gradient([0.0])
    assert [clip_grad_norm_(ps, 1, order).item() for ps in ([], [parameter(1.0)], [p])] == [0] * 3
    assert p.grad.item() == 0


def test_clipping_values():
    p = with_gradient([-3, 0.25, np.inf, np.nan])
    clip_grad_value_(iter([p, parameter(1.0)]), 0.5)
    np.testing.assert_array_equal(wide(p.grad), [-0.5, 0.25, 0.5, np.nan])


@pytest.mark.parametrize(
    ("clip", "arguments"),
    [
        (clip_grad_norm_, (-1,)),
        (clip_grad_norm_, (np.nan,)),
        (clip_grad_norm_, (1, 0)),
        (clip_grad_value_, (-1,)),
    ],
)
def test_bad_limits_raise(clip, arguments):
    with pytest.raises(ValueError, match=clip.__name__):
        clip(with_gradient([1.0]), *arguments)


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_an_iterator_that_is_used_up_is_refused(clip):
    layer = plait.nn.Linear(1, 1, bias=False)
    (5 * layer.weight).sum().backward()
    clip((p for p in layer.parameters() if p.grad is None), 1.0)
    assert layer.weight.grad.item() == 5
    for parameters in layer.parameters(), filter(lambda p: p.requires_grad, layer.parameters()):
        clip(parameters, 1.0)
        assert layer.weight.grad.item() == pytest.approx(1, abs=1e-5)
        with pytest.raises(ValueError, match=f"{clip.__name__}: .* is empty.*in a list"):
            clip(parameters, 1.0)
