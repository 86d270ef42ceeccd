"""Attention in 16 bits on a GPU, against the CPU's in float64."""

from functools import partial

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.gpus import GPU, needs_gpu, needs_real_gpu
from support.trial import TOLERANCES, as_array, assert_close

pytestmark = needs_gpu
attend = F.scaled_dot_product_attention


def normal(*shape, dtype="bfloat16", seed=0):
    return plait.asarray(np.random.default_rng(seed).standard_normal(shape), dtype, GPU)


def operands(heads, queries, keys, width, *, key_heads=None, batch=1, dtype="bfloat16"):
    shapes = [(heads, queries), *[(key_heads or heads, keys)] * 2]
    return [normal(batch, *x, width, dtype=dtype, seed=seed) for seed, x in enumerate(shapes)]


def results_of(function, inputs, *others, create_graph=False):
    """The result and the gradients, for one weighting and one seed."""
    plait.manual_seed(5)
    tracked = [x.detach().requires_grad_() for x in inputs]
    result = function(*tracked, *others)
    weights = normal(*result.shape, seed=9).to(result.device).astype(result.dtype)
    grads = plait.grad(result, tracked, weights, create_graph=create_graph)
    return [as_array(each.detach()) for each in (result, *grads)]


def check(function, inputs, *others):
    before = plait._C.testing.operator_calls()["attention_backward"]
    actual = results_of(function, inputs, *others)
    assert plait._C.testing.operator_calls()["attention_backward"] == before + 1
    wide = [x.to("cpu") for x in (*inputs, *others)]
    wide = [x.astype(plait.float64) if x.dtype.is_floating_point else x for x in wide]
    expected = results_of(function, wide[:3], *wide[3:])
    tolerance = TOLERANCES[inputs[0].dtype.name]
    for name, own, other in zip(["result", "dQ", "dK", "dV"], actual, expected, strict=True):
        assert_close(own, other, tolerance * (1 if name == "result" else 2), name)
    return actual


