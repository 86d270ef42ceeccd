from functools import partial

import numpy as np

import plait
from support.case import Case, N, floats, integers, spaced


def order(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis=axis, kind="stable")


def ordered(x, axis=-1, descending=False):
    return np.take_along_axis(x, order(x, axis, descending), axis)


def top(x, k, axis, largest):
    places = np.take(order(x, axis, largest), np.arange(k), axis)
    return np.take_along_axis(x, places, axis), places


def pair(name, function, reference, inputs, arguments, **options):
    label = "-".join(map(str, [name, *arguments.values()]))
    return Case(
        label, partial(function, **arguments), partial(reference, **arguments), inputs, **options
    )


BLOCK = [spaced(N, 4, 37)]
CASES = [
    pair("sort", plait.sort, ordered, BLOCK, {"axis": -1}, large=40),
    pair("sort", plait.sort, ordered, [spaced(N, 3)], {"axis": 0, "descending": True}, large=1100),
    pair("argsort", plait.argsort, order, BLOCK, {"axis": 1}, large=40, derivatives=0),
    pair(
        "argsort-int16",
        plait.argsort,
        order,
        [integers(N, 300, dtype="int16")],
        {"descending": True},
        large=20,
        dtypes=("float32",),
    ),
    pair("topk", plait.topk, top, [spaced(N, 200)], {"k": 5, "axis": 1, "largest": True}, large=20),
    pair("topk", plait.topk, top, BLOCK, {"k": 3, "axis": 1, "largest": False}, large=40),
    *[
        Case(
            f"searchsorted-{side}",
            lambda x, values, side=side: plait.searchsorted(plait.sort(x), values, side),
            lambda x, values, side=side: np.searchsorted(np.sort(x), values, side),
            [floats(N), floats(N, 19)],
            derivatives=0,
        )
        for side in ("left", "right")
    ],
    Case(
        "searchsorted-sorter",
        lambda x: plait.searchsorted(x, 2.5, sorter=plait.argsort(x)),
        lambda x: np.searchsorted(np.sort(x), 2.5),
        [integers(N)],
        dtypes=("float32",),
    ),
    Case(
        "isin", plait.isin, np.isin, [integers(7, 9), integers(N, 2)], large=5, dtypes=("float32",)
    ),
]
