"""Shapes that are large enough for the CPU's paths for short rows, wide tiles and transposes."""

import numpy as np
import pytest

import plait


def random_view(rng, shape, dtype):
    """Equal arrays of NumPy and Plait, with permuted, broadcast and strided axes."""
    shape = [1 if rng.random() < 0.25 else size for size in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2], len(shape))
    base = rng.integers(-99, 99, [shape[axis] * steps[axis] for axis in order]).astype(dtype)
    back, slices = np.argsort(order).tolist(), tuple(slice(None, None, int(s)) for s in steps)
    return base.transpose(back)[slices], plait.permute_dims(plait.asarray(base), back)[slices]


def random_shape(rng):
    shape = rng.choice([1, 2, 3, 5, 17, 33, 63], rng.integers(1, 4)).tolist()
    shape.insert(rng.integers(len(shape) + 1), 20_000 // int(np.prod(shape)) + 1)
    return shape


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_broadcasts_and_copies(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = random_shape(rng)
        (a, x), (b, y) = (random_view(rng, shape, dtype) for _ in range(2))
        np.testing.assert_array_equal((x - y).numpy(), a - b)
        np.testing.assert_array_equal(plait.ascontiguousarray(x).numpy(), a)
        if np.broadcast_shapes(a.shape, b.shape) == a.shape:
            x += y
            np.testing.assert_array_equal(x.numpy(), a + b)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_copies_of_any_view(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        array = rng.integers(0, 100, rng.choice([1, 2, 3, 5, 17, 40, 131], 3)).astype(dtype)
        order = tuple(rng.permutation(3).tolist())
        part = tuple(slice(None, None, int(step)) for step in rng.choice([1, 1, -1, 2], 3))
        view = plait.permute_dims(plait.asarray(array)[part], order)
        np.testing.assert_array_equal(
            plait.ascontiguousarray(view).numpy(), array[part].transpose(order)
        )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
def test_extremes_and_their_positions(dtype):
    rng = np.random.default_rng(1)
    for turn in range(30):
        a = rng.integers(-99, 99, random_shape(rng)).astype(dtype)
        if a.dtype.kind == "f" and turn % 2:
            a.flat[rng.integers(a.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
        for axis in None, *range(a.ndim):
            for name in "max", "min", "argmax", "argmin":
                found = getattr(plait, name)(plait.asarray(a), axis=axis).numpy()
                np.testing.assert_array_equal(found, getattr(np, name)(a, axis=axis))


def test_extremes_over_axes_that_are_not_adjacent():
    array = np.random.default_rng(0).integers(0, 50, (9, 3, 20, 30)).astype(np.float32)
    array[4, 1, 5, 6] = np.nan
    x = plait.asarray(array)
    np.testing.assert_array_equal(x.min(axis=(0, 2, 3)).numpy(), array.min((0, 2, 3)))
    x = x[:, ::2].copy().requires_grad_()
    x.max(axis=(0, 2, 3)).sum().backward()
    wins = array[:, ::2] == 49
    np.testing.assert_allclose(x.grad.numpy(), wins / wins.sum((0, 2, 3), keepdims=True), rtol=1e-6)


def test_take_along_axis():
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = random_shape(rng)
        (a, x), (i, j) = random_view(rng, shape, "float32"), random_view(rng, shape, "int64")
        axis = int(rng.integers(a.ndim))
        length = a.shape[axis]
        found = plait.take_along_axis(x, j % (2 * length) - length, axis=axis).numpy()
        np.testing.assert_array_equal(found, np.take_along_axis(a, i % length, axis))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_pieces_join_along_any_axis(dtype):
    rng = np.random.default_rng(3)
    for _ in range(12):
        shape = [8 * size if size > 63 else size for size in random_shape(rng)]
        views = [random_view(rng, shape, dtype) for _ in range(rng.integers(2, 4))]
        arrays = [np.broadcast_to(a, shape) for a, _ in views]
        tensors = [plait.broadcast_to(x, shape) for _, x in views]
        axis = int(rng.integers(len(shape)))
        np.testing.assert_array_equal(plait.concat(tensors, axis), np.concatenate(arrays, axis))
        np.testing.assert_array_equal(plait.stack(tensors, axis + 1), np.stack(arrays, axis + 1))
        np.testing.assert_array_equal(plait.roll(tensors[0], 3, axis), np.roll(arrays[0], 3, axis))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("first", [(0, 0), (1, 0)])
def test_padding_of_many_samples(mode, first):
    array = np.random.default_rng(0).standard_normal((70, 3, 20, 31), np.float32)
    widths = [first, (0, 0), (0, 2), (3, 1)]
    found = plait.pad(plait.asarray(array), widths, mode=mode)
    np.testing.assert_array_equal(found.numpy(), np.pad(array, widths, mode))


def test_many_tiny_axes_in_any_order():
    rng = np.random.default_rng(4)
    for _ in range(40):
        shape = [3000, *rng.integers(2, 6, rng.integers(2, 5))]
        a, order = rng.integers(99, size=shape, dtype="int16"), rng.permutation(len(shape)).tolist()
        found = plait.ascontiguousarray(plait.permute_dims(plait.asarray(a), order))
        np.testing.assert_array_equal(found, a.transpose(order))


def test_copies_between_any_two_addresses():
    source = np.arange(9000).astype("uint8")
    for start, place, count in np.random.default_rng(5).integers([70, 70, 8000], size=(200, 3)):
        found, expected = plait.zeros(9000, dtype="uint8"), np.zeros(9000, "uint8")
        found[place : place + count] = plait.asarray(source)[start : start + count]
        expected[place : place + count] = source[start : start + count]
        np.testing.assert_array_equal(found, expected)


def test_logic_takes_any_byte_for_true():
    a, b = np.random.default_rng(8).choice(np.uint8([0, 1, 2, 255]), (2, 9001))
    x, y = (plait.asarray(each.view(bool)) for each in (a, b))
    for name in "logical_and", "logical_or", "logical_xor":
        found = getattr(plait, name)(x, y).numpy().view("uint8")
        np.testing.assert_array_equal(found, getattr(np, name)(a, b))
    np.testing.assert_array_equal(x == y, (a != 0) == (b != 0))
    assert x.sum().item() == np.count_nonzero(a)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "bfloat16"])
def test_a_large_fill_reaches_only_its_elements(dtype):
    x = plait.zeros((90, 201), dtype=dtype)
    x[1:, ::2] = 1
    x[0, :-1] = x[1:].all()
    assert x.float().sum(0).tolist() == [89, 0] * 100 + [89]


def test_a_transposed_operand_in_place():
    values = np.arange(200 * 200.0).reshape(200, 200)
    x = plait.asarray(values)
    x -= x.T
    np.testing.assert_array_equal(x.numpy(), values - values.T)
