import numpy as np
import pytest

import plait
from plait.nn.functional import scaled_dot_product_attention as attend
from support.attention import attention
from support.devices import DEVICES

# Too small to drop anything, but it selects the composed form.
FORMS = pytest.mark.parametrize("dropout_p", [0, 1e-12], ids=["fused", "composed"])


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def operands(*shape, **options):
    return [plait.asarray(random(*shape, seed=i), requires_grad=True, **options) for i in range(3)]


@FORMS
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_bool", [True, False])
def test_a_fully_masked_sample_gives_zeros_and_adds_no_gradient(dropout_p, is_bool, device):
    x = plait.asarray(random(2, 1, 5, 4), device=device, requires_grad=True)
    weight = plait.asarray(random(4, 4), device=device, requires_grad=True)
    allowed = np.array([True, False]).reshape(2, 1, 1, 1)
    mask = plait.asarray(allowed if is_bool else np.where(allowed, 0, -np.inf), device=device)

    result = attend(x @ weight, x, x @ weight, mask, dropout_p)
    x_grad, weight_grad = plait.grad(result.sum(), [x, weight])
    assert not result[1].numpy().any()
    assert not x_grad[1].numpy().any()
    alone = attend(x[:1] @ weight, x[:1], x[:1] @ weight)
    (expected,) = plait.grad(alone.sum(), [weight])
    np.testing.assert_allclose(weight_grad.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


@FORMS
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("low", [-1e9, float(np.finfo(np.float32).min)])
def test_a_row_masked_by_a_finite_value_has_weights_that_sum_to_one(dropout_p, low, device):
    query, key, value = operands(1, 1, 300, 4, device=device)
    result = attend(query, key, value, plait.full((300, 300), low, device=device), dropout_p)
    result.sum().backward()
    np.testing.assert_allclose(result.numpy()[0, 0, 0], value.numpy()[0, 0].mean(0), atol=1e-6)
    np.testing.assert_allclose(value.grad.numpy(), 1, rtol=1e-5)


@FORMS
def test_large_scores_do_not_overflow(dropout_p):
    query, key, value = operands(1, 2, 300, 4)
    result = attend(query, key, value, dropout_p=dropout_p, scale=1e9)
    result.sum().backward()
    winners = (query @ key.mT).numpy().argmax(-1)
    expected = np.take_along_axis(value.numpy(), winners[..., None], -2)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(value.grad.numpy().sum(-2), 300, rtol=1e-5)


@FORMS
@pytest.mark.parametrize("place", [0, 255, 299])
def test_a_nan_key_reaches_every_query_that_sees_it(dropout_p, place):
    query, key, value = (random(300, 4, seed=seed) for seed in range(3))
    key[place, 1] = np.nan
    result = attend(*map(plait.asarray, (query, key, value)), None, dropout_p, is_causal=True)
    assert np.isnan(result.numpy()[place:]).all()
    assert np.isfinite(result.numpy()[:place]).all()


def test_a_block_of_hidden_keys_may_come_first():
    arrays = [random(300, 4, seed=seed) for seed in range(3)] + [np.arange(300) >= 280]
    result = attend(*map(plait.asarray, arrays))
    np.testing.assert_allclose(result.numpy(), attention(*arrays), atol=1e-5)


def test_views_of_one_projection_need_no_copy_and_merging_heads_is_free():
    qkv = plait.asarray(random(2, 9, 3, 4, 8), requires_grad=True)
    inputs = list(plait.unstack(plait.permute_dims(qkv, (2, 0, 3, 1, 4))))
    grad = plait.asarray(random(2, 9, 32))
    copies = plait._C.testing.operator_calls()["copy"]
    result = attend(*inputs, is_causal=True)
    merged = plait.permute_dims(result, (0, 2, 1, 3)).reshape(2, 9, 32)
    grads = plait.grad(merged, inputs, [grad])
    assert plait._C.testing.operator_calls()["copy"] == copies
    assert [each.strides for each in (result, *grads)] == [(288, 8, 32, 1)] * 4


def test_the_scores_are_not_stored():
    query, key, value = operands(2048, 4)
    plait.synchronize()
    before = plait.memory_stats("cpu").allocated_bytes
    result = attend(query, key, value)
    plait.synchronize()
    assert plait.memory_stats("cpu").allocated_bytes - before < 4 * result.size * 4


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_drops_weights_and_scales_the_rest(device):
    plait.manual_seed(0)
    equal = plait.zeros((100, 4), device=device)
    value = plait.eye(100, device=device, requires_grad=True)
    result = attend(equal, equal, value, dropout_p=0.2)
    weights = result.numpy()
    assert np.mean(weights == 0) == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(weights[weights != 0], 0.01 / 0.8, rtol=1e-5)
    result.sum().backward()
    np.testing.assert_allclose(value.grad.numpy()[:, 0], weights.sum(0), rtol=1e-5)
    assert not attend(equal, equal, value, dropout_p=1).numpy().any()


@FORMS
@pytest.mark.parametrize("device", DEVICES)
def test_scores_of_halves_may_exceed_their_range(dropout_p, device):
    large = plait.full((2, 16), 200, dtype=plait.float16, device=device)
    result = attend(large, large, large, dropout_p=dropout_p)
    assert result.dtype == plait.float16
    np.testing.assert_array_equal(result.numpy(), np.full((2, 16), 200))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"key": (2, 4, 5, 7)}, ValueError, r"last axes.*key float32 \(2, 4, 5, 7\)"),
        ({"value": (2, 4, 6, 8)}, ValueError, "as many values as keys"),
        ({"query": (8,)}, ValueError, "at least 2 axes"),
        ({"key": (2, 2, 5, 8)}, ValueError, "broadcast"),
        ({"key": (2, 3, 5, 8), "enable_gqa": True}, ValueError, "4 query heads cannot share 3"),
        ({"key": (2, 0, 5, 8), "enable_gqa": True}, ValueError, "cannot share 0"),
        ({"attn_mask": (3, 5, 5)}, ValueError, r"attn_mask: shape \(3, 5, 5\)"),
        ({"attn_mask": plait.ones(5, dtype=plait.int64)}, TypeError, "bool or floating"),
        ({"key": plait.ones((5, 8), dtype=plait.float64)}, TypeError, "one floating dtype"),
        ({"dropout_p": -0.1}, ValueError, r"dropout_p .*-0\.1"),
        ({"dropout_p": float("nan")}, ValueError, "dropout_p .*nan"),
        ({"scale": float("inf")}, ValueError, "scale .*inf"),
    ],
)
def test_bad_arguments_raise(changes, error, message):
    given = dict.fromkeys(["query", "key", "value"], (2, 4, 5, 8)) | changes
    arguments = {name: plait.zeros(x) if isinstance(x, tuple) else x for name, x in given.items()}
    with pytest.raises(error, match="scaled_dot_product_attention: .*" + message):
        attend(**arguments)
