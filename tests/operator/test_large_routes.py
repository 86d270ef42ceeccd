"""The routes that large inputs take through sorts, scatters, copies and products."""

import itertools

import numpy as np
import pytest

import plait
from plait.nn import functional as F


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8"])
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [1, 7, 100, 3000])
def test_topk_is_the_start_of_a_stable_sort(dtype, largest, k):
    rng = np.random.default_rng(k)
    x = rng.standard_normal((4, 3000)) * (1e18 if dtype == "int64" else 30)
    x[1] = x[1].round(-1)
    if dtype.startswith("float"):
        x[2, ::50], x[3, 5:] = np.nan, np.nan
    x = x.astype(dtype)
    ranks = np.array([np.unique(line, return_inverse=True)[1] for line in x])
    order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    values, positions = plait.topk(plait.asarray(x), k, largest=largest)
    np.testing.assert_array_equal(positions.numpy(), order)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("reduce", "ufunc"), [("sum", np.add), ("max", np.maximum)])
def test_scatters_along_each_axis(axis, reduce, ufunc):
    rng = np.random.default_rng(0)
    x, values = rng.integers(-99, 99, (2, 9, 70, 130)).astype(np.float32)
    indices = rng.integers(-x.shape[axis], x.shape[axis], x.shape)
    places = list(np.indices(x.shape))
    places[axis] = indices
    found = plait.scatter_reduce(*map(plait.asarray, (x, indices, values)), reduce, axis=axis)
    ufunc.at(x, tuple(places), values)
    np.testing.assert_array_equal(found.numpy(), x)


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


@pytest.mark.parametrize("rows", [9, 16, 31, 48, 60])
def test_a_few_dozen_rows_by_a_large_weight(rows):
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.standard_normal(shape) for shape in [(rows, 300), (901, 300), (901,)])
    tensors = [plait.asarray(each, dtype=plait.float32) for each in (x, weight, bias)]
    found = plait.compile(lambda *given: F.relu(F.linear(*given)))(*tensors)
    np.testing.assert_allclose(found.numpy(), np.maximum(x @ weight.T + bias, 0), atol=2e-4)


@pytest.mark.parametrize("layout", [plait.contiguous_format, plait.channels_last])
def test_a_convolution_of_patches(layout):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in [(2, 3, 8, 15), (7, 3, 4, 5), (2, 7, 2, 3)]]
    images, weight, seed = (
        plait.asarray(x, dtype=plait.float32, requires_grad=True) for x in arrays
    )
    result = F.conv2d(images.contiguous(memory_format=layout), weight, stride=(4, 5))
    result.backward(seed.detach())
    patches = arrays[0].reshape(2, 3, 2, 4, 3, 5)
    for found, expected in [
        (result.detach(), np.einsum("nchiwj,ocij->nohw", patches, arrays[1])),
        (weight.grad, np.einsum("nchiwj,nohw->ocij", patches, arrays[2])),
        (images.grad, np.einsum("nohw,ocij->nchiwj", arrays[2], arrays[1]).reshape(2, 3, 8, 15)),
    ]:
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample_agrees_with_one_slice_of_a_volume(padding, align_corners):
    """Volumes are sampled by simpler operators, which also give their gradients."""
    rng = np.random.default_rng(0)
    images = plait.asarray(rng.standard_normal((2, 5, 6, 7)), requires_grad=True)
    points = rng.uniform(-2.5, 2.5, (2, 9, 11, 2))
    points[0, 0, :2, 0] = -1, 1
    grid = plait.asarray(points, requires_grad=True)
    seed = plait.asarray(rng.standard_normal((2, 5, 9, 11)))

    def flat(grid):
        return F.grid_sample(images, grid, "bilinear", padding, align_corners)

    def deep(grid):
        places = F.pad(grid, (0, 1))[:, None]
        return F.grid_sample(images[:, :, None], places, "bilinear", padding, align_corners)[
            :, :, 0
        ]

    gradients = [plait.grad((sample(grid) * seed).sum(), [images, grid]) for sample in (flat, deep)]
    for found, expected in zip(*gradients, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-13)
    points[0, 1, :3, 0] = np.inf, -np.inf, np.nan
    sampled = [sample(plait.asarray(points)).detach().numpy() for sample in (flat, deep)]
    np.testing.assert_allclose(*sampled, atol=1e-14)


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 3, 1), ((1, 3), 1, 2)])
def test_a_float64_depthwise_convolution_is_a_diagonal_one(stride, padding, dilation):
    rng = np.random.default_rng(0)
    leaves = images, weight, bias = [
        plait.asarray(rng.standard_normal(shape), requires_grad=True)
        for shape in [(3, 19, 21, 14), (19, 1, 3, 2), (19,)]
    ]

    def results(filters, groups):
        result = F.conv2d(images, filters, bias, stride, padding, dilation, groups)
        return [result.detach(), *plait.grad(plait.sin(result).sum(), leaves)]

    diagonal = weight * plait.eye(19)[:, :, None, None]
    for found, expected in zip(results(weight, 19), results(diagonal, 1), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-10)


def test_extremes_over_axes_that_lie_apart():
    array = np.random.default_rng(0).integers(0, 50, (9, 3, 20, 30)).astype(np.float32)
    array[4, 1, 5, 6] = np.nan
    x = plait.asarray(array)
    np.testing.assert_array_equal(x.min(axis=(0, 2, 3)).numpy(), array.min((0, 2, 3)))
    x = x[:, ::2].copy().requires_grad_()
    x.max(axis=(0, 2, 3)).sum().backward()
    wins = array[:, ::2] == 49
    np.testing.assert_allclose(x.grad.numpy(), wins / wins.sum((0, 2, 3), keepdims=True), rtol=1e-6)


def test_eye_of_every_small_shape():
    for rows, columns, k in itertools.product(range(4), range(4), range(-4, 5)):
        np.testing.assert_array_equal(plait.eye(rows, columns, k).numpy(), np.eye(rows, columns, k))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("first", [(0, 0), (1, 0)])
def test_padding_of_many_samples(mode, first):
    array = np.random.default_rng(0).standard_normal((70, 3, 20, 31), np.float32)
    widths = [first, (0, 0), (0, 2), (3, 1)]
    found = plait.pad(plait.asarray(array), widths, mode=mode)
    np.testing.assert_array_equal(found.numpy(), np.pad(array, widths, mode))


@pytest.mark.parametrize("scatter", [plait.scatter, plait.scatter_add])
def test_no_index_lies_within_an_empty_axis(scatter):
    x, indices = plait.ones((2, 0)), plait.zeros((2, 3), dtype=plait.int64)
    assert scatter(x, indices[:, :0], 1.0).shape == (2, 0)
    with pytest.raises(IndexError, match="out of"):
        scatter(x, indices, 1.0).numpy()
