from functools import partial

import numpy as np

import plait
from plait import linalg
from support.case import Case, N, floats
from support.matrices import on_cpu, separated


def embedded(x, offset):
    side = x.shape[-1] + abs(offset)
    return np.reshape([np.diag(row, offset) for row in x], (len(x), side, side))


def windows(x):
    return np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)[:, ::2]


def triangular(module, a, b):
    if module is np.linalg:
        unit = np.triu(a, 1) + np.eye(4)
        return [np.linalg.inv(np.tril(a + 6 * np.eye(4))) @ b, b @ np.linalg.inv(unit)]
    shifted = a.astype("float64") + 6 * plait.eye(4, device=a.device)
    return [
        module.solve_triangular(shifted, b, upper=False).astype(a.dtype),
        module.solve_triangular(a, b, upper=True, left=False, unitriangular=True),
    ]


def least_squares(module, a, b):
    return [np.linalg.pinv(a) @ b if module is np.linalg else module.lstsq(a, b).solution]


SQUARE, TALL, WIDE = separated(N, 4, 4), separated(N, 5, 3), separated(N, 3, 5)
CASES = [
    *(
        Case(
            f"diag_embed{k:+}",
            partial(plait.diag_embed, offset=k),
            partial(embedded, offset=k),
            [floats(N, 4)],
        )
        for k in (-2, 0, 1)
    ),
    Case("diag", lambda x: plait.diag(x, -1), lambda x: np.diag(x, -1), [floats(N)], large=30),
    Case("diag-of-matrix", lambda x: plait.diag(x, 1), lambda x: np.diag(x, 1), [floats(4, 5)]),
    Case("kron", plait.kron, np.kron, [floats(N, 2, 3), floats(4, 2)], large=20),
    Case(
        "sliding_windows", lambda x: plait.sliding_windows(x, 3, 2, 1), windows, [floats(N, 8, 2)]
    ),
    Case(
        "trace",
        lambda x: linalg.trace(x, offset=1),
        lambda x: np.trace(x, 1, -2, -1),
        [floats(N, 4, 5)],
    ),
    Case(
        "cross",
        lambda a, b: linalg.cross(a, b, axis=-2),
        lambda a, b: np.cross(a, b, axis=-2),
        [floats(N, 3, 2), floats(3, 1)],
    ),
    Case(
        "matrix_power",
        lambda x: [linalg.matrix_power(x, n) for n in (1, 6)],
        lambda x: [np.linalg.matrix_power(x, n) for n in (1, 6)],
        [floats(N, 3, 3, low=-1, high=1)],
        slack=4,
    ),
    on_cpu("negative-power", lambda m, a: [m.matrix_power(a, -3)], [SQUARE]),
    on_cpu("det", lambda m, a: [m.det(a)], [SQUARE]),
    on_cpu("slogdet", lambda m, a: m.slogdet(a), [SQUARE]),
    on_cpu("triangular", triangular, [SQUARE, floats(4, 4)]),
    on_cpu("rank", lambda m, a: [m.matrix_rank(a)], [TALL], derivatives=0),
    on_cpu("pinv-tall", lambda m, a: [m.pinv(a)], [TALL]),
    on_cpu("pinv-wide", lambda m, a: [m.pinv(a)], [WIDE]),
    on_cpu("lstsq", least_squares, [TALL, floats(N, 5, 2)]),
]
