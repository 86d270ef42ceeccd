from functools import partial

import numpy as np

import plait
from plait.nn import functional as F
from support import spatial
from support.case import Case, N, floats

# The channels fill some vectors of any width, and leave some over.
IMAGES = (N, 19, 7, 9)
# These leave none over, so a GPU loads several channels at once.
PACKED = (N, 24, 7, 6)


def pool(function, name, shape=None, **settings):
    axes = int(function.__name__[-2])
    usual = IMAGES if axes == 2 else (N, 3, 5, 4, 7)[: 2 + axes]
    kind = "max" if "max" in function.__name__ else "avg"
    return Case(
        f"{function.__name__}-{name}",
        partial(function, **settings),
        partial(spatial.pool, axes=axes, kind=kind, **settings),
        [floats(*shape or usual)],
        large=70 if axes == 2 else 30,
    )


def max_pool_gradient(x, grad, **settings):
    x = x.detach().requires_grad_()
    return plait.grad(F.max_pool2d(x, **settings), x, grad, create_graph=True)


def expected_gradient(x, grad, **settings):
    _, indices = spatial.pool(x, 2, "max", return_indices=True, **settings)
    wins = indices[..., None] == np.arange(x.shape[2] * x.shape[3])
    return np.sum(wins * grad[..., None], axis=(2, 3)).reshape(x.shape)


OVERLAPPING = {"kernel_size": 3, "stride": 2, "padding": 1}
OVERHANGING = {"kernel_size": (2, 3), "stride": (2, 4), "padding": 1, "ceil_mode": True}


UNEVEN = {"kernel_size": (2, 3, 3), "stride": (2, 1, 4), "padding": (1, 0, 1), "ceil_mode": True}

CASES = [
    pool(F.max_pool2d, "plain", kernel_size=2),
    pool(F.max_pool2d, "overlapping", **OVERLAPPING),
    pool(F.max_pool2d, "packed", PACKED, **OVERLAPPING),
    pool(F.max_pool2d, "overhanging", **OVERHANGING),
    pool(F.max_pool2d, "ceil", kernel_size=2, ceil_mode=True),
    pool(F.max_pool2d, "dilated", kernel_size=(2, 3), stride=1, padding=1, dilation=(3, 2)),
    pool(F.max_pool2d, "indices", return_indices=True, **OVERLAPPING),
    pool(F.max_pool2d, "fills-a-byte", (3, 19, 17, 17), kernel_size=16, stride=1),
    pool(F.max_pool2d, "past-a-byte", (3, 19, 18, 17), kernel_size=(17, 16), stride=1),
    pool(F.max_pool2d, "unbatched", (N, 6, 6), kernel_size=2),
    Case(
        "max_pool2d-gradient",
        partial(max_pool_gradient, **OVERLAPPING),
        partial(expected_gradient, **OVERLAPPING),
        [floats(*IMAGES, constant=True), floats(N, 19, 4, 5)],
        large=70,
    ),
    pool(F.avg_pool2d, "plain", kernel_size=2),
    pool(F.avg_pool2d, "overlapping", **OVERLAPPING),
    pool(F.avg_pool2d, "packed", PACKED, **OVERLAPPING),
    pool(F.avg_pool2d, "overhanging", **OVERHANGING),
    pool(F.avg_pool2d, "ceil", kernel_size=4, stride=3, padding=1, ceil_mode=True),
    pool(F.avg_pool2d, "without-padding", count_include_pad=False, **OVERHANGING),
    pool(F.avg_pool2d, "divisor", divisor_override=-5, **OVERLAPPING),
    pool(F.avg_pool2d, "unbatched", (N, 6, 6), kernel_size=2),
    *[
        pool(function, name, output_size=size)
        for function in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)
        for name, size in {
            "global": 1,
            "uneven": (3, 4),
            "growing": (10, 9),
            "none": (0, 2),
        }.items()
    ],
    # Many pixels bear on few, one way or the other, so a GPU's threads share each of those.
    *[
        pool(function, name, shape, output_size=size)
        for function in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)
        for name, shape, size in [("few", (1, 8, 21, 13), (1, 2)), ("many", (1, 8, 2, 1), (13, 9))]
    ],
    pool(F.adaptive_max_pool2d, "indices", output_size=(3, 4), return_indices=True),
    pool(F.max_pool1d, "ceil", kernel_size=2, ceil_mode=True),
    pool(F.max_pool1d, "indices", (N, 9), kernel_size=3, dilation=2, return_indices=True),
    pool(F.avg_pool1d, "padded", kernel_size=3, stride=2, padding=1, count_include_pad=False),
    pool(F.adaptive_avg_pool1d, "uneven", output_size=3),
    pool(F.adaptive_max_pool1d, "uneven", output_size=3),
    pool(F.adaptive_max_pool1d, "indices", output_size=2, return_indices=True),
    pool(F.max_pool3d, "unbatched", (N, 4, 5, 4), kernel_size=2),
    pool(F.max_pool3d, "indices", dilation=(2, 1, 1), return_indices=True, **UNEVEN),
    pool(F.avg_pool3d, "uneven", **UNEVEN),
    pool(F.avg_pool3d, "without-padding", count_include_pad=False, **UNEVEN),
    pool(F.avg_pool3d, "divisor", kernel_size=2, divisor_override=3),
    pool(F.adaptive_avg_pool3d, "uneven", output_size=(3, 1, 9)),
    pool(F.adaptive_max_pool3d, "global", output_size=1),
    pool(F.adaptive_max_pool3d, "indices", output_size=(2, 3, 4), return_indices=True),
]
