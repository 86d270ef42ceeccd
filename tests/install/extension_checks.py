"""Checks the example extension on one device: extension_checks.py LIBRARY DEVICE

It has a process of its own, since a library cannot be unloaded and the operator harness wants a
case for every registered operator.
"""

import pickle
import sys

import numpy as np
import pytest

import plait


def reference(x, decay, reverse=False):
    """As a product with a triangular matrix of powers, in float64."""
    steps = np.arange(x.shape[-1])
    weights = np.triu(decay ** abs(steps[:, None] - steps).astype(np.float64))
    return x.astype(np.float64) @ (weights.T if reverse else weights)


def assert_close(actual, expected, tolerance=1e-12):
    actual = actual.astype(plait.float64).numpy()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def check_values(function, device, rng):
    for shape in (7,), (2, 3, 5), (3000, 40), (0, 4), (4, 0):
        x = rng.normal(size=shape)
        tensor = plait.asarray(x, device=device)
        assert_close(function(tensor), reference(x, 0.99))
        assert_close(function(tensor.T, decay=0.5, reverse=True), reference(x.T, 0.5, True))
    for dtype, tolerance in (plait.float32, 1e-6), (plait.float16, 1e-3), (plait.bfloat16, 1e-2):
        tensor = plait.asarray(rng.normal(size=(3, 9)), dtype=dtype, device=device)
        result = function(tensor, 0.8)
        assert (result.dtype, result.device) == (dtype, tensor.device)
        assert_close(result, reference(tensor.astype(plait.float64).numpy(), 0.8), tolerance)


def check_derivatives(function, device, rng):
    def loss(x):
        return (function(x, 0.7) ** 3).sum()

    def slope_squared(x):
        return (plait.grad(loss(x), [x], create_graph=True)[0] ** 2).sum()

    def at(values):
        return plait.asarray(values, device=device, requires_grad=True)

    point, steps = rng.normal(size=(2, 3)), 1e-6 * np.eye(6).reshape(6, 2, 3)
    for scalar in loss, slope_squared:
        rises = [scalar(at(point + h)).item() - scalar(at(point - h)).item() for h in steps]
        x = at(point)
        assert_close(plait.grad(scalar(x), [x])[0], np.reshape(rises, (2, 3)) / 2e-6, 1e-6)


def check_compiled(function, device, rng):
    def step(x):
        x.grad = None
        y = function(x, 0.5) * function(x, 0.5) + function(x, 0.25)
        y.sum().backward()
        return y.detach(), x.grad

    for static in False, True:
        compiled = plait.compile(step, static=static)
        for _ in range(4):
            x = plait.asarray(rng.normal(size=(3, 6)), device=device, requires_grad=True)
            for actual, expected in zip(compiled(x), step(x), strict=True):
                assert_close(actual, expected.numpy())

    # Equal calls merge, and one with other attributes stays.
    thrice = plait.compile(lambda x: function(x, 0.5) * function(x, 0.5) + function(x, 0.25))
    assert thrice.plan(x.detach()).count("discounted_sum") == 2

    # The two calls are equal at first, and must come apart when the decay changes.
    from_a_variable = plait.compile(lambda x: function(x, decay) + function(x, 0.1))
    from_an_argument = plait.compile(function, static=True)
    values = x.detach().numpy()
    for decay in 0.1, 0.1, 0.2, 0.3, 0.4, 0.5, 0.1, 0.6:
        assert_close(from_a_variable(x), reference(values, decay) + reference(values, 0.1))
        assert_close(from_an_argument(x, decay), reference(values, decay))
    assert from_a_variable.compile_count <= 3


def check_errors(function, device):
    x = plait.ones(3, device=device)
    with pytest.raises(ValueError, match=r"discounted_sum.*decay must lie in \[0, 1\].* 1.5"):
        function(x, 1.5)
    with pytest.raises(ValueError, match="x needs an axis"):
        function(x[0])
    with pytest.raises(TypeError, match=r"discounted_sum.*int64"):
        function(x.astype(plait.int64))
    with pytest.raises(TypeError, match="discounted_sum"):
        function(x, 0.5, True)


def main(library, device):
    function = plait.load_library(library).discounted_sum
    rng = np.random.default_rng(0)
    check_values(function, device, rng)
    check_derivatives(function, device, rng)
    check_compiled(function, device, rng)
    check_errors(function, device)
    assert "y[i] = x[i] + decay" in function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function
    print("All is well on", device)


if __name__ == "__main__":
    main(*sys.argv[1:])
