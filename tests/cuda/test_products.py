"""Products with odd sizes, and the losses of their logits, at sizes that the harness leaves out."""

import re

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import IS_SHIM
from support.gpus import GPU, launches, needs_gpu, needs_shim, on_gpu
from support.references import log_softmax
from support.trial import as_array

pytestmark = needs_gpu


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float64)


def rounded(array, dtype):
    return as_array(plait.asarray(array, dtype))


def alignments(lines):
    return {int(found[1]) for line in lines if (found := re.search(r"aligned to (\d+)", line))}


def assert_exact_and_aligned(function, arrays, grad, expected, dtype="bfloat16"):
    """Small integers make each sum exact, so a result may be rounded only once."""
    inputs = [on_gpu(array, dtype, requires_grad=True) for array in arrays]
    with launches() as lines:
        result = function(*inputs)
        actual = [result.detach(), *plait.grad(result, inputs, on_gpu(grad, dtype))]
    for each, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(as_array(each), rounded(wanted, dtype))
    if IS_SHIM:
        assert alignments(lines) == {16}
    return lines


@needs_shim
def test_cublas_gets_only_an_aligned_bias():
    x, weight, bias = small_integers(8, 16), small_integers(24, 16), small_integers(25)
    result = F.linear(on_gpu(x, "float16"), on_gpu(weight, "float16"), on_gpu(bias, "float16")[1:])
    np.testing.assert_array_equal(result.numpy(), x @ weight.T + bias[1:])


@pytest.mark.parametrize(
    ("rows", "features", "outputs", "edge_copies"),
    [
        # Staggered by each period, and with rows left over.
        (1027, 128, 1025, 2),
        (1024, 128, 1030, 2),
        (1025, 128, 1028, 2),
        # Split, since the weight is large and the rows are few.
        (1, 1024, 4099, 0),
        (5, 512, 2051, 0),
        # Padded in one length, and in all.
        (512, 2048, 4, 0),
        (163, 165, 167, 0),
    ],
)
def test_a_linear_layer_with_odd_sizes(rows, features, outputs, edge_copies):
    x, weight = small_integers(rows, features), small_integers(outputs, features)
    bias, grad = small_integers(outputs), small_integers(rows, outputs)
    expected = [x @ weight.T + bias, grad @ weight, grad.T @ x, grad.sum(0)]
    lines = assert_exact_and_aligned(F.linear, [x, weight, bias], grad, expected)
    if IS_SHIM:
        assert sum("copy_edges" in line for line in lines) == edge_copies


def test_a_staggered_result_without_a_bias_and_a_staggered_right_factor():
    a, b = small_integers(128, 1024), small_integers(1024, 1031)
    grad = small_integers(128, 1031)

    def product(a_transposed, b):
        return (b.T @ a_transposed).T

    expected = [a @ b, b @ grad.T, a.T @ grad]
    assert_exact_and_aligned(product, [a.T.copy(), b], grad, expected, "float16")


@pytest.mark.parametrize("batch_of_b", [1, 2])
def test_a_batch_of_odd_products(batch_of_b):
    a, b = small_integers(2, 131, 133), small_integers(batch_of_b, 133, 135)
    grad = small_integers(2, 131, 135)
    of_b = a.mT @ grad
    expected = [a @ b, grad @ b.mT, of_b if batch_of_b == 2 else of_b.sum(0, keepdims=True)]
    assert_exact_and_aligned(plait.matmul, [a, b], grad, expected)


def peak_of(call):
    """The most bytes of GPU memory that `call` holds at once."""
    plait.synchronize()
    plait.empty_cache(GPU)
    before = plait.memory_stats(GPU).allocated_bytes
    call()
    plait.synchronize()
    return plait.memory_stats(GPU).peak_bytes - before


