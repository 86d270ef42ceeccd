from functools import partial

import numpy as np

from plait.nn import functional as F
from support import spatial
from support.case import Case, N, floats


def resize(mode, name, shape, **settings):
    return Case(
        f"{mode}-{name}",
        partial(F.interpolate, mode=mode, **settings),
        partial(spatial.interpolate, mode=mode, **settings),
        [floats(*shape)],
        large=40,
        empty_raises=None if shape[0] == N else ValueError,
    )


def filter_matrix(old, new, mode, align_corners):
    step = (old - 1) / (new - 1) if align_corners else old / new
    d = abs(np.arange(old) + 0.5 - step * (np.arange(new)[:, None] + 0.5)) / max(step, 1)
    cubic = np.where(d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)
    shares = np.maximum(1 - d, 0) if mode == "bilinear" else cubic * (d < 2)
    return shares / shares.sum(1, keepdims=True)


def antialiased(mode, size, align_corners=False):
    def reference(x):
        pairs = zip(x.shape[2:], size, strict=True)
        rows, columns = (filter_matrix(*pair, mode, align_corners) for pair in pairs)
        return rows @ x @ columns.T

    return Case(
        f"{mode}-antialias" + "-corners" * align_corners,
        partial(F.interpolate, size=size, mode=mode, align_corners=align_corners, antialias=True),
        reference,
        [floats(*IMAGES)],
        large=40,
    )


def shuffle(name, shape):
    function, reference = getattr(F, name), getattr(spatial, name)
    return Case(name, lambda x: function(x, 3), lambda x: reference(x, 3), [floats(*shape)], 40)


IMAGES = (N, 3, 5, 7)

CASES = [
    resize("nearest", "free-height", (2, 3, N, 4), scale_factor=2),
    resize("nearest", "volume", (N, 2, 3, 5, 4), size=(4, 3, 4)),
    resize("nearest-exact", "uneven", IMAGES, size=(8, 3)),
    resize("area", "uneven", IMAGES, size=(2, 9)),
    resize("area", "sequence", (N, 2, 9), scale_factor=0.5),
    resize("linear", "free-length", (2, 3, N), scale_factor=1.75),
    resize("linear", "recomputed", (N, 3, 7), scale_factor=1.6, recompute_scale_factor=True),
    resize("bilinear", "uneven", IMAGES, size=(11, 3)),
    resize("bilinear", "packed", (N, 24, 3, 4), scale_factor=2),
    resize("bilinear", "corners", IMAGES, size=(1, 10), align_corners=True),
    resize("bicubic", "factors", IMAGES, scale_factor=(2.3, 0.6)),
    resize("bicubic", "corners", IMAGES, size=9, align_corners=True),
    resize("trilinear", "uneven", (N, 2, 3, 1, 4), size=(5, 3, 3)),
    antialiased("bilinear", (2, 11)),
    antialiased("bicubic", (8, 3)),
    antialiased("bilinear", (3, 4), align_corners=True),
    shuffle("pixel_shuffle", (N, 18, 2, 4)),
    shuffle("pixel_unshuffle", (N, 6, 9)),
]
