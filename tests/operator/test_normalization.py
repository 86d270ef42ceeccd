import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES
from support.references import standardize

on_devices = pytest.mark.parametrize("device", DEVICES)


def batch_norm(x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def layer_norm(x, weight=None, bias=None):
    return F.layer_norm(x, x.shape[1], weight, bias)


both_norms = pytest.mark.parametrize(("norm", "axis"), [(batch_norm, 0), (layer_norm, 1)])


def run(norm, x, gradient, device, dtype=None, create_graph=False):
    """The result, and the gradients of `x` and of a float32 weight of ones and bias of zeros."""
    inputs = [
        plait.asarray(x, dtype, device, requires_grad=True),
        plait.ones(x.shape[1], device=device, requires_grad=True),
        plait.zeros(x.shape[1], device=device, requires_grad=True),
    ]
    y = norm(*inputs)
    seed = plait.asarray(gradient, y.dtype, device)
    return [y, *plait.grad([y], inputs, [seed], create_graph=create_graph)]


def expected_results(x, gradient, axis):
    x, g = x.astype(np.float64), gradient.astype(np.float64)
    y = standardize(x, axis)
    projected = g - g.mean(axis, keepdims=True) - y * (g * y).mean(axis, keepdims=True)
    return y, projected / np.sqrt(x.var(axis, keepdims=True) + 1e-5), (g * y).sum(0), g.sum(0)


def assert_all_close(results, expected, tolerance):
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, atol=tolerance * np.abs(wanted).max())


@on_devices
@both_norms
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_large_mean_costs_no_precision(norm, axis, create_graph, device):
    rng = np.random.default_rng(0)
    x = rng.normal(1e4, 1, (700, 70)).astype(np.float32)
    gradient = rng.normal(1, 1, x.shape).astype(np.float32)
    results = run(norm, x, gradient, device, create_graph=create_graph)
    assert_all_close(results, expected_results(x, gradient, axis), 1e-5)


@on_devices
@both_norms
def test_an_outlier_in_first_place_costs_no_precision(norm, axis, device):
    x = np.random.default_rng(0).normal(0, 1, (100_000, 3)).astype(np.float32)
    x[0] = 300
    x = x.T.copy() if axis else x
    y = norm(plait.asarray(x, device=device))
    np.testing.assert_allclose(y.numpy(), standardize(x.astype(np.float64), axis), 1e-5, 1e-5)


@on_devices
@both_norms
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_inputs_train_float32_parameters(norm, axis, dtype, device):
    rng = np.random.default_rng(0)
    x, gradient = rng.integers(-100, 100, (2, 300, 20)) * 8.0
    y, input_gradient, *parameter_gradients = run(norm, x, gradient, device, dtype)
    expected = expected_results(x, gradient, axis)
    assert [y.dtype.name, input_gradient.dtype.name] == [dtype, dtype]
    assert_all_close([y, input_gradient], expected[:2], 1e-2)
    assert_all_close(parameter_gradients, expected[2:], 1e-5)


@on_devices
@both_norms
def test_equal_values_give_zeros_and_nan_stays_in_its_group(norm, axis, device):
    x = np.full((11, 11), 12345.678, np.float32)
    x[4, 4] = np.nan
    expected = np.zeros((11, 11))
    np.moveaxis(expected, axis, 1)[4] = np.nan
    np.testing.assert_allclose(norm(plait.asarray(x, device=device)).numpy(), expected, atol=1e-6)


