import numpy as np

import plait
from plait.nn import functional as F
from support.case import Case, N, floats, integers, spaced

REDUCERS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "max": np.max, "min": np.min}


def reduced(x, indices, values, reduce, include_self):
    result = x.copy()
    for row, column in np.ndindex(x.shape):
        given = list(values[row, indices[row] % x.shape[1] == column])
        if given:
            total = REDUCERS[reduce](given + [x[row, column]] * include_self)
            result[row, column] = total if x.dtype.kind == "f" else np.floor(total)
    return result


def scatter_reduce(reduce, include_self, whole=False):
    return Case(
        f"{reduce}-{'with' if include_self else 'without'}-self" + "-int64" * whole,
        lambda *inputs: plait.scatter_reduce(*inputs, reduce, include_self=include_self),
        lambda *inputs: reduced(*inputs, reduce, include_self),
        [
            integers(N, 5) if whole else floats(N, 5),
            integers(N, 9, low=-5, high=5),
            integers(N, 9) if whole else spaced(N, 9),
        ],
        large=12,
        dtypes=("float32",) if whole else Case.dtypes,
    )


def added(x, indices, values):
    result = x.copy()
    np.add.at(result, (slice(None), indices), values)
    return result


def bags(rows_of_bags, weight, mode, scales=None):
    result = np.zeros((len(rows_of_bags), weight.shape[1]))
    for bag, ids in enumerate(rows_of_bags):
        rows = weight[ids] * (1 if scales is None else scales[bag][:, None])
        if (ids != 2).any():
            result[bag] = REDUCERS[mode](rows[ids != 2], 0)
    return result


def bags_of_matrix(mode):
    return Case(
        f"embedding_bag-{mode}",
        lambda ids, weight: F.embedding_bag(ids, weight, mode=mode, padding_idx=-4),
        lambda ids, weight: bags(ids, weight, mode),
        [integers(N, 3, low=0, high=6), spaced(6, 4)],
        large=12,
        broadcasts=False,
    )


OFFSETS = np.array([0, 3, 3, 8])
CASES = [
    *(scatter_reduce(reduce, own) for reduce in REDUCERS for own in (True, False)),
    scatter_reduce("mean", True, whole=True),
    scatter_reduce("min", False, whole=True),
    Case(
        "index_add",
        lambda *inputs: plait.index_add(*inputs, axis=1),
        added,
        [floats(2, 5, 3), integers(N, 2, low=-5, high=5), floats(N, 2, 3)],
        large=20,
    ),
    Case(
        "index_add_",
        lambda x, indices, values: (x * 1).index_add_(1, indices, values),
        added,
        [floats(2, 5, 3), integers(N, low=0, high=5), floats(2, N, 3)],
        large=20,
        broadcasts=False,
    ),
    Case(
        "index_add_-untracked",
        lambda x, indices, values: x.copy().index_add_(1, indices, values),
        added,
        [integers(2, 5, 3), integers(N, low=0, high=5), integers(2, N, 3)],
        large=20,
        broadcasts=False,
    ),
    *map(bags_of_matrix, ("sum", "mean", "max")),
    Case(
        "embedding_bag-unpadded",
        lambda ids, weight: F.embedding_bag(ids, weight),
        lambda ids, weight: weight[ids].mean(1),
        [integers(N, 3, low=0, high=6), floats(6, 4)],
        large=12,
        broadcasts=False,
    ),
    Case(
        "embedding_bag-offsets",
        lambda ids, weight, scales: F.embedding_bag(
            ids,
            weight,
            OFFSETS,
            mode="sum",
            per_sample_weights=scales,
            include_last_offset=True,
            padding_idx=2,
        ),
        lambda ids, weight, scales: bags(
            np.split(ids, OFFSETS)[1:-1], weight, "sum", np.split(scales, OFFSETS)[1:-1]
        ),
        [integers(10, low=0, high=6), floats(6, N), floats(10)],
    ),
]
