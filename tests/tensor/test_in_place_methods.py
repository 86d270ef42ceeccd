"""Methods that write into their tensor give what the functions that return a new one do."""

import numpy as np
import pytest

import plait
from plait._spellings.table import TABLE, Place
from plait.nn import functional as F
from support.devices import DEVICES

ROWS = [row for row in TABLE if Place.ONE_FORMULA in row.places]
METHODS = [item.split("=")[0] for row in ROWS for item in row.names.split()]
ACTIVATIONS = next(row for row in TABLE if Place.TAKES_INPLACE in row.places).names.split()


def square(dtype):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (5, 5))
    return plait.asarray(values if dtype.is_floating_point else values * 5 + 1, dtype)


def operands_for(name, x):
    """Choices of further operands, some of which share memory with `x`."""
    if name == "masked_fill":
        return [(x > 0.5, 2), (x[0] > 0.5, x[1, 1])]
    return [(), (2,), (0.5,), (x,), (x.T,), (x[1],), (0, 2), (x.T, x), (x[2], x.T)]


def outcome(compute, dtype, is_tracked):
    """The values and the gradient, or None if the call is refused."""
    leaf = square(dtype).requires_grad_(is_tracked)
    try:
        y = compute(leaf * 1)
    except (TypeError, ValueError):
        return None
    if y.requires_grad:
        (y * square(dtype)).sum().backward()
    gradient = plait.zeros_like(leaf) if leaf.grad is None else leaf.grad
    return y.numpy(), gradient.numpy()


@pytest.mark.parametrize("name", METHODS)
def test_a_formula_gives_the_same_in_place(name):
    compared = 0
    for dtype, is_tracked in (plait.float32, False), (plait.float32, True), (plait.int32, False):
        for choice in range(len(operands_for(name, square(dtype)))):

            def apart(x, choice=choice):
                result = getattr(x, name)(*operands_for(name, x)[choice])
                if result.is_floating_point() and not x.is_floating_point():
                    raise TypeError("it does not fit")
                return result.astype(x.dtype)

            def in_place(x, choice=choice):
                assert getattr(x, f"{name}_")(*operands_for(name, x)[choice]) is x
                return x

            expected = outcome(apart, dtype, is_tracked)
            np.testing.assert_equal(outcome(in_place, dtype, is_tracked), expected)
            compared += expected is not None
    assert compared > 0


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_gives_the_same_in_place(name, is_tracked):
    def activate(x, inplace):
        plait.manual_seed(0)
        axes = {"dropout2d": 1, "dropout3d": 2}.get(name, 0)
        y = (8 * x - 4).reshape(5, 5, *[1] * axes)
        result = getattr(F, name)(y, *(0.5, 7) * (name == "threshold"), inplace=inplace)
        return (y if inplace else result).reshape(5, 5)

    expected = outcome(lambda x: activate(x, False), plait.float32, is_tracked)
    assert expected is not None
    np.testing.assert_equal(
        outcome(lambda x: activate(x, True), plait.float32, is_tracked), expected
    )


def test_a_formula_takes_no_memory_in_place():
    x, y = plait.ones(1 << 16), plait.ones(1 << 16)
    plait.empty_cache()
    before = plait.memory_stats().peak_bytes
    x.clamp_(0, 0.5).addcmul_(y, y, value=2).sub_(y, alpha=0.5).relu_()
    assert plait.memory_stats().peak_bytes == before
    assert x.unique().tolist() == [2]


def test_a_failed_formula_or_a_wider_result_leaves_no_half_written_tensor():
    x = plait.asarray([4, 6])
    with pytest.raises(ZeroDivisionError):
        x.floor_divide_(plait.asarray([2, 0]))
    with pytest.raises(ValueError, match="does not fit"):
        x.clamp_(min=plait.asarray([[5], [7]]))
    assert x.tolist() == [4, 6]


def scattered_writes(x, places, values):
    columns = places[None].expand(2, -1)
    x.index_add_(1, places, values[:1].expand(3, -1), alpha=2)
    x.scatter_add_(1, columns, values)
    x.T.index_add_(0, places[:2], values.T[:2, :1].expand(-1, 3))
    x.index_put_((places % 3, places), values[1], accumulate=True)
    x.scatter_(1, columns[:, 1:3] + 1, values)
    return x


def the_same_by_numpy(x, places, values):
    np.add.at(x, (slice(None), places), 2 * values[0])
    np.add.at(x, (slice(2), places), values)
    np.add.at(x, (slice(None), places[:2]), values[0, :2])
    np.add.at(x, (places % 3, places), values[1])
    x[:2, places[1:3] + 1] = values[:, :2]
    return x


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_a_few_writes_to_a_large_tensor(dtype, device):
    rng = np.random.default_rng(0)
    x, values = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(3, 200), (2, 4)])
    arrays = x, np.array([7, 150, 7, -1]), values
    for function in scattered_writes, plait.compile(scattered_writes):
        found = function(*(plait.asarray(each, device=device) for each in arrays))
        np.testing.assert_array_equal(found.numpy(), the_same_by_numpy(x.copy(), *arrays[1:]))


def test_a_few_writes_have_gradients():
    def written(x, values):
        return scattered_writes(x * 1, plait.asarray([7, 50, 7, -1]), values)[:, [7, 8, 50, 51, -1]]

    inputs = [plait.rand(shape, dtype="float64").requires_grad_() for shape in [(3, 60), (2, 4)]]
    assert plait.autograd.gradcheck(written, inputs)


@pytest.mark.parametrize("method", ["index_add_", "scatter_add_", "scatter_"])
def test_a_bad_index_leaves_the_tensor_as_it_was(method):
    x = plait.zeros(100)
    with pytest.raises(IndexError, match="index 100 is out of range"):
        getattr(x, method)(0, plait.asarray([1, 100]), plait.ones(2))
    assert not x.any()


def test_values_that_share_the_tensors_memory_are_read_first():
    x = plait.arange(100.0)
    x.index_add_(0, plait.asarray([1, 2, 0]), x[:3])
    assert x[:4].tolist() == [2, 1, 3, 3]


def test_indices_to_accumulate_at_may_come_from_an_iterator():
    x = plait.zeros(2, 2)
    x.index_put_(map(plait.tensor, [[0], [1]]), plait.ones(1), accumulate=True)
    assert x.tolist() == [[0, 1], [0, 0]]


def test_a_few_places_of_a_broadcast_tensor_are_not_scattered_to():
    x = plait.ones(1, 400).expand(3, 400)
    with pytest.raises((ValueError, RuntimeError), match="share"):
        x.scatter_(1, plait.tensor([[0]]), 5.0)
    assert x.unique().tolist() == [1]


def test_a_scaled_half_is_not_rounded_before_it_is_added():
    x, y = plait.zeros(1), plait.full((1,), 100.0).half()
    assert plait.add(x, y, alpha=1024.0).item() == x.add_(y, alpha=1024.0).item() == 102400
