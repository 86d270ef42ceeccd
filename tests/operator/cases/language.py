import numpy as np

import plait
from plait.nn import functional as F
from support.attention import attention
from support.case import Case, Input, N, floats
from support.references import log_softmax


def bounded(query, key, value, first, last):
    places = np.arange(key.shape[2])
    is_seen = (places >= first[..., None]) & (places <= last[..., None])
    return attention(query, key, value, is_seen[:, None], enable_gqa=True)


def linear_loss(reduction):
    def reference(x, weight, target):
        chosen = np.take_along_axis(log_softmax(x @ weight.T, -1), target[..., None], -1)[..., 0]
        losses = np.where(target == 3, 0, -chosen)
        if reduction == "mean":
            with np.errstate(invalid="ignore"):
                return losses.sum() / np.sum(target != 3)
        return losses if reduction == "none" else losses.sum()

    return Case(
        f"linear_cross_entropy-{reduction}",
        lambda *inputs: F.linear_cross_entropy(*inputs, 3, reduction),
        reference,
        [floats(2, N, 6), floats(7, 6), bounds(2, N, low=0, high=7)],
        large=1500,
        dtypes=("float64", "float32"),
        slack=2,
    )


def bounds(*shape, low, high):
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape))


CASES = [
    *map(linear_loss, ("mean", "sum", "none")),
    Case(
        "bounded_attention-windows",
        F.bounded_attention,
        bounded,
        [
            floats(2, 4, N, 8),
            floats(2, 2, 9, 8),
            floats(2, 2, 9, 5),
            bounds(2, N, low=-1, high=6),
            bounds(1, N, low=2, high=12),
        ],
        slack=2,
    ),
    Case(
        "bounded_attention-one-position",
        F.bounded_attention,
        bounded,
        [
            floats(2, 6, 1, 8),
            floats(2, 2, N, 8),
            floats(2, 2, N, 5),
            bounds(2, 1, low=0, high=2),
            bounds(2, 1, low=1, high=290),
        ],
        slack=2,
    ),
    Case(
        "int8_linear",
        lambda x, weight, scale, bias: F.int8_linear(x, weight.astype(plait.int8), scale, bias),
        lambda x, weight, scale, bias: x @ (weight * scale[:, None]).T + bias,
        [floats(N, 37), bounds(19, 37, low=-9, high=10), floats(19), floats(19)],
    ),
]
