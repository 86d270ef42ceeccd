"""How a case of the operator harness is written. tests/operator/test_harness.py runs them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# A length that the harness varies: it is 3, then 0, then the case's `large`.
N = "N"


@dataclass(frozen=True)
class Input:
    """`make(rng, shape)` returns a NumPy array. The harness converts floats to the dtype under
    test, unless `dtype` fixes one, and differentiates with respect to them, unless `constant`."""

    shape: tuple
    make: Callable
    constant: bool = False
    dtype: str | None = None


def floats(*shape, low=-2.0, high=2.0, **options):
    return Input(shape, lambda rng, sizes: rng.uniform(low, high, sizes), **options)


def positive(*shape, **options):
    return floats(*shape, low=0.25, high=3.0, **options)


def spaced(*shape):
    """Values that no step of a finite difference reorders."""
    return Input(
        shape, lambda rng, sizes: rng.permutation(np.linspace(-2, 2, np.prod(sizes))).reshape(sizes)
    )


def integers(*shape, low=-9, high=10, dtype="int64"):
    return Input(shape, lambda rng, sizes: rng.integers(low, high, sizes).astype(dtype))


def bools(*shape):
    return Input(shape, lambda rng, sizes: rng.random(sizes) < 0.5)


@dataclass(frozen=True)
class Case:
    """`function` takes tensors and `reference` takes the same values as NumPy arrays, floats in
    float64. Each returns one result or a sequence of them, and leaves its inputs alone."""

    name: str
    function: Callable
    reference: Callable
    inputs: list[Input]
    # The value of N that makes the kernel use several tiles and threads.
    large: int = 300
    # 0 for no gradient check, 1 for first derivatives, 2 for second ones too.
    derivatives: int = 2
    # The exception that N = 0 raises, if it has no result.
    empty_raises: type | None = None
    dtypes: tuple = ("float64", "float32", "float16", "bfloat16")
    # The dtype of floating results, if it is not that of the floating inputs (or else float32).
    result_dtype: str | None = None
    # Multiplies the tolerances, for an ill-conditioned function.
    slack: float = 1.0
    # False if the function needs its inputs to be different along every axis.
    broadcasts: bool = True
    # The function also takes `device` and `dtype` by keyword, as one that makes tensors needs to.
    takes_options: bool = False

    def arrays(self, length, rng):
        return [
            np.asarray(each.make(rng, tuple(length if n == N else n for n in each.shape)))
            for each in self.inputs
        ]
