import itertools
from functools import partial

import numpy as np

from plait.nn import functional as F
from support.case import Case, N, floats


def moved_inside(place, length, padding_mode, align_corners):
    low, high = (0, length - 1) if align_corners else (-0.5, length - 0.5)
    while padding_mode == "reflection" and not low <= place <= high:
        place = 2 * low - place if place < low else 2 * high - place
    return place if padding_mode == "zeros" else min(max(place, 0), length - 1)


def cubic(d):
    return 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)


def taps(coordinate, length, mode, padding_mode, align_corners):
    share = (coordinate + 1) / 2
    place = share * (length - 1) if align_corners else share * length - 0.5
    inside = partial(
        moved_inside, length=length, padding_mode=padding_mode, align_corners=align_corners
    )
    if mode == "bicubic":
        return [(inside(p), cubic(abs(p - place))) for p in np.floor(place) + np.arange(-1, 3)]
    place = inside(place)
    if mode == "nearest":
        return [(round(place), 1)]
    return [(p, 1 - abs(p - place)) for p in np.floor(place) + np.arange(2)]


def sampled(x, grid, **settings):
    result = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for sample, *point in np.ndindex(grid.shape[:-1]):
        pairs = zip(grid[(sample, *point)][::-1], x.shape[2:], strict=True)
        for corner in itertools.product(*(taps(*pair, **settings) for pair in pairs)):
            places, shares = zip(*corner, strict=True)
            if all(0 <= p < n for p, n in zip(places, x.shape[2:], strict=True)):
                pixel = x[(sample, slice(None), *map(int, places))]
                result[(sample, slice(None), *point)] += np.prod(shares) * pixel
    return result


def grid_sample(mode, padding_mode, align_corners, sizes=(4, 5)):
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return Case(
        f"grid_sample-{mode}-{padding_mode}-{len(sizes)}d",
        partial(F.grid_sample, **settings),
        partial(sampled, **settings),
        [floats(N, 2, *sizes), floats(N, *[2] * len(sizes), len(sizes), low=-1.6, high=1.6)],
        large=7,
    )


def affine_grid(sizes, align_corners):
    def reference(theta):
        lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in sizes]
        points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
        return np.einsum("nij,...j->n...i", theta, points)

    return Case(
        f"affine_grid-{len(sizes)}d",
        lambda theta: F.affine_grid(theta, (theta.shape[0], 1, *sizes), align_corners),
        reference,
        [floats(N, len(sizes), len(sizes) + 1)],
        large=20,
    )


# The kernel, the dilation, the padding and the stride give 3 by 3 patches of 5 by 7 pixels.
PATCHES = (2, 3), (1, 2), (1, 0), (2, 1)
WINDOWS = [np.s_[..., i : i + 5 : 2, 2 * j : 2 * j + 3] for i in range(2) for j in range(3)]


def unfolded(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    return np.stack([padded[window] for window in WINDOWS], 2).reshape(len(x), 12, 9)


def folded(x):
    padded = np.zeros((len(x), 2, 7, 7))
    for place, window in enumerate(WINDOWS):
        padded[window] += x.reshape(len(x), 2, 6, 3, 3)[:, :, place]
    return padded[:, :, 1:-1]


CASES = [
    grid_sample("bilinear", "zeros", False),
    grid_sample("bilinear", "reflection", True),
    grid_sample("bilinear", "border", False, (3, 2, 4)),
    grid_sample("nearest", "reflection", False),
    grid_sample("bicubic", "zeros", True),
    grid_sample("bicubic", "reflection", False),
    affine_grid((3, 4), False),
    affine_grid((2, 3, 4), True),
    Case("unfold", lambda x: F.unfold(x, *PATCHES), unfolded, [floats(N, 2, 5, 7)], large=20),
    Case("fold", lambda x: F.fold(x, (5, 7), *PATCHES), folded, [floats(N, 12, 9)], large=20),
]
