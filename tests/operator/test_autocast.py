import threading

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F
from support.devices import DEVICES

HALVES = ["bfloat16", "float16"]
TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3}
attend = F.scaled_dot_product_attention

# Each takes a tensor of shape (2, 8, 8, 8) and a float32 one of the same shape.
LOWERED = {
    "linear": lambda x, w: F.linear(x, w[0, 0], w[1, 0, 0]),
    "matmul": lambda x, w: x @ w,
    "vector": lambda x, w: x @ w[0, 0, 0],
    "tensordot": lambda x, w: plait.tensordot(x, w[0], 2),
    "conv2d": lambda x, w: F.conv2d(x, w[:, :, :3, :3], w[:, 0, 0, 0]),
    "attention": lambda x, w: attend(x, w, w, is_causal=True),
    "attention_with_bias": lambda x, w: attend(x, x, w, w[0, 0]),
}
WIDENED = {
    "softmax": lambda x: F.softmax(x, -1),
    "log_softmax": lambda x: F.log_softmax(x, -1),
    "logsumexp": lambda x: plait.logsumexp(x, axis=-1),
    "sum": lambda x: x.sum(axis=0),
    "prod": lambda x: plait.prod(x, axis=0),
    "exp": plait.exp,
    "log": plait.log,
    "log1p": plait.log1p,
    "rsqrt": plait.rsqrt,
    "softplus": F.softplus,
    **{f"pow_{power}": lambda x, power=power: x**power for power in [2, 3, -1, 0.5, 4.25]},
    "mse_loss": lambda x: F.mse_loss(x, plait.ones_like(x)),
    "cross_entropy": lambda x: F.cross_entropy(x, plait.arange(3, device=x.device)),
}


def tracked(shape, seed, device, dtype="float32"):
    values = np.random.default_rng(seed).standard_normal(shape) / 2
    return plait.asarray(values, dtype, device, requires_grad=True)


def assert_near(actual, expected, tolerance):
    actual, expected = (x.detach().astype("float64").numpy() for x in (actual, expected))
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LOWERED)
def test_products_are_lowered_and_gradients_keep_their_dtypes(name, dtype, device):
    exact = [tracked((2, 8, 8, 8), seed, "cpu", "float64") for seed in (0, 1)]
    expected = LOWERED[name](*exact)
    expected_grads = plait.grad(plait.sin(expected).sum(), exact)
    for input_dtype in ["float32", dtype]:
        inputs = [tracked((2, 8, 8, 8), 0, device, input_dtype), tracked((2, 8, 8, 8), 1, device)]
        with plait.autocast(dtype):
            result = LOWERED[name](*inputs)
        assert result.dtype.name == dtype
        assert_near(result, expected, TOLERANCES[dtype])
        grads = plait.grad(plait.sin(result).sum(), inputs)
        for x, grad, wanted in zip(inputs, grads, expected_grads, strict=True):
            assert grad.dtype == x.dtype
            assert_near(grad, wanted, TOLERANCES[dtype])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", WIDENED)
def test_what_needs_range_is_float32(name, device):
    # Most of the results overflow float16.
    values = np.array([[1, 50, 2], [70, 3, 60], [64, 80, 0.5]]) * (1 if "exp" in name else 512)
    x = plait.asarray(values, "float16", device)
    with plait.autocast("float16"):
        result = WIDENED[name](x)
    assert result.dtype == plait.float32
    assert_near(result, WIDENED[name](plait.asarray(values)), 1e-5)


def test_other_operators_follow_their_inputs():
    x, weight = tracked((4, 8), 0, "cpu", "bfloat16"), tracked(8, 1, "cpu")
    with plait.autocast(plait.bfloat16):
        kept = [F.gelu(x), x * 2, x.mean(), F.layer_norm(x, [8], weight), nn.BatchNorm1d(8)(x)]
        assert {each.dtype for each in kept} == {plait.bfloat16}
        assert (x + weight).dtype == F.gelu(weight).dtype == plait.float32


def test_float64_and_integers_are_left_alone():
    wide, narrow = tracked((1, 4, 4), 0, "cpu", "float64"), tracked((4, 4), 1, "cpu")
    whole = plait.arange(1000, 1004).reshape((2, 2))

    def results():
        return [wide @ narrow, attend(wide, wide, wide, narrow), whole @ whole, whole**2]

    with plait.autocast("bfloat16"):
        inside = results()
    for actual, expected in zip(inside, results(), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dropout_p", [0, 0.1])
def test_attention_scores_may_exceed_float16(dropout_p, device):
    x = plait.full((1, 2, 4, 8), 300.0, device=device)
    with plait.autocast("float16"):
        assert plait.isfinite(attend(x, x, x, dropout_p=dropout_p)).all().item()


def test_backward_gives_the_same_inside_and_outside():
    x, w = tracked((4, 8), 0, "cpu"), tracked((8, 8), 1, "cpu")
    loss = plait.tanh(x @ w).sum()
    with plait.autocast("bfloat16"):
        (inside,) = plait.grad(loss, w, retain_graph=True)
    np.testing.assert_array_equal(inside.numpy(), plait.grad(loss, w)[0].numpy())


def test_a_function_differentiates_in_the_mode_of_its_forward():
    modes = []

    class Project(plait.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return F.linear(x, weight)

        @staticmethod
        def backward(ctx, grad):
            modes.append(plait.amp.autocast_dtype())
            return F.linear(grad, ctx.saved_tensors[0].T), None

    x, weight = tracked((4, 8), 0, "cpu"), plait.ones((2, 8))
    plain = Project.apply(x, weight)
    with plait.autocast("float16"):
        lowered = Project.apply(x, weight)
        plain.sum().backward()
    lowered.sum().backward()
    assert modes == [None, plait.float16]
    assert x.grad.tolist() == [[4] * 8] * 4


def test_the_mode_nests_repeats_and_belongs_to_its_thread():
    x = plait.ones((2, 2))
    seen = []

    def note():
        seen.append((x @ x).dtype.name)

    mode = plait.autocast(plait.float16)
    with mode:
        with mode, plait.autocast(plait.float32, enabled=False):
            note()
        plait.autocast(plait.bfloat16)(note)()
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
        note()
    with pytest.raises(KeyError), mode:
        raise KeyError
    note()
    assert seen == ["float32", "bfloat16", "float32", "float16", "float32"]


def test_only_16_bit_floats_are_accepted():
    with pytest.raises(ValueError, match="float16 or bfloat16, not int8"), plait.autocast("int8"):
        pass
    assert plait.amp.autocast_dtype() is None
