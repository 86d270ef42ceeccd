"""`x[key]` and `x[key] = value` against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import plait
from support.devices import ACCELERATOR, DEVICES

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
WIDE_SLICES = [slice(None), slice(None, None, -1), slice(1, None), slice(None, None, 2)]


@st.composite
def keys(draw, shape):
    """A valid subscript for `shape`, of NumPy and Python objects."""
    common = draw(st.sampled_from([(4,), (3, 2), (2,), (2, 3), ()]))
    count = common[-1] if common else draw(st.integers(0, 3))

    def integers(length):
        own = [
            draw(st.sampled_from([side, side, 1])) for side in common[draw(st.integers(0, 1)) - 2 :]
        ]
        dtype = draw(st.sampled_from([np.int64, np.int32, np.int8]))
        return draw(hnp.arrays(dtype, tuple(own), elements=st.integers(-length, length - 1)))

    def mask(lengths):
        order = draw(st.permutations(range(math.prod(lengths))))
        trues = count if count <= len(order) else 1
        return (np.array(order) < trues).reshape(lengths)

    key, axis, has_ellipsis = [], 0, False
    while axis < len(shape):
        kinds = ["array", "slice", "integer", "mask", "array", "slice", "new", "true", "..."]
        kind = draw(st.sampled_from(kinds))
        if kind in ("new", "true"):
            key.append(None if kind == "new" else True)
        elif kind == "..." and not has_ellipsis:
            key.append(...)
            has_ellipsis = True
            axis += draw(st.integers(0, len(shape) - axis))
        elif kind == "mask" and 0 not in shape[axis:]:
            key.append(mask(shape[axis : axis + draw(st.integers(1, 3))]))
            axis += key[-1].ndim
        else:
            length = shape[axis]
            if kind == "array" and length > 0:
                key.append(integers(length))
            elif kind == "integer" and length > 0:
                key.append(draw(st.integers(-length, length - 1)))
            else:
                key.append(draw(st.sampled_from(WIDE_SLICES) | st.slices(length)))
            axis += 1
    if key and not has_ellipsis and draw(st.booleans()):
        key.pop()
    return tuple(key)


@st.composite
def cases(draw):
    """Distinct values, a key, a function that lays a tensor out, and the key as Plait gets it."""
    # Left to itself, Hypothesis spends most examples on scalars and empty arrays.
    ndim = draw(st.sampled_from([4, 3, 5, 4, 3, 2, 1, 0]))
    shape = tuple(draw(st.sampled_from([3, 2, 4] * 5 + [1, 1, 0])) for _ in range(ndim))
    order = draw(st.permutations(range(len(shape))))
    flipped = draw(st.sampled_from([(), tuple(range(len(shape)))[-1:]]))
    key = draw(keys(shape))
    form = draw(st.sampled_from([plait.asarray, np.asarray, np.ndarray.tolist]))

    def lay_out(x):
        stored = plait.ascontiguousarray(plait.permute_dims(plait.flip(x, flipped), order)).copy()
        return plait.flip(plait.permute_dims(stored, np.argsort(order).tolist()), flipped)

    converted = tuple(form(item) if isinstance(item, np.ndarray) else item for item in key)
    return np.arange(math.prod(shape), dtype=np.float64).reshape(shape), key, lay_out, converted


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(array), strict=True)


def weights_like(array):
    return np.arange(1.0, np.size(array) + 1).reshape(np.shape(array))


@seeded
@given(cases())
def test_reading_and_its_gradient(case):
    array, key, lay_out, converted = case
    x = plait.asarray(array, requires_grad=True)
    picked = lay_out(x)[converted]
    assert_same(picked, array[key])

    weights = weights_like(array[key])
    picked.backward(plait.asarray(weights))
    expected = np.zeros(array.size)
    np.add.at(expected, np.ravel(array[key]).astype(int), weights.ravel())
    assert_same(x.grad, expected.reshape(array.shape))


@seeded
@given(cases(), st.booleans(), st.data())
def test_assignment_and_its_gradients(case, tracked, data):
    array, key, lay_out, converted = case
    places = np.asarray(array[key]).astype(int)
    first_axis = data.draw(st.integers(0, places.ndim))
    shape = [data.draw(st.sampled_from([side, 1])) for side in places.shape[first_axis:]]
    values = -weights_like(np.empty(shape))
    # NumPy leaves the winner among repeated indices open, so the model writes one by one.
    expected = array.copy()
    for place, value in zip(places.flat, np.broadcast_to(values, places.shape).flat, strict=True):
        expected.flat[place] = value

    x = plait.asarray(array, requires_grad=tracked)
    source = plait.asarray(values, requires_grad=tracked)
    target = lay_out(x)
    target[converted] = source
    assert_same(target, expected)
    if tracked:
        # Every value is distinct, so each result shows where it came from.
        weights = weights_like(array)
        target.backward(plait.asarray(weights))
        assert_same(x.grad, np.where(expected == array, weights, 0))
        shares = [weights[expected == value].sum() for value in values.flat]
        assert_same(source.grad, np.array(shares, dtype=np.float64).reshape(shape))


@seeded
@given(cases(), st.sampled_from(["bool", "int8", "float16", "float32", "int64"]))
def test_every_width_of_element(case, dtype):
    array, key, lay_out, converted = case
    array = (array % 3).astype(dtype)
    x = lay_out(plait.asarray(array))
    assert_same(x[converted], array[key])
    x[converted] = 5
    array = np.array(array)
    array[key] = 5
    assert_same(x, array)


@pytest.mark.parametrize(
    "key",
    [
        (),
        [],
        [[]],
        False,
        np.True_,
        (0, False),
        np.int16(-1),
        range(2),
        ((0, 1), (2, 0)),
        [True, False],
        np.array([1, 0], np.uint8),
        np.array([1, 0], np.uint64),
        np.array([1, 0], ">i4"),
        slice(-(10**30), 10**30, 10**30),
        slice(None, None, -(10**30)),
        (slice(None), [0], ..., [1]),
    ],
    ids=repr,
)
def test_unusual_keys(key):
    array = np.arange(24).reshape(2, 3, 4)
    assert_same(plait.asarray(array)[key], array[key])


@pytest.mark.parametrize(
    "value", [[0.1, 0.2], np.array([3, 4], np.uint16), [[[0.1]]], 0.1], ids=repr
)
@pytest.mark.parametrize("key", [1, [1], slice(1)], ids=repr)
def test_unusual_values(key, value):
    array = np.zeros((2, 2))
    x = plait.asarray(array)
    x[key] = value
    array[key] = np.squeeze(value)
    assert_same(x, array)


def test_only_basic_indices_give_views():
    x = plait.zeros((2, 3))
    x[..., 1][0] = 1
    x[()][1, 0] = 2
    x[[0]][0] = 3
    assert x.tolist() == [[0, 1, 0], [2, 0, 0]]


def test_a_value_or_index_may_overlap_the_destination():
    x = plait.asarray([1, 2, 3, 0])
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[[1, 2, 3]] = x[:3]
    assert x.tolist() == [0, 0, 1, 2]


def test_large_assignments_keep_the_last_value():
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 101, 3000), rng.normal(size=(3000, 64))
    expected = np.zeros((101, 64))
    for row, value in zip(rows, values, strict=True):
        expected[row] = value
    x = plait.asarray(np.zeros((101, 64)))
    x[rows] = values
    assert_same(x, expected)
    assert_same(x[rows], expected[rows])


def test_changing_the_indices_later_leaves_the_gradient_alone():
    x, indices = plait.zeros(3, requires_grad=True), plait.asarray([2, 2, 0, 2])
    total = x[indices].sum()
    indices[...] = 1
    total.backward()
    assert x.grad.tolist() == [1, 0, 3]


def test_rows_of_channels_last_images_stay_channels_last():
    images = plait.permute_dims(plait.zeros((4, 5, 6, 3)), (0, 3, 1, 2))
    assert images[[3, 1]].strides == images.strides


@pytest.mark.parametrize("index_device", ["cpu", "cpu:1", ACCELERATOR])
def test_indices_may_lie_on_a_cpu(index_device):
    array = np.arange(6.0).reshape(3, 2)
    x = plait.asarray(array, device=ACCELERATOR)
    rows = plait.asarray([2, 0], device=index_device)
    mask = plait.asarray([False, True, True], device=index_device)
    assert_same(x[rows, [0, 1]], array[[2, 0], [0, 1]])
    assert_same(x[mask], array[1:])
    x[mask] = 7
    x[rows] = plait.asarray([8, 9])
    assert x.tolist() == [[8, 9], [7, 7], [8, 9]]


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_assignment_changes_nothing(device, tracked):
    x = plait.ones(3, device=device, requires_grad=tracked) * 2
    with pytest.raises(IndexError, match=r"index -4 .* \[-3, 3\)"):
        x[plait.asarray([0, 1, -4], device=device)] = 5
        plait.synchronize()
    assert x.tolist() == [2, 2, 2]
    x[[1]] = 6
    assert x.tolist() == [2, 6, 2]


def test_one_value_through_a_mask_reads_nothing_on_the_host():
    # A read of this mask would raise at once.
    x = plait.ones(2, device="sim:0")
    mask = x[plait.asarray([0, 2], device="sim:0")] > 0
    x[mask] = 3
    with pytest.raises(IndexError, match="index 2"):
        plait.synchronize()


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ((0, 3), IndexError, r"index 3 .* axis 1 .* \[-3, 3\)"),
        ((None, 0, [0, 3]), IndexError, r"index 3 .* axis 1 .* \[-3, 3\)"),
        ([-(2**63)], IndexError, f"index {-(2**63)} "),
        (10**30, IndexError, f"index {10**30} "),
        (-(2**63), IndexError, f"index {-(2**63)} "),
        (np.array([2**64 - 1], np.uint64), IndexError, f"index {2**64 - 1} "),
        ((slice(0), [5]), IndexError, "index 5 "),
        ((0, 0, 0), IndexError, "too many indices"),
        ((..., ...), IndexError, "one ellipsis"),
        ([True], IndexError, r"mask of shape \(1,\)"),
        (([0, 1], [0, 1, 2]), IndexError, r"\(2,\) and \(3,\)"),
        (1.0, IndexError, "float"),
        ("0", IndexError, "str"),
        ([0.5], IndexError, "float64"),
        ([[0], [0, 1]], IndexError, "list"),
        ([None], IndexError, "list"),
        (plait.zeros(1), IndexError, "float32"),
        (slice(0.5), TypeError, "float"),
        (slice(None, None, 0), ValueError, "step"),
        ((None,) * 100, ValueError, "at most 64 axes"),
    ],
)
def test_bad_keys(key, error, message):
    x = plait.ones((2, 3))
    with pytest.raises(error, match=message):
        x[key]
        plait.synchronize()
    with pytest.raises(error, match=message):
        x[key] = 0
        plait.synchronize()
    assert x.numpy().all()


def test_bad_assignments():
    with pytest.raises(ValueError, match=r"index_assign: shape \(3,\) .* \(2,\)"):
        plait.zeros(3)[[0, 1]] = [1, 2, 3]
    with pytest.raises(ValueError, match=r"index_assign: .*300"):
        plait.zeros(3, dtype=plait.uint8)[[0]] = 300
    with pytest.raises(TypeError, match="object"):
        plait.zeros(3)[0] = None
    with pytest.raises(ValueError, match="share memory"):
        plait.broadcast_to(plait.zeros(1), (3,))[[0]] = 1
    with pytest.raises(RuntimeError, match="leaf"):
        plait.zeros(3, requires_grad=True)[[0]] = 1
    with pytest.raises(ValueError, match="indices on sim:0 cannot index a tensor on cpu"):
        plait.zeros(3)[plait.asarray([0], device="sim:0")] = 1
