"""The expressions of tests/tensor/spellings.txt, and the variables that they use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

ARRAYS = {
    "x": np.array([[1.5, -2.25, 0.5], [-0.75, 3.0, 2.0]], "float32"),
    "y": np.array([[2.0, 0.25, 4.5], [1.25, 3.5, 0.75]], "float32"),
    "z": np.sin(np.arange(1, 25, dtype="float32") ** 2).reshape(2, 3, 4),
    "q": np.array([[4, 1, -2], [0.5, 3, 1], [-1, 2, 5]], "float32"),
    "v": np.array([-1, 0.5, 1.75, 2], "float32"),
    "s": np.array(0.25, "float32"),
    "n": np.array([[-7, 0, 5], [3, -1, 8]]),
    "i": np.array([[2], [0]]),
    "j": np.array([[2, 0, 2], [1, 0, 2]]),
    "k": np.array([3, 0, 0, 1, 3]),
    "m": np.array([[True, False, True], [False, False, True]]),
}


@dataclass(frozen=True)
class Expression:
    pytorch: str
    numpy: str
    # False if it reads values or returns Python objects.
    is_traceable: bool


def _read():
    section = None
    for line in (Path(__file__).parents[1] / "tensor/spellings.txt").read_text().splitlines():
        if line.startswith("["):
            section = line
        elif line and not line.startswith("#"):
            yield Expression(*line.split(" => "), section == "[anywhere]")


EXPRESSIONS = list(_read())


def variables(library):
    """Fresh tensors, of which the floating ones require a gradient."""
    return {
        name: library.tensor(array, requires_grad=array.dtype.kind == "f")
        for name, array in ARRAYS.items()
    }


def evaluate(code, library, values):
    return eval(code, {"torch": library, "F": library.nn.functional, "np": np, **values})


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]
