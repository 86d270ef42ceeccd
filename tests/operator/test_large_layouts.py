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


def test_take_along_axis():
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = random_shape(rng)
        (a, x), (i, j) = random_view(rng, shape, "float32"), random_view(rng, shape, "int64")
        axis = int(rng.integers(a.ndim))
        length = a.shape[axis]
        found = plait.take_along_axis(x, j % (2 * length) - length, axis=axis).numpy()
        np.testing.assert_array_equal(found, np.take_along_axis(a, i % length, axis))
