import math
from functools import partial

import numpy as np

from plait.nn import functional as F
from support.case import Case, N, floats

erf = np.vectorize(math.erf, otypes=[float])


def activation(function, reference, **settings):
    inputs = [floats(N, 13, low=-7, high=7)]
    return Case(function.__name__, partial(function, **settings), reference, inputs)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


ANY = [floats(N, 131)]

CASES = [
    Case("relu", F.relu, lambda x: np.maximum(x, 0), ANY),
    Case("leaky_relu", F.leaky_relu, lambda x: np.where(x > 0, x, x / 100), ANY),
    Case("gelu", F.gelu, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, ANY),
    Case("gelu-tanh", lambda x: F.gelu(x, approximate="tanh"), gelu_tanh, ANY),
    Case("silu", F.silu, lambda x: x / (1 + np.exp(-x)), ANY),
    Case("softplus", lambda x: F.softplus(x, 2), lambda x: np.logaddexp(0, 2 * x) / 2, ANY),
    activation(F.hardtanh, lambda x: np.clip(x, -2, 3.5), min_val=-2, max_val=3.5),
    activation(F.relu6, lambda x: np.clip(x, 0, 6)),
    activation(F.hardsigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    activation(F.hardswish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    activation(F.elu, lambda x: elu(x, 0.7), alpha=0.7),
    activation(F.celu, lambda x: 2.5 * elu(x / 2.5, 1), alpha=2.5),
    activation(F.selu, lambda x: 1.05070098735548049 * elu(x, 1.67326324235437728)),
    activation(F.mish, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    activation(F.logsigmoid, lambda x: -np.logaddexp(-x, 0)),
    activation(F.softsign, lambda x: x / (1 + abs(x))),
    Case("prelu-shared", F.prelu, lambda x, w: np.where(x > 0, x, x * w), [floats(N), floats(1)]),
    Case(
        "prelu",
        F.prelu,
        lambda x, w: np.where(x > 0, x, x * w[:, None]),
        [floats(N, 4, 5), floats(4)],
    ),
    Case(
        "glu",
        partial(F.glu, dim=1),
        lambda x: x[:, :3] / (1 + np.exp(-x[:, 3:])),
        [floats(N, 6, 5)],
    ),
]
