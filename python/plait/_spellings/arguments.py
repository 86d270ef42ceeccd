"""Forms of argument that many of PyTorch's functions share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from plait._C import Tensor
from plait._C.spellings import shape_of

Dims = int | Sequence[int] | None
Operand = Tensor | float
# A union that is written in a call is built anew each time.
_SEQUENCES = (tuple, list, range)


def integers(given: Sequence[Any], by_keyword: Any = None) -> tuple[Any, ...]:
    """Sizes or dimensions that came one by one, as one sequence, or by keyword.

    An integer tensor of one element stands for its value.
    """
    if by_keyword is not None:
        if given:
            raise TypeError(f"received {given} by position and {by_keyword} by keyword; give one")
        given = (by_keyword,)
    if len(given) == 1 and isinstance(given[0], _SEQUENCES):
        given = given[0]
    for each in given:
        if isinstance(each, Tensor):
            return tuple(operator.index(x.item()) if isinstance(x, Tensor) else x for x in given)
    return tuple(given)


def number(value: Any) -> Any:
    """The value of a tensor of one element. Anything else stays as it is."""
    return value.item() if isinstance(value, Tensor) else value


def axis_of(x: Tensor, dim: int) -> int:
    """`dim`, counted from the front."""
    dim, ndim = operator.index(dim), x.ndim
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim {dim} is out of range for the shape {shape_of(x)}")
    return dim % ndim


def axes_of(x: Tensor, dim: Dims) -> Dims:
    """What a reduction's `dim` means as an `axis`.

    An empty one means all, and a tensor with no axes counts as having one.
    """
    if isinstance(dim, _SEQUENCES) and not dim:
        return None
    return None if x.ndim == 0 and dim in (0, -1, (0,), (-1,), [0], [-1]) else dim


def check_ndim(caller: str, wanted: tuple[int, ...], *tensors: Tensor) -> None:
    if tuple(each.ndim for each in tensors) != wanted:
        counts = " and ".join(map(str, wanted))
        shapes = " and ".join(str(shape_of(each)) for each in tensors)
        raise ValueError(f"{caller}: needs {counts} dimensions; received {shapes}")
