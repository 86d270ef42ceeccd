import math

import numpy as np

import plait
from support.case import Case, Input, N, floats, integers, positive


def each(function):
    return np.vectorize(function, otypes=[float])


def digamma(x):
    """The recurrence, for so many steps that three terms of the expansion are enough."""
    far = x + 3000
    return math.log(far) - 0.5 / far - 1 / (12 * far**2) - math.fsum(1 / (x + np.arange(3000)))


def erfinv(y):
    low, high = np.full(y.shape, -7.0), np.full(y.shape, 7.0)
    for _ in range(60):
        middle = (low + high) / 2
        is_above = each(math.erf)(middle) > y
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return low


def between_integers(*shape, low, high):
    return Input(
        shape, lambda rng, sizes: rng.integers(low, high, sizes) + rng.uniform(0.2, 0.8, sizes)
    )


def with_specials(x, module):
    return module.where(x > 1.5, np.inf, module.where(x < -1.5, -np.inf, x))


def formula(name, reference, *inputs, **options):
    return Case(name, getattr(plait, name), reference, list(inputs), **options)


def in_float64(name, reference, x):
    return Case(f"in-float64-{name}", getattr(plait, name), reference, [x], large=30)


ANY, FRACTIONS = floats(N, 13), floats(N, 13, low=0.05, high=0.95)
CASES = [
    in_float64("lgamma", each(math.lgamma), between_integers(N, 13, low=-12, high=14)),
    in_float64("digamma", each(digamma), between_integers(N, 13, low=-12, high=14)),
    in_float64("erfc", each(math.erfc), floats(N, 13, low=-3, high=4)),
    in_float64("erfinv", erfinv, floats(N, 13, low=-0.97, high=0.97)),
    formula("xlogy", lambda x, y: x * np.log(y), ANY, positive(13)),
    formula("xlog1py", lambda x, y: x * np.log1p(y), ANY, positive(13)),
    formula("logit", lambda x: np.log(x) - np.log1p(-x), FRACTIONS),
    formula("sinc", np.sinc, ANY),
    formula("exp2", np.exp2, ANY),
    formula("deg2rad", np.deg2rad, ANY),
    formula("rad2deg", np.rad2deg, ANY),
    formula("lerp", lambda a, b, w: a + w * (b - a), ANY, floats(13), floats(N, 1)),
    formula("addcmul", lambda x, a, b: x + a * b, ANY, floats(13), floats(N, 1)),
    formula("addcdiv", lambda x, a, b: x + a / b, ANY, floats(13), floats(N, 1, low=0.5, high=2)),
    formula("fmod", np.fmod, ANY, between_integers(13, low=-2, high=2)),
    Case(
        "fmod-int64",
        plait.fmod,
        np.fmod,
        [integers(N, 13), integers(13, low=-5, high=-1)],
        dtypes=("float32",),
    ),
    formula("fmax", np.fmax, ANY, floats(13)),
    formula("fmin", np.fmin, ANY, floats(13)),
    formula("heaviside", np.heaviside, ANY, floats(13), derivatives=0),
    Case(
        "nan_to_num",
        lambda x: plait.nan_to_num(plait.where(x > 1.8, np.nan, with_specials(x, plait)), 3, 4, -5),
        lambda x: np.select([x > 1.8, x > 1.5, x < -1.5], [3, 4, -5], x),
        [ANY],
        dtypes=("float64", "float32"),
    ),
    Case(
        "signed-infinities",
        lambda x: [f(with_specials(x, plait)) for f in (plait.isposinf, plait.isneginf)],
        lambda x: [f(with_specials(x, np)) for f in (np.isposinf, np.isneginf)],
        [ANY],
        derivatives=0,
    ),
    Case(
        "isclose",
        lambda x, y: plait.isclose(with_specials(x, plait), with_specials(y, plait), 0.25, 0.5),
        lambda x, y: np.isclose(with_specials(x, np), with_specials(y, np), 0.25, 0.5),
        [ANY, floats(13)],
        derivatives=0,
    ),
]
