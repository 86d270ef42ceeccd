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


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64"])
def test_products_of_integers(dtype):
    rng = np.random.default_rng(6)
    for rows, depth, columns in (
        [70, 101, 131],
        [300, 50, 3],
        [1, 200, 90],
        [1, 999, 1],
        [20, 0, 20],
    ):
        most = 2 if dtype == "bool" else np.iinfo(dtype).max
        a, b = (rng.integers(most, size=shape) for shape in [(rows, depth), (columns, depth)])
        a = a * (rng.random(a.shape) < 0.02) if dtype == "bool" else a
        a, b = a.astype(dtype), b.astype(dtype)
        np.testing.assert_array_equal(plait.asarray(a) @ plait.asarray(b).T, a @ b.T)


@pytest.mark.parametrize("sizes", [(1, 1), (3, 1), (2, 16), (1, 5)])
def test_long_dot_products(sizes):
    a, b = (np.random.default_rng(7).integers(-3, 4, (n, 70_001)).astype("f") for n in sizes)
    np.testing.assert_array_equal(plait.asarray(a) @ plait.asarray(b).T, a @ b.T)
    np.testing.assert_array_equal(plait.asarray(a) @ plait.asarray(b.T.copy()), a @ b.T)


@pytest.mark.parametrize("order", [2, 3, 4, 5, 12, 13, 31, 96, 97])
def test_systems_of_each_size(order):
    rng = np.random.default_rng(order)
    a, b = rng.standard_normal((2, order, order)), rng.standard_normal((2, order, 27))
    x, y = plait.asarray(a), plait.asarray(b)
    np.testing.assert_allclose(plait.linalg.solve(x, y), np.linalg.solve(a, b), 1e-7, 1e-9)
    np.testing.assert_allclose(plait.linalg.det(x), np.linalg.det(a), 1e-9)
    dominant = a + order * np.eye(order)
    for upper, triangle in (True, np.triu), (False, np.tril):
        found = plait.linalg.solve_triangular(plait.asarray(dominant), y, upper=upper)
        np.testing.assert_allclose(triangle(dominant) @ found.numpy(), b, atol=1e-10)


def test_logic_takes_any_byte_for_true():
    a, b = np.random.default_rng(8).choice(np.uint8([0, 1, 2, 255]), (2, 9001))
    x, y = (plait.asarray(each.view(bool)) for each in (a, b))
    for name in "logical_and", "logical_or", "logical_xor":
        found = getattr(plait, name)(x, y).numpy().view("uint8")
        np.testing.assert_array_equal(found, getattr(np, name)(a, b))
    np.testing.assert_array_equal(x == y, (a != 0) == (b != 0))
    assert x.sum().item() == np.count_nonzero(a)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_unique_integers_that_lie_close(dtype):
    a = np.random.default_rng(9).integers(-50, 50, (40, 30)).astype(dtype) // 3 * 3
    expected = np.unique(a, return_index=True, return_inverse=True, return_counts=True)
    for found, wanted in zip(plait.unique_all(plait.asarray(a)), expected, strict=True):
        np.testing.assert_array_equal(found.numpy().ravel(), wanted.ravel())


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


def test_a_few_places_of_a_large_tensor_are_scattered_to():
    x, values = plait.ones(4, 4096, requires_grad=True), plait.arange(12.0).reshape(4, 3)
    places = plait.asarray([[7, -1, 7]])
    result = plait.scatter(x, places, values.requires_grad_())
    expected = np.ones((4, 4096))
    expected[:, [-1, 7]] = values.numpy()[:, 1:]
    np.testing.assert_array_equal(result.numpy(), expected)
    result.sum().backward()
    assert values.grad.tolist() == [[0, 1, 1]] * 4
    assert x.grad.sum(1).tolist() == [4094] * 4
