from functools import partial

import numpy as np

import plait
from support.case import Case, N, floats, integers, positive, spaced

Q = np.array([[0.0, 0.3], [0.85, 1.0]])


def quantile(method, axis, keepdims=False):
    return Case(
        f"quantile-{method}",
        lambda x: plait.quantile(x, Q, axis, keepdims=keepdims, method=method),
        lambda x: np.quantile(x, Q, axis, keepdims=keepdims, method=method),
        [spaced(N, 4, 6)],
        large=9,
        empty_raises=ValueError if axis in (0, (2, 0), None) else None,
        broadcasts=False,
    )


def skipping_nan(name, *arguments):
    """The least of each line stays a number."""

    def run(module, x):
        holed = module.where((x > 0.5) & (x > x.min(axis=1, keepdims=True)), np.nan, x)
        return getattr(module, name)(holed, *arguments, axis=1)

    return Case(name, partial(run, plait), partial(run, np), [spaced(N, 7)], large=9)


def kth(x, k):
    places = np.argsort(x, 1, kind="stable")[:, k - 1 : k]
    return np.take_along_axis(x, places, 1), places


def mode(x):
    counts = (x[:, :, None] == x[:, None, :]).sum(2)
    values = np.where(counts == counts.max(1, keepdims=True), x, 99).min(1)
    return values, np.where(x == values[:, None], np.arange(x.shape[1]), 0).max(1)


def running(extreme, x):
    values = extreme.accumulate(x, 1)
    return values, np.maximum.accumulate(np.where(x == values, np.arange(x.shape[1]), 0), 1)


def distances(a, b, p):
    return np.linalg.norm(a[..., :, None, :] - b[..., None, :, :], p, axis=-1)


def cdist(p, rows):
    return Case(
        f"cdist-{p}-{rows}",
        partial(plait.cdist, p=p),
        partial(distances, p=p),
        [floats(2, N, 4), floats(rows, 4)],
        large=40,
    )


WHOLE = {"dtypes": ("float32",)}
OBSERVED = {"dtypes": ("float64", "float32"), "broadcasts": False, "large": 20}
CASES = [
    quantile("linear", 0),
    quantile("lower", (2, 0), keepdims=True),
    quantile("higher", None),
    quantile("nearest", 1),
    quantile("midpoint", -1),
    Case("median", partial(plait.median, axis=1), partial(np.median, axis=1), [spaced(N, 6)], 9),
    Case(
        "median-of-all",
        plait.median,
        lambda x: np.sort(x, None)[(x.size - 1) // 2],
        [spaced(N, 6)],
        large=9,
        empty_raises=ValueError,
        broadcasts=False,
    ),
    skipping_nan("nanquantile", 0.4),
    skipping_nan("nanmedian"),
    skipping_nan("nansum"),
    skipping_nan("nanmean"),
    Case("kthvalue", lambda x: plait.kthvalue(x, 3, 1, True), lambda x: kth(x, 3), [spaced(N, 7)]),
    Case("mode", plait.mode, mode, [integers(N, 11, low=-2, high=3)], **WHOLE),
    Case("cummax", lambda x: plait.cummax(x, 1), partial(running, np.maximum), [spaced(N, 11)]),
    Case(
        "cummin",
        lambda x: plait.cummin(x, -1),
        partial(running, np.minimum),
        [integers(N, 11)],
        **WHOLE,
    ),
    Case(
        "logcumsumexp",
        lambda x: plait.logcumsumexp(x, 1),
        lambda x: np.logaddexp.accumulate(x, 1),
        [floats(N, 11)],
    ),
    Case(
        "bincount",
        lambda x, weights: [plait.bincount(x, w, length=7) for w in (None, weights)],
        lambda x, weights: [np.bincount(x, None, 7), np.bincount(x, weights, 7).astype(float)],
        [integers(N, low=0, high=7), positive(N)],
    ),
    Case(
        "histc",
        lambda x: plait.histc(x, 4, -1, 1),
        lambda x: np.histogram(x, 4, (-1, 1))[0].astype(float),
        [floats(N, 5)],
        derivatives=0,
    ),
    Case("cov", plait.cov, np.cov, [floats(4, 9)], **OBSERVED),
    Case("corrcoef", plait.corrcoef, np.corrcoef, [floats(4, 9)], **OBSERVED),
    cdist(2, 5),
    cdist(2, 30),
    cdist(1, 5),
    cdist(3, 5),
]
