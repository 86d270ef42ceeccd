from functools import partial

import numpy as np

import plait
from plait.nn import functional as F
from support.case import Case, N, bools, floats, integers


def like_numpy(name, label, first, second, large=300, **arguments):
    function, reference = (partial(getattr(each, name), **arguments) for each in (plait, np))
    return Case(f"{name}-{label}", function, reference, [floats(*first), floats(*second)], large)


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def exact_matmul(label, first, second):
    return Case(f"matmul-{label}", plait.matmul, np.matmul, [first, second], dtypes=("float32",))


CASES = [
    like_numpy("matmul", "rows", (N, 37), (37, 19)),
    like_numpy("matmul", "depth", (13, N), (N, 19)),
    like_numpy("matmul", "columns", (13, 37), (37, N)),
    like_numpy("matmul", "aliasing", (N, 256), (256, 256), large=131),
    like_numpy("matmul", "vector-vector", (N,), (N,)),
    like_numpy("matmul", "vector-batch", (N,), (4, N, 5)),
    like_numpy("matmul", "batch-vector", (4, 5, N), (N,)),
    like_numpy("matmul", "small-items", (N, 2, 3), (N, 3, 4), large=3000),
    like_numpy("matmul", "batches", (N, 2, 9, 17), (N, 2, 17, 11)),
    like_numpy("matmul", "large-items", (3, N, 130), (3, 130, 120)),
    like_numpy("matmul", "shared-right", (N, 2, 9, 17), (17, 11)),
    like_numpy("matmul", "shared-left", (1, 9, 17), (N, 2, 17, 11)),
    like_numpy("matmul", "crossed-batches", (N, 1, 9, 17), (4, 17, 11), large=40),
    like_numpy("matmul", "many-items", (N, 1, 2), (N, 2, 2), large=70_000),
    like_numpy("matmul", "single-rows", (N, 1, 17), (17, 11)),
    exact_matmul("int64", integers(2, N, 17), integers(17, 11)),
    exact_matmul("int8", integers(5, N, dtype="int8"), integers(N, 7, dtype="int8")),
    exact_matmul("promoted", integers(5, N, dtype="int8"), integers(N, 7, low=0, dtype="uint8")),
    exact_matmul("bool", bools(5, N), bools(N, 7)),
    like_numpy("outer", "vectors", (N,), (7,)),
    like_numpy("tensordot", "none", (N, 2), (4,), axes=0),
    like_numpy("tensordot", "last-two", (5, N, 4), (N, 4, 6), axes=2),
    like_numpy("tensordot", "listed", (4, 5, N), (N, 6, 4, 2), axes=([-1, 0], [0, 2])),
    Case("vecdot", plait.vecdot, lambda a, b: (a * b).sum(-1), [floats(4, 1, N), floats(5, N)]),
    Case(
        "vecdot-axis",
        partial(plait.vecdot, axis=-2),
        lambda a, b: (a * b).sum(-2),
        [floats(2, N, 5), floats(N, 1)],
    ),
    Case("linear", F.linear, linear, [floats(N, 37), floats(19, 37), floats(19)]),
    Case("linear-features", F.linear, linear, [floats(5, N), floats(19, N), floats(19)]),
    Case("linear-outputs", F.linear, linear, [floats(11, 7), floats(N, 7), floats(N)], 2500),
    Case("linear-batches", F.linear, linear, [floats(N, 1, 4, 37), floats(19, 37), floats(19)]),
    Case("linear-vector", F.linear, linear, [floats(N), floats(19, N), floats(19)]),
    Case("linear-no-bias", F.linear, linear, [floats(2, N, 37), floats(19, 37)]),
]