@on_devices
def test_batch_norm_of_twenty_million_rows(device):
    rows = 20_000_000
    pair = plait.asarray([[9999.0], [10001.0]], device=device)
    x = plait.broadcast_to(pair, (rows // 2, 2, 1)).reshape((rows, 1))
    running = plait.zeros(1, device=device), plait.zeros(1, device=device)
    bias = plait.zeros(1, device=device, requires_grad=True)
    y = F.batch_norm(x, *running, bias=bias, training=True, momentum=1, eps=0)
    y.sum().backward()
    assert y[-2:, 0].numpy().tolist() == [-1, 1]
    assert [each.item() for each in running] == pytest.approx([10000, 1], rel=1e-7)
    assert bias.grad.item() == rows


@on_devices
def test_layer_norm_sums_its_parameter_gradients_widely(device):
    rows = 1_000_000
    x = np.tile(np.float32([-1000, 1000]), (rows, 1))
    *_, weight_gradient, bias_gradient = run(layer_norm, x, np.full_like(x, 0.1), device)
    np.testing.assert_allclose(weight_gradient.numpy(), [-rows / 10, rows / 10], rtol=3e-6)
    np.testing.assert_allclose(bias_gradient.numpy(), rows / 10, rtol=3e-6)


@on_devices
@both_norms
@pytest.mark.parametrize("shifted", range(3))
def test_an_operand_at_an_odd_address(norm, axis, shifted, device):
    rng = np.random.default_rng(0)
    x, weight, bias = arrays = [rng.normal(size=shape) for shape in [(5, 16), 16, 16]]
    operands = [plait.asarray(array, "float32", device) for array in arrays]
    padded = plait.asarray(np.append(0, arrays[shifted]), "float32", device)
    operands[shifted] = padded[1:].reshape(arrays[shifted].shape)
    assert_all_close([norm(*operands)], [standardize(x, axis) * weight + bias], 1e-5)


def test_batch_norm_gives_channels_last():
    y = batch_norm(plait.zeros((2, 3, 4, 5)))
    assert np.from_dlpack(y).transpose(0, 2, 3, 1).flags.c_contiguous


@on_devices
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_failed_batch_leaves_the_running_statistics_valid(dtype, device):
    running = [plait.full(2, value, dtype=dtype, device=device) for value in (3, 5)]
    with pytest.raises(ZeroDivisionError):
        failed = plait.ones((4, 2), dtype="int64", device=device) // 0
        F.batch_norm(failed.astype(dtype), *running, training=True).numpy()
    assert [each.numpy().tolist() for each in running] == [[3, 3], [5, 5]]


@on_devices
def test_running_statistics_move_once_and_stay_outside_autograd(device):
    x = plait.asarray([[1.0], [3.0]], dtype="float16", device=device, requires_grad=True)
    table = plait.zeros((1, 2), device=device)
    y = F.batch_norm(x, table[:, 0], table[:, 1], training=True, momentum=0.5)
    (slope,) = plait.grad((y**3).sum(), [x], create_graph=True)
    slope.sum().backward()
    assert table.numpy().tolist() == [[1, 1]]
    assert not table.requires_grad


@on_devices
def test_evaluation_is_differentiated_with_the_statistics_that_it_used(device):
    x = plait.asarray([[1.0], [9.0]], device=device, requires_grad=True)
    running = plait.zeros(1, device=device), plait.full(1, 4.0, device=device)
    y = F.batch_norm(x, *running, eps=0)
    F.batch_norm(x, *running, training=True)
    y.sum().backward()
    assert x.grad.numpy().tolist() == [[0.5], [0.5]]


def test_no_channels():
    x = plait.zeros((4, 0, 3), requires_grad=True)
    F.batch_norm(x, plait.zeros(0), plait.zeros(0), training=True).sum().backward()
    assert x.grad.shape == (4, 0, 3)


X, THREE, FOUR = plait.zeros((2, 3)), plait.ones(3), plait.ones(4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: batch_norm(THREE), ValueError, "a batch and a channel axis"),
        (lambda: batch_norm(X[:1]), ValueError, "more than one value"),
        (lambda: batch_norm(X.astype("int32")), TypeError, "floating dtype, not int32"),
        (lambda: batch_norm(X, FOUR), ValueError, r"weight must have the shape \(3"),
        (lambda: batch_norm(X, None, THREE.astype("float64")), TypeError, "float64 bias"),
        (lambda: F.batch_norm(X, None, None), ValueError, "needed unless training"),
        (lambda: F.batch_norm(X, THREE, None, training=True), ValueError, "both"),
        (lambda: F.batch_norm(X, THREE, FOUR), ValueError, "running_var must have the shape"),
        (lambda: F.batch_norm(X, THREE, FOUR, training=True), ValueError, "must have the shape"),
        (lambda: F.batch_norm(X, THREE, THREE, None, None, True, 2), ValueError, "momentum.* 2"),
        (lambda: F.batch_norm(X, THREE, THREE, eps=-1), ValueError, "eps.* -1"),
        (lambda: F.layer_norm(X, 2), ValueError, "must end in normalized_shape"),
        (lambda: F.layer_norm(X, (1, 2, 3)), ValueError, "must end in normalized_shape"),
        (lambda: F.layer_norm(X, ()), ValueError, "at least one axis"),
        (lambda: F.layer_norm(X, 3, None, FOUR), ValueError, "bias must have the shape"),
        (lambda: F.layer_norm(X, 3, eps=float("nan")), ValueError, "eps.* nan"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"^(batch|layer)_norm.*{message}"):
        call()
