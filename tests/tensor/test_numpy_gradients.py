"""Going through NumPy never drops a gradient, or copies against `copy=False`, without a word."""

from collections import deque

import numpy as np
import pytest

import plait


@pytest.mark.parametrize(
    "function",
    [
        np.abs,
        np.asarray,
        np.mean,
        np.linalg.norm,
        lambda w: np.array([w[0], w[1]]),
        lambda w: np.concatenate([np.ones(2), w]),
        lambda w: np.clip(np.ones(2), a_min=0, a_max=w),
        lambda w: np.copyto(np.ones(2), w),
        lambda w: plait.asarray(deque([w[0], w[1]])),
    ],
)
def test_numpy_refuses_to_drop_a_gradient(function):
    w = plait.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match=r"drop the gradient.*x\.detach\(\)"):
        function(w)
    function(w.detach())
    with plait.no_grad():
        function(w)


def test_results_with_no_gradient_are_given():
    w = plait.asarray([1.0, 3.0], requires_grad=True)
    assert (np.argmax(w), np.shape(w), np.allclose(w, [1, 3])) == (1, (2,), True)
    assert np.zeros_like(w).tolist() == [0, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda w: [w[0], 3 * w[1], 5.0],
        lambda w: [5.0, w[0], 3 * w[1]],
        lambda w: ([2, 3], (w[0], 3 * w[1])),
        lambda w: [np.array([2, 3], np.float32), w * plait.asarray([1, 3])],
    ],
)
def test_a_list_keeps_the_gradients_of_its_tensors(build):
    w = plait.ones(2, requires_grad=True)
    total = plait.asarray(build(w)).sum()
    total.backward()
    assert (total.item(), total.dtype, w.grad.tolist()) == (9, plait.float32, [1, 3])


def test_copy_false_shares_memory():
    array = np.zeros((2, 3), np.float32)
    x = plait.asarray(array.T, plait.float32, "cpu", copy=False)
    tracked = plait.asarray(x, requires_grad=True, copy=False)
    array[0, 1] = 7
    assert x[1, 0] == tracked[1, 0] == 7
    assert (x.requires_grad, tracked.requires_grad) == (False, True)
    assert plait.asarray(x, copy=False) is x


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([1.0], {}),
        (1.0, {}),
        (np.broadcast_to(1.0, 3), {}),
        (np.ones(3), {"dtype": "float32"}),
        (plait.ones(3), {"dtype": "float64"}),
        (plait.ones(3), {"device": "cpu:1"}),
    ],
)
def test_copy_false_refuses_a_copy(data, options):
    with pytest.raises(ValueError, match="needs a copy"):
        plait.asarray(data, copy=False, **options)
