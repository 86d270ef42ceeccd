"""What the operator harness's cases of linear algebra share."""

from functools import partial

import numpy as np

from plait import linalg
from support.case import Case, Input, N


def separated(*shape, symmetric=False):
    """Matrices whose singular values are about 1, 2, 3 and so on."""

    def make(rng, sizes):
        *batch, rows, columns = sizes
        count = min(rows, columns)
        left, right = (
            np.linalg.qr(rng.standard_normal((*batch, side, count)))[0] for side in (rows, columns)
        )
        return left * np.arange(1, count + 1) @ transposed(left if symmetric else right)

    return Input(shape, make)


def transposed(x):
    return np.swapaxes(x, -1, -2) if isinstance(x, np.ndarray) else x.mT


def on_cpu(name, function, inputs, **options):
    """`function` takes a `linalg` module first, and serves as its own reference with NumPy's."""

    def run(*tensors):
        results = function(
            linalg, *[x.to("cpu") if x.device.type == "cuda" else x for x in tensors]
        )
        return [each.to(tensors[0].device) for each in results]

    # Only a batch can be broadcast and stay regular, and 16 bits round what the cases compute.
    options = {"large": 70, "slack": 4, "broadcasts": inputs[0].shape[0] == N, **options}
    return Case(name, run, partial(function, np.linalg), inputs, **options)