@pytest.mark.parametrize(("queries", "keys"), [(70, 131), (130, 64), (3, 5)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout_drops_what_the_host_drops(queries, keys, is_causal):
    inputs = operands(4, queries, keys, 32, key_heads=2, batch=2, dtype="float16")
    check(partial(attend, dropout_p=0.3, is_causal=is_causal, enable_gqa=True), inputs)


def test_a_recorded_gradient_has_the_forward_passes_dropout():
    run = partial(results_of, partial(attend, dropout_p=0.5), operands(2, 20, 21, 16))
    for own, other in zip(run(create_graph=True), run(), strict=True):
        assert_close(own, other, 3e-2, "")


def test_replays_draw_as_eager_calls_do_and_resume_from_a_saved_state():
    def step(*inputs):
        tracked = [x.detach().requires_grad_() for x in inputs]
        result = attend(*tracked, dropout_p=0.5)
        return plait.stack([result.detach(), *plait.grad(result.sum(), tracked)])

    inputs, compiled = operands(2, 20, 20, 16), plait.compile(step)
    state = plait.get_random_state()
    expected = [step(*inputs).numpy() for _ in range(4)]
    assert not np.array_equal(expected[2], expected[3])
    for _ in range(2):
        plait.set_random_state(state)
        np.testing.assert_array_equal([compiled(*inputs).numpy() for _ in range(4)], expected)


PLACES = np.arange(200)
SCATTERED = np.random.default_rng(0).integers(-30, 230, (2, 2, 200))


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (np.stack([PLACES // 150 * 150, PLACES // 37 * 37]), PLACES),
        (PLACES - 140, PLACES),
        (SCATTERED[0], SCATTERED[1]),
        # Only every other query sees whole tiles.
        (np.where(PLACES % 2, -(2**62), 100), np.where(PLACES % 2, 2**63 - 1, 101)),
    ],
    ids=["packed", "window", "scattered", "alternating"],
)
def test_bounds(first, last):
    inputs = operands(2, 200, 200, 32, key_heads=1, batch=2, dtype="float16")
    bounds = [plait.asarray(each, device=GPU) for each in (first, last)]
    check(partial(F.bounded_attention, dropout_p=0.1), inputs, *bounds)


@pytest.mark.parametrize(("first", "last"), [(0, 1099), (300, 700), (1000, 1000), (7, 6)])
def test_one_query_on_a_cache_whose_keys_go_in_parts(first, last):
    inputs = operands(3, 1, 1100, 64, key_heads=1)
    check(F.bounded_attention, inputs, *(plait.asarray([x], device=GPU) for x in (first, last)))


@pytest.mark.parametrize("width", [100, 256])
def test_wide_heads(width):
    check(partial(attend, is_causal=True, dropout_p=0.2), operands(2, 70, 70, width))


def test_a_padded_batch_in_which_one_sample_is_empty():
    is_token = plait.asarray(np.arange(90) < np.array([[90], [33], [0]]), device=GPU)
    inputs = operands(2, 90, 90, 32, batch=3)
    actual = check(partial(attend, dropout_p=0.1), inputs, is_token[:, None, None])
    assert not any(each[2].any() for each in actual)


@pytest.mark.parametrize("low", [-1e9, float(np.finfo(np.float32).min)])
def test_a_row_masked_by_a_finite_value_has_weights_that_sum_to_one(low):
    query, key, value = operands(1, 40, 600, 16)
    value.requires_grad_()
    result = attend(query, key, value, plait.full((600,), low, device=GPU))
    result.sum().backward()
    np.testing.assert_allclose(result.numpy()[0, 0, 0], value.numpy()[0, 0].mean(0), atol=1e-3)
    np.testing.assert_allclose(value.grad.numpy(), 40 / 600, rtol=0.01)


@pytest.mark.parametrize("keys", [64, 100, 128])
def test_gradients_are_finite_when_all_scores_are_very_low(keys):
    query, key, value = operands(1, 128, keys, 16)
    arrays = results_of(attend, [query * 0 + 6, key * 0 - 6, value])
    assert all(np.isfinite(each).all() for each in arrays)


def test_a_nan_key_reaches_only_the_queries_that_see_it():
    query, key, value = operands(1, 100, 100, 16)
    key[0, 0, 70, 1] = float("nan")
    result = attend(query, key, value, is_causal=True).numpy()[0, 0]
    assert np.isnan(result[70:]).all()
    assert np.isfinite(result[:70]).all()


def test_operands_in_any_layout():
    query = normal(2, 2, 64, 128).mT
    key = normal(2, 2, 128, 65, seed=1)[..., 1:]
    value = plait.flip(normal(1, 2, 128, 64, seed=2), axis=2)
    check(attend, [query, key, value])


@pytest.mark.parametrize(
    "split",
    [
        lambda x: plait.permute_dims(x.reshape((2, 70, 3, 2, 16)), (2, 0, 3, 1, 4)),
        lambda x: [plait.swapaxes(y, 1, 2) for y in x.reshape((2, 70, 3, 2, 16)).unbind(2)],
        lambda x: [plait.swapaxes(y, 1, 2) for y in x.reshape((2, 70, 6, 16)).split([4, 1, 1], 2)],
    ],
)
def test_a_compiled_step_writes_the_gradients_into_one_projections(split):
    def gradient(x):
        x = x.detach().requires_grad_()
        return plait.grad(attend(*split(x), is_causal=True, enable_gqa=True).sum(), [x])[0]

    x, compiled = normal(2, 70, 96), plait.compile(gradient)
    np.testing.assert_array_equal(compiled(x).numpy(), gradient(x).numpy())
    assert "attention_backward+concat(" in compiled.plan(x)


@needs_real_gpu
@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("is_causal", [True, False])
@pytest.mark.parametrize(("width", "key_heads"), [(64, 4), (128, 2), (256, 4)])
def test_the_sizes_that_cudnn_takes(width, key_heads, is_causal, repeats, request):
    request.addfinalizer(lambda: plait.cuda.set_repeatable(True))
    plait.cuda.set_repeatable(repeats)
    inputs = operands(4, 384, 384, width, key_heads=key_heads, batch=2)
    check(partial(attend, is_causal=is_causal, enable_gqa=True), inputs)


@needs_real_gpu
@pytest.mark.parametrize("dropout_p", [0, 0.1])
def test_it_repeats_bit_for_bit(dropout_p):
    function = partial(attend, dropout_p=dropout_p, is_causal=True)
    inputs = operands(8, 4096, 4096, 64, batch=5)
    np.testing.assert_array_equal(results_of(function, inputs), results_of(function, inputs))
