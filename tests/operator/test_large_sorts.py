"""The CPU's shortcuts for `topk` and `unique` on large inputs, against NumPy."""

import numpy as np
import pytest

import plait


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


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_unique_of_integers_in_a_narrow_range(dtype):
    a = np.random.default_rng(9).integers(-50, 50, (40, 30)).astype(dtype) // 3 * 3
    expected = np.unique(a, return_index=True, return_inverse=True, return_counts=True)
    for found, wanted in zip(plait.unique_all(plait.asarray(a)), expected, strict=True):
        np.testing.assert_array_equal(found.numpy().ravel(), wanted.ravel())
