"""The functions that take index tensors: exactness, wide sums and errors."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES, IS_SHIM


@pytest.mark.parametrize("device", DEVICES)
def test_repeated_indices_add_their_gradients(device):
    ids = plait.asarray([2, 2, 0, 2], device=device)
    x = plait.zeros(3, device=device, requires_grad=True)
    plait.take(x, ids).sum().backward()
    assert x.grad.tolist() == [1, 0, 3]
    weight = plait.zeros((3, 2), device=device, requires_grad=True)
    F.embedding(ids, weight).sum().backward()
    assert weight.grad.tolist() == [[1, 1], [0, 0], [3, 3]]


# The kernel's method depends on the width, and on the table's length beside the count of ids.
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("rows", "width", "count"),
    [
        (50, 64, 4000),
        (1, 64, 4000),
        (50, 3, 4000),
        (9000, 3, 300),
        (7, 2500, 40),
        (256, 4, 2049),
        (70_000, 4, 10_001),
    ],
)
def test_embedding_gradients_are_float64_sums_rounded_once(rows, width, count, device):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, rows, count)
    ids[::3] = ids[0]
    upstream = rng.normal(size=(count, width)).astype(np.float32)
    expected = np.zeros((rows, width))
    np.add.at(expected, ids, upstream.astype(np.float64))
    weight = plait.zeros((rows, width), device=device, requires_grad=True)
    F.embedding(ids, weight).backward(plait.asarray(upstream, device=device))
    np.testing.assert_array_equal(weight.grad.numpy(), expected.astype(np.float32))


@pytest.mark.parametrize("device", DEVICES)
def test_long_sums_at_several_outer_positions(device):
    rng = np.random.default_rng(0)
    # Rows are visited from never to thousands of times.
    ids = np.minimum(rng.geometric(0.3, 9001), 39)
    upstream = rng.integers(-9, 10, (3, len(ids), 2)).astype(np.float32)
    expected = np.zeros((3, 40, 2))
    np.add.at(expected, (slice(None), ids), upstream)
    x = plait.zeros(expected.shape, device=device, requires_grad=True)
    plait.take(x, ids, axis=1).backward(plait.asarray(upstream, device=device))
    np.testing.assert_array_equal(x.grad.numpy(), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_twenty_million_ones_add_up(device):
    if IS_SHIM and device != "cpu":
        pytest.skip("too large for the shim")
    places = plait.broadcast_to(plait.asarray([1], device=device), (20_000_000,))
    totals = plait.scatter_add(plait.zeros(2, device=device), places, 1.0)
    assert totals.tolist() == [0, 20_000_000]


@pytest.mark.parametrize("device", DEVICES)
def test_half_sums_may_pass_the_range_of_their_dtype(device):
    x = plait.full(1, -60_000, dtype=plait.float16, device=device)
    assert plait.scatter_add(x, plait.zeros(100_000, dtype=plait.int64), 1).item() == 40_000


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [5, 500])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int64"])
def test_integer_sums_wrap(dtype, length, device):
    rng = np.random.default_rng(0)
    array, values = (rng.integers(-(2**62), 2**62, n).astype(dtype) for n in (length, 40))
    places = rng.integers(-5, 5, 40)
    result = plait.scatter_add(plait.asarray(array, device=device), places, values)
    np.add.at(array, places, values)
    np.testing.assert_array_equal(result.numpy(), array, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [30, 100_000])
@pytest.mark.parametrize("count", [9, 500])
@pytest.mark.parametrize(("dtype", "width"), [("int8", 3), ("int8", 32), ("float16", 12)])
def test_the_last_of_repeated_rows_wins(dtype, width, count, length, device):
    rng = np.random.default_rng(0)
    rows = rng.choice(rng.integers(0, length, count // 2), count)
    values = rng.integers(1, 100, (count, width)).astype(dtype)
    expected = np.zeros((length, width), dtype)
    for row, value in zip(rows, values, strict=True):
        expected[row] = value
    x = plait.zeros(expected.shape, dtype=dtype, device=device)
    x[rows] = values
    np.testing.assert_array_equal(x.numpy(), expected)
    np.testing.assert_array_equal(x[rows].numpy(), expected[rows])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "view",
    [
        np.s_[:, :8],
        np.s_[:, 1:9],
        np.s_[::-1, 4:8],
        np.s_[:, :16:2],
        np.s_[:, 7::-1],
        np.s_[1:, :8],
    ],
)
@pytest.mark.parametrize("pitch", [16, 18])
def test_rows_of_views_that_may_be_misaligned(pitch, view, device):
    array = np.arange(5 * pitch, dtype=np.float32).reshape(5, pitch)
    x = plait.asarray(array, device=device)
    np.testing.assert_array_equal(x[view][[3, 0]].numpy(), array[view][[3, 0]])
    x[view][[1, 2]] = array[view][[1, 2]] = -1
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("device", DEVICES)
def test_many_axes_whose_strides_do_not_merge(device):
    rng = np.random.default_rng(0)
    array = rng.normal(size=(2, 3, 2, 3, 2, 3)).T
    places = rng.integers(-3, 3, (2, 3, 2, 3, 2, 3)).astype(np.int16).T
    x, indices = (plait.asarray(each.T.copy(), device=device).T for each in (array, places))
    np.testing.assert_array_equal(
        plait.take_along_axis(x, indices, axis=4).numpy(), np.take_along_axis(array, places, 4)
    )
    values = rng.normal(size=(2, *array.shape[1:]))
    x[[2, 0]] = array[[2, 0]] = values
    np.testing.assert_array_equal(x.numpy(), array)
    indices[1, 1, 2, 1, 0, 1] = 3
    with pytest.raises(IndexError, match=r"index 3 .* axis 4"):
        plait.take_along_axis(x, indices, axis=4).numpy()


@pytest.mark.parametrize("device", DEVICES)
def test_bytes_index_beyond_127(device):
    x = plait.arange(300, device=device)
    assert plait.take(x, plait.asarray([200], "uint8", device)).item() == 200
    assert plait.take(x, plait.asarray([-56], "int8", device)).item() == 244


@pytest.mark.parametrize("padding_idx", [1, -2])
def test_the_padding_row_is_read_but_not_trained(padding_idx):
    weight = plait.asarray([[1.0], [2.0], [3.0]], requires_grad=True)
    rows = F.embedding(plait.asarray([1, 2, 1]), weight, padding_idx)
    rows.sum().backward()
    assert rows.tolist() == [[2], [3], [2]]
    assert weight.grad.tolist() == [[0], [0], [1]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(7,), (3, 1, 4), (2, 0), (0, 2), (7, 10_001)])
@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_nonzero(shape, dtype, device):
    array = np.random.default_rng(0).choice([0, -0.0, 2, np.nan], shape).astype(dtype)
    tensor = plait.asarray(array, device=device)
    for x, expected in [(tensor, array), (tensor.T, array.T)]:
        found = plait.nonzero(x)
        assert isinstance(found, tuple)
        assert [axis.tolist() for axis in found] == [axis.tolist() for axis in expected.nonzero()]


@pytest.mark.parametrize(("num_classes", "count"), [(-1, 4), (300, 300)])
def test_one_hot(num_classes, count):
    classes = np.array([[3, 0], [1, 1]], np.uint8)
    expected = np.eye(count, dtype=np.int64)[classes]
    np.testing.assert_array_equal(F.one_hot(classes, num_classes).numpy(), expected, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (F.embedding, 10, r"embedding: index 10 .* \[0, 10\)"),
        (F.embedding, -1, r"embedding: index -1 .* \[0, 10\)"),
        (lambda i, x: F.one_hot(i, 3), 3, r"one_hot: index 3 .* \[0, 3\)"),
        (lambda i, x: F.one_hot(i), -1, r"one_hot: index -1 "),
        (lambda i, x: plait.take(x, i), 20, r"take: index 20 .* \[-20, 20\)"),
        (lambda i, x: plait.take(x[:0], i, axis=0), 0, r"take: index 0 .* length 0"),
        (lambda i, x: plait.take_along_axis(x, i), -3, r"take_along_axis: index -3 .* \[-2, 2\)"),
        (lambda i, x: plait.scatter(x, i, 1), 2, r"scatter: index 2 .* axis 1"),
        (lambda i, x: plait.scatter_add(x, i, 1, axis=0), 10, r"scatter_add: index 10 .* axis 0"),
    ],
)
def test_an_index_out_of_range_fails_the_result_alone(function, bad, message, device):
    table = plait.ones((10, 2), device=device)
    with pytest.raises(IndexError, match=message):
        function(plait.asarray([[0, bad]], device=device), table).numpy()
    assert table.sum().item() == 20


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: plait.take(x, x), TypeError, "take: .*float32"),
        (lambda x, i: plait.take(x, i > 0), TypeError, "take: .*bool"),
        (lambda x, i: plait.take(x, i, axis=2), (IndexError, ValueError), "take: .*axis 2"),
        (lambda x, i: plait.take_along_axis(x, i[0]), ValueError, r"take_along_axis: .*\(2,\)"),
        (lambda x, i: plait.take_along_axis(x, i, 0), ValueError, r"take_along_axis: .*\(2, 2\)"),
        (lambda x, i: plait.scatter(x, i, x), ValueError, r"scatter: shape \(2, 3\)"),
        (lambda x, i: plait.nonzero(x[0, 0]), ValueError, "nonzero: .*one axis"),
        (lambda x, i: F.embedding(i, x[0]), ValueError, r"embedding: .*\(3,\)"),
        (lambda x, i: F.embedding(x, x), TypeError, "embedding: .*float32"),
        (lambda x, i: F.embedding(i, x, 2), ValueError, "embedding: padding_idx, 2"),
        (lambda x, i: F.one_hot(x), TypeError, "one_hot: .*float32"),
        (lambda x, i: F.one_hot(i, -2), ValueError, "one_hot: .*-2"),
        (lambda x, i: F.one_hot(i[:0]), ValueError, "one_hot: .*not empty"),
        (lambda x, i: F.one_hot(i, 2**62), ValueError, "one_hot: .*too large"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(plait.zeros((2, 3)), plait.zeros((2, 2), dtype=plait.int64))