def test_odd_logits_and_a_large_weight_are_not_copied():
    x, weight = (on_gpu(small_integers(rows, 16), "bfloat16") for rows in (1, 2**18 + 1))
    assert peak_of(lambda: F.linear(x, weight)) < weight.size // 2
    x, weight = (on_gpu(small_integers(rows, 128), "bfloat16") for rows in (1024, 1025))
    assert peak_of(lambda: F.linear(x, weight)) < 1.3 * 2 * 1024 * 1025


@pytest.mark.parametrize(
    ("dtype", "smoothing", "tolerance"), [("bfloat16", 0, 1e-2), ("float32", 0.2, 1e-5)]
)
def test_cross_entropy_moves_odd_rows_in_packs(dtype, smoothing, tolerance):
    rng, classes = np.random.default_rng(0), 517
    # Each row starts at another place in a pack, and the targets are at both ends.
    target = np.array([*range(8), *range(classes - 8, classes), *[0] * 8, *[classes - 1] * 8, -100])
    logits = rounded(rng.standard_normal((len(target), classes)), dtype)
    logits[:, [0, -1]] = 4
    weight = rng.uniform(0.5, 2, classes).astype(np.float32)
    x = on_gpu(logits, dtype, requires_grad=True)
    with launches() as lines:
        loss = F.cross_entropy(x, on_gpu(target, "int64"), on_gpu(weight), -100, "none", smoothing)
        loss.sum().backward()
    shares = ((1 - smoothing) * np.eye(classes)[target] + smoothing / classes) * weight
    shares[target < 0] = 0
    log_p = log_softmax(logits, -1)
    np.testing.assert_allclose(as_array(loss.detach()), -(shares * log_p).sum(1), 1e-5)
    expected = shares.sum(1, keepdims=True) * np.exp(log_p) - shares
    np.testing.assert_allclose(as_array(x.grad), expected, tolerance, 1e-8)
    if IS_SHIM:
        # The width is the first integer among the mangled template arguments.
        widths = re.findall(r"class_loss\w*?Li(\d)E", "".join(lines))
        assert widths == ["8" if dtype == "bfloat16" else "4"] * 2


def test_the_loss_of_a_linear_layer_goes_in_chunks():
    rng, rows, classes = np.random.default_rng(0), 8200, 15
    x, weight = (rounded(rng.standard_normal((n, 8)) / 2, "bfloat16") for n in (rows, classes))
    target = rng.integers(-1, classes, rows)
    inputs = [on_gpu(each, requires_grad=True) for each in (x, weight)]
    with launches() as lines, plait.autocast(plait.bfloat16):
        loss = F.linear_cross_entropy(*inputs, on_gpu(target, "int64"), -1)
    grads = plait.grad(loss, inputs)
    shares = np.eye(classes)[target] * (target >= 0)[:, None] / np.sum(target >= 0)
    log_p = log_softmax(x @ weight.T, -1)
    of_logits = shares.sum(1, keepdims=True) * np.exp(log_p) - shares
    assert loss.item() == pytest.approx(-(shares * log_p).sum(), 1e-3)
    for each, wanted in zip(grads, (of_logits @ weight, of_logits.T @ x), strict=True):
        np.testing.assert_allclose(as_array(each), wanted, 0, 2e-2 * np.abs(wanted).max())
    if IS_SHIM:
        assert sum("class_loss_backward" in line for line in lines) == 3


def test_the_loss_of_a_linear_layer_raises_for_a_class_out_of_range():
    x = on_gpu(np.ones((3, 4)))
    with pytest.raises(IndexError, match="the target 3 is out of range for 3 classes"):
        F.linear_cross_entropy(x, x, on_gpu([0, 3, 1], "int64")).item()


def test_the_loss_of_a_linear_layer_is_forecast_to_hold_a_fraction_of_the_logits():
    x, weight = (plait.empty((rows, 8), dtype="bfloat16", device=GPU) for rows in (2**15, 50257))
    target = plait.empty(2**15, dtype="int64", device=GPU)
    forecast = plait.compile(F.linear_cross_entropy).memory(x, weight, target)
    assert 2**27 < forecast.peak_bytes < 2 * 2**15 * 50257 / 10
