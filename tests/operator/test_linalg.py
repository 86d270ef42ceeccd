import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES


def random(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def operators_run_by(function):
    before = plait._C.testing.operator_calls()
    function()
    after = plait._C.testing.operator_calls()
    return {name: after[name] - before[name] for name in after if after[name] > before[name]}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "sizes", [(2, 2, 2), (1, 300, 40), (40, 300, 1), (40, 1, 40), (130, 64, 256)]
)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_zero_times_a_value_that_is_not_finite_is_nan(sizes, dtype, bad, device):
    rows, depth, columns = sizes
    for side in (0, 1):
        factors = [np.zeros((rows, depth), dtype), np.zeros((depth, columns), dtype)]
        factors[side][-1, -1] = bad
        expected = np.zeros((rows, columns))
        expected[(-1, slice(None)) if side == 0 else (slice(None), -1)] = np.nan
        a, b = (plait.asarray(each, device=device) for each in factors)
        np.testing.assert_array_equal((a @ b).numpy(), expected)
        np.testing.assert_array_equal((b.T @ a.T).numpy(), expected.T)


def test_dtypes_promote_and_integers_wrap():
    a = plait.asarray([[2**62, 3]])
    assert (a @ plait.asarray([4, 5])).tolist() == [15]
    assert (a @ plait.ones(2, dtype=plait.float16)).dtype == plait.float16
    assert (plait.ones(2) @ plait.ones(2, dtype=plait.float64)).dtype == plait.float64
    assert plait.vecdot(plait.asarray([True, False]), plait.asarray([True, True])).item() is True


@pytest.mark.parametrize("device", DEVICES)
def test_sums_of_halves_are_wide(device):
    ones = plait.ones(10_000, dtype=plait.float16, device=device)
    assert (ones @ ones).item() == 10_000
    large = plait.asarray([300, 300], plait.float16, device)
    assert plait.vecdot(large, large * plait.asarray([1, -1], device=device)).item() == 0


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_of_linear_over_many_rows_are_accurate(device):
    rows = 2_000_000
    weight = plait.ones((2, 1), device=device, requires_grad=True)
    bias = plait.zeros(2, device=device, requires_grad=True)
    result = F.linear(plait.ones((rows, 1), device=device), weight, bias)
    result.backward(plait.full(result.shape, 0.1, device=device))
    # A running float32 sum is 1% out.
    np.testing.assert_allclose(bias.grad.numpy(), rows * 0.1, rtol=1e-6)
    np.testing.assert_allclose(weight.grad.numpy(), rows * 0.1, rtol=2e-4)


@pytest.mark.parametrize("shape", [(0, 3), (13, 70), (64, 70), (65, 70), (301, 1031)])
def test_the_gradient_of_a_bias_sums_each_column(shape):
    grad = random(*shape)
    bias = plait.zeros(shape[1], requires_grad=True)
    F.linear(plait.ones((shape[0], 1)), plait.ones((shape[1], 1)), bias).backward(grad)
    np.testing.assert_allclose(bias.grad.numpy(), grad.sum(0, float), atol=2e-5)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("function", [lambda x, w: x @ w.T, F.linear], ids=["matmul", "linear"])
def test_a_batch_times_a_weight_is_three_products_and_no_copy(function, transposed):
    x = plait.asarray(random(3, 4, 5, 16), requires_grad=True)
    weight = plait.asarray(random(16, 16))
    weight = (weight.T if transposed else weight).requires_grad_()
    grad = plait.asarray(random(3, 4, 5, 16))
    calls = operators_run_by(lambda: function(x, weight).backward(grad))
    assert calls.keys() <= {"matmul", "linear", "reshape", "permute_dims"}
    assert calls["matmul"] + calls.get("linear", 0) == 3
    assert weight.grad.strides == weight.strides


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_gradients_of_matmul_lie_as_their_inputs_do(axes):
    a, b = (
        plait.permute_dims(plait.asarray(random(8, 8, 8)), axes).requires_grad_() for _ in range(2)
    )
    grad = random(8, 8, 8)
    a_grad, b_grad = plait.grad(a @ b, [a, b], [plait.asarray(grad)])
    assert a_grad.strides == b_grad.strides == a.strides
    np.testing.assert_allclose(a_grad.numpy(), grad @ b.mT.numpy(), atol=1e-5)
    np.testing.assert_allclose(b_grad.numpy(), a.mT.numpy() @ grad, atol=1e-5)


def test_linear_keeps_no_input_for_a_frozen_weight():
    x = plait.ones((2, 3), requires_grad=True)
    hidden = x * 2
    result = F.linear(hidden, plait.ones((4, 3)))
    hidden += 1
    result.sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.full((2, 3), 8))


@pytest.mark.parametrize(
    ("function", "shapes", "error", "message"),
    [
        (plait.matmul, [(2, 3), (4, 5)], ValueError, r"matmul: .*3 and 4.*\(2, 3\).*\(4, 5\)"),
        (plait.matmul, [(3,), (4,)], ValueError, r"matmul: .*3 and 4.*\(3,\).*\(4,\)"),
        (plait.matmul, [(), (4,)], ValueError, "matmul: needs at least one axis"),
        (plait.matmul, [(2, 3, 4), (5, 4, 3)], ValueError, r"matmul: .*\(2, 3, 4\)"),
        (plait.matmul, [(2**40, 0), (0, 2**40)], ValueError, "matmul: "),
        (plait.vecdot, [(3,), (1,)], ValueError, "vecdot: .*3 and 1"),
        (plait.vecdot, [(), ()], IndexError, "vecdot: axis -1"),
        (plait.outer, [(2, 3), (4,)], ValueError, r"outer: .*\(2, 3\)"),
        (plait.tensordot, [(2, 3), (3, 2)], ValueError, r"tensordot: .*\(2, 3\) and \(3, 2\)"),
        (plait.tensordot, [(3,), (3,)], ValueError, "tensordot: cannot sum over 2 axes"),
        (F.linear, [(2, 3), (4, 5)], ValueError, r"linear: .*5 features.*\(2, 3\)"),
        (F.linear, [(), (4, 1)], ValueError, "linear: the input"),
        (F.linear, [(2, 3), (3,)], ValueError, "linear: the weight"),
        (F.linear, [(2, 3), (4, 3), (3,)], ValueError, r"linear: the bias .*\(4,\)"),
    ],
)
def test_bad_shapes_raise(function, shapes, error, message):
    with pytest.raises(error, match=message):
        function(*[plait.zeros(shape) for shape in shapes])


@pytest.mark.parametrize("axes", [-1, ([0, 0], [0, 1]), ([0], [0, 1]), ([2], [0])])
def test_bad_axes_of_tensordot_raise(axes):
    with pytest.raises((ValueError, IndexError), match="tensordot"):
        plait.tensordot(plait.ones((2, 2)), plait.ones((2, 2)), axes)


def test_linear_refuses_mixed_dtypes():
    with pytest.raises(TypeError, match=r"linear: .*float64 and float32"):
        F.linear(plait.ones(2, dtype=plait.float64), plait.ones((2, 2)))


def test_a_length_too_great_for_the_library_raises():
    long = plait.broadcast_to(plait.ones(1, dtype=plait.float64), (2**31 + 1,))
    with pytest.raises(ValueError, match=r"matmul: .*2147483649"):
        (long @ long).item()
