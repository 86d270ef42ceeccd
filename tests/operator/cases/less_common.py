from functools import partial

import numpy as np

from plait.nn import functional as F
from support.case import Case, N, floats, positive, spaced


def elementwise(name, reference, *settings):
    function = getattr(F, name)
    return Case(name, lambda x: function(x, *settings), reference, [floats(N, 13)])


def loss(name, reference, *inputs, **options):
    function = partial(getattr(F, name), reduction="sum", **options)
    return Case(name, function, lambda *arrays: reference(*arrays).sum(), list(inputs))


def gaussian(x, y, v):
    return (np.log(2 * np.pi * v[:, None]) + (x - y) ** 2 / v[:, None]) / 2


def poisson(x, y):
    return np.exp(x) - y * x + (y > 1) * (y * np.log(y) - y + np.log(2 * np.pi * y) / 2)


def local_response(x):
    squares = [(x[:, max(c - 2, 0) : c + 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (2 + 0.5 * np.stack(squares, 1) / 4) ** 0.75


def only_maxima(x):
    blocks = x.reshape(len(x), 2, 2, 2, 3, 2)
    return np.where(blocks == blocks.max((3, 5), keepdims=True), blocks, 0).reshape(x.shape)


CASES = [
    elementwise("threshold", lambda x: np.where(x > 0.25, x, 3), 0.25, 3),
    elementwise("hardshrink", lambda x: x * (abs(x) > 0.5)),
    elementwise("softshrink", lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0)),
    elementwise("tanhshrink", lambda x: x - np.tanh(x)),
    loss("gaussian_nll_loss", gaussian, floats(N, 4), floats(N, 4), positive(N), full=True),
    loss("poisson_nll_loss", poisson, floats(N, 4), positive(N, 4), full=True),
    loss("soft_margin_loss", lambda x, y: np.log1p(np.exp(-x * y)), floats(N, 4), floats(N, 4)),
    Case(
        "bilinear",
        F.bilinear,
        lambda a, b, w, bias: np.einsum("ni,oij,nj->no", a, w, b) + bias,
        [floats(N, 3), floats(N, 4), floats(2, 3, 4), floats(2)],
    ),
    Case(
        "local_response_norm",
        lambda x: F.local_response_norm(x, 4, 0.5, k=2),
        local_response,
        [floats(N, 6, 3)],
    ),
    Case(
        "max_unpool2d",
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        only_maxima,
        [spaced(1, 2, 4, 6)],
        broadcasts=False,
    ),
]
