"""bfloat16 products and convolutions sum in float32 and round once, whichever code runs them."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F

CASES = {
    "linear": (F.linear, [(3, 50, 130), (70, 130), (70,)]),
    "small_linear": (F.linear, [(5, 33), (7, 33), (7,)]),
    "one_row": (F.linear, [(1, 1100), (1000, 1100)]),
    "matmul": (plait.matmul, [(130, 300), (300, 90)]),
    "transposed": (lambda a, b: a.mT @ b.mT, [(300, 130), (90, 300)]),
    "gaps": (lambda a, b: a[::2, ::3] @ b[:, :90], [(260, 900), (300, 100)]),
    "batch": (plait.matmul, [(3, 128, 96), (3, 96, 100)]),
    "long_sum": (plait.matmul, [(16, 40000), (40000, 8)]),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, padding=1), [(2, 17, 9, 11), (33, 17, 3, 3), (33,)]),
    "few_channels": (lambda x, w: F.conv2d(x, w, stride=2), [(3, 3, 70, 180), (8, 3, 5, 5)]),
    "many_pixels": (F.conv2d, [(5, 4, 70, 70), (4, 4, 3, 3)]),
    "pointwise": (lambda x, w: F.conv2d(x, w, stride=2), [(2, 5, 8, 8), (6, 5, 1, 1)]),
    "depthwise": (lambda x, w: F.conv2d(x, w, groups=24), [(2, 24, 9, 9), (24, 1, 3, 3)]),
    "grouped": (lambda x, w: F.conv2d(x, w, dilation=2, groups=3), [(2, 9, 9, 9), (6, 3, 3, 3)]),
    "wide_padding": (lambda x, w: F.conv2d(x, w, padding=3), [(2, 4, 5, 5), (4, 4, 2, 2)]),
}


@pytest.mark.parametrize("wrap", [lambda f: f, plait.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_float64_rounded(name, wrap):
    function, shapes = CASES[name]
    plait.manual_seed(0)
    inputs = [plait.randn(shape).astype(plait.bfloat16) for shape in shapes]
    cotangent = plait.randn(function(*inputs).shape).astype(plait.bfloat16)

    def results(dtype):
        leaves = [x.astype(dtype).detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        return [y.detach(), *plait.grad(y, leaves, cotangent.astype(dtype))]

    for got, exact in zip(wrap(results)(plait.bfloat16), results(plait.float64), strict=True):
        assert got.dtype == plait.bfloat16
        slack = 1e-5 * abs(exact).max().item()
        np.testing.assert_allclose(got.astype(plait.float64).numpy(), exact.numpy(), 2**-8, slack)
