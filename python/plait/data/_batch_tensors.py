"""Finding the tensors in a batch."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait._C import Tensor

# Beyond this, an object's attributes lead out of the batch.
_DEEPEST = 6
_PLAIN = (str, bytes, int, float, type(None))


def tensors_of(batch: Any, samples: int) -> tuple[list[Tensor], list[Tensor], bool]:
    """Those that hold all `samples`, and those that belong to one, as in a list of images.

    The last result says whether something else has the batch's length, such as a list of names.
    """
    whole: list[Tensor] = []
    single: list[Tensor] = []
    shows_length = False

    def visit(value: Any, depth: int, is_listed: bool) -> None:
        nonlocal shows_length
        if depth > 0 and isinstance(value, tuple | list | np.ndarray):
            shows_length = shows_length or operator.length_hint(value) == samples
        if isinstance(value, Tensor):
            is_single = is_listed and value.shape[:1] != (samples,)
            (single if is_single else whole).append(value)
        elif depth == _DEEPEST or isinstance(value, _PLAIN) or callable(value):
            return
        elif isinstance(value, tuple | list):
            # Long lists, such as those of token numbers, have items of one kind.
            if len(value) <= max(samples, 16) or not isinstance(value[0], _PLAIN):
                for item in value:
                    visit(item, depth + 1, is_listed or len(value) == samples)
        else:
            members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            for item in members.values():
                visit(item, depth + 1, is_listed)

    visit(batch, 0, False)
    return whole, single, shows_length
