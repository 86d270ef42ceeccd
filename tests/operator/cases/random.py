import numpy as np

import plait
from plait.nn import functional as F
from support import philox
from support.case import Case, N, floats, integers


def drawn(name, function, reference, inputs, **options):
    def rewound(*tensors):
        philox.rewind()
        return function(*tensors)

    return Case(name, rewound, reference, inputs, **options)


def like(name, model, dtype):
    """The model needs the dtype, which a reference is not told."""
    return drawn(
        f"{name}-{dtype}",
        getattr(plait, name),
        lambda x: model(x.size, dtype).reshape(x.shape),
        [floats(N, 5, 17)],
        dtypes=(dtype,),
        derivatives=0,
    )


def gumbel_softmax(x):
    weights = np.exp(x / 2) / np.sqrt(-np.log(philox.uniforms(x.size, "float64").reshape(x.shape)))
    return weights / weights.sum(-1, keepdims=True)


CASES = [
    *(like("rand_like", philox.uniforms, dtype) for dtype in Case.dtypes),
    *(like("randn_like", philox.normals, dtype) for dtype in Case.dtypes),
    drawn(
        "randint",
        lambda x: plait.randint(-3, 1000, x.shape, device=x.device),
        lambda x: np.array(philox.integers(-3, 1000, x.size), np.int64).reshape(x.shape),
        [floats(N, 70)],
        derivatives=0,
    ),
    drawn(
        "randperm",
        lambda x: plait.randperm(len(x), device=x.device),
        lambda x: np.array(philox.permutation(len(x)), np.int64),
        [floats(N)],
        derivatives=0,
    ),
    drawn(
        "bernoulli",
        plait.bernoulli,
        lambda p: (philox.uniforms(p.size, "float32").reshape(p.shape) < p).astype(float),
        [floats(N, 70, low=0, high=1)],
        dtypes=("float32",),
        derivatives=0,
    ),
    drawn(
        "gumbel_softmax",
        lambda x: F.gumbel_softmax(x, 2.0),
        gumbel_softmax,
        [floats(N, 7)],
        dtypes=("float64",),
    ),
    # These parameters leave nothing to chance. test_sampling.py tests the distributions.
    drawn(
        "variates",
        lambda n: [
            plait.poisson(0.0 * n),
            plait.binomial(1.0 * n, 1.0 + 0 * n),
            plait.standard_gamma(1e20 * (1 + n)) / 1e20,
        ],
        lambda n: [0.0 * n, 1.0 * n, 1.0 + n],
        [integers(N, 7, low=0, high=99)],
        dtypes=("float32",),
    ),
    drawn(
        "dropout",
        lambda x: F.dropout(x, 0.3) * x,
        lambda x: x * philox.dropout_factors(x.shape, 0.3) * x,
        [floats(N, 5, 17)],
    ),
]
