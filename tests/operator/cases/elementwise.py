import math
import operator

import numpy as np

import plait
from support.case import Case, N, bools, floats, integers, positive

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def named(names, inputs, **options):
    """Cases for functions that NumPy has under the same name."""
    return [
        Case(name, getattr(plait, name), getattr(np, name), inputs, **options)
        for name in names.split()
    ]


def on_integers(names, inputs):
    return [
        Case(
            f"{name}-{inputs[0].make(np.random.default_rng(), ()).dtype}",
            getattr(plait, name),
            getattr(np, name),
            inputs,
            dtypes=("float32",),
        )
        for name in names.split()
    ]


def same(name, function, inputs, **options):
    """A case whose function works on arrays as it stands."""
    return Case(name, function, function, inputs, **options)


def in_place(update):
    def run(x, other):
        result = x.copy()
        update(result, other)
        return result

    return run


ANY = [floats(N, 131)]
POSITIVE = [positive(N, 131)]
PAIR = [floats(N, 1, 19), floats(7, 19)]
LOGIC = "logical_and logical_or logical_xor"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"

CASES = [
    *named("negative abs sign square exp expm1 sin cos tanh floor ceil trunc round", ANY),
    *named("isnan isinf isfinite logical_not", ANY, derivatives=0),
    *named("reciprocal sqrt log log1p log2 log10", POSITIVE),
    *named("tan", [floats(N, 131, low=-1.2, high=1.2)]),
    *named("add subtract multiply maximum minimum logaddexp", PAIR),
    *named("divide floor_divide remainder", [floats(N, 1, 19), positive(7, 19)]),
    *named("pow", [positive(N, 1, 19), floats(7, 19)]),
    *named(f"{COMPARISONS} {LOGIC}", PAIR, derivatives=0),
    *on_integers(
        f"add subtract multiply maximum minimum {COMPARISONS} {LOGIC} {BITWISE}",
        [integers(N, 67), integers(67)],
    ),
    *on_integers("add multiply", [integers(N, 67, high=127, dtype="int8")] * 2),
    *on_integers("subtract less", [integers(N, 67, low=0, high=256, dtype="uint8")] * 2),
    *on_integers("add", [integers(N, 67, dtype="int16"), integers(N, 1, dtype="int32")]),
    *on_integers("floor_divide remainder pow divide", [integers(N, 67), integers(67, low=1)]),
    *on_integers("negative abs sign square bitwise_invert floor exp", [integers(N, 67)]),
    *on_integers(f"{BITWISE} {LOGIC} add multiply", [bools(N, 67), bools(67)]),
    *on_integers("bitwise_invert", [bools(N, 67)]),
    Case("rsqrt", plait.rsqrt, lambda x: x**-0.5, POSITIVE),
    Case("erf", plait.erf, erf, ANY),
    Case("sigmoid", plait.sigmoid, sigmoid, [floats(N, 131, low=-12, high=12)]),
    Case("where", plait.where, np.where, [bools(N, 131), floats(131), floats(N, 1)]),
    Case(
        "clip",
        lambda x: plait.clip(x, -1, 0.5),
        lambda x: np.clip(x, -1, 0.5),
        ANY,
        dtypes=("float64", "float32"),
    ),
    Case("clip-tensors", plait.clip, np.clip, [floats(N, 9), floats(9, high=0), positive(N, 1)]),
    Case("clip-below", lambda x: plait.clip(x, min=0.3), lambda x: np.maximum(x, 0.3), ANY),
    Case("clip-above", lambda x: plait.clip(x, max=0.3), lambda x: np.minimum(x, 0.3), ANY),
    same("numbers", lambda x: (2 - x) * 3 + 1 / x, POSITIVE, slack=2),
    same("powers", lambda x: (x**2, x**3, x**-1, x**0.5, x**-0.5, x**1.7, 2**x), POSITIVE, slack=2),
    same("scalar", lambda x, y: x * y, [floats(), floats(N, 5)]),
    same("mixed-kinds", lambda x, n: x * n, [floats(N, 5), integers(5)]),
    *[
        same(
            f"{update.__name__}-{order}",
            in_place(update),
            [floats(N, 131), positive(131)],
            derivatives=order,
        )
        for update in (operator.iadd, operator.isub, operator.imul, operator.itruediv)
        for order in (0, 2)
    ],
]
