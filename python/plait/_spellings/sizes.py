"""A tensor's size and memory layout."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, overload

from plait._C import Dim, Tensor, ops
from plait._C.spellings import shape_of
from plait._spellings.arguments import axis_of

# The core's `size`. Like `x.shape`, it notes that the program has read a batch's size.
_elements: Callable[[Tensor], int] = vars(Tensor)["size"].fget


class Size(tuple[int, ...]):
    """A shape, as `x.size()` returns it."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)


def _length(count: Any, dim: int | None = None) -> Any:
    if dim is None:
        return Size(count._shape)
    try:
        return count._shape[operator.index(dim)]
    except IndexError:
        raise IndexError(f"size: dim {dim} is out of range for the shape {count._shape}") from None


class ElementCount(int):
    """`x.size`: the number of elements. Call it for the shape, or for one dimension's length."""

    @overload
    def __call__(self, dim: None = None) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Any:
        return _length(self, dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _count(shape: tuple[int, ...]) -> Any:
    # It holds the shape alone: a tensor that stayed referenced would be a compiled call's result.
    count: Any = math.prod(shape)
    if not isinstance(count, Dim):
        count = ElementCount(count)
    count._shape = shape
    return count


_remembered_count = functools.lru_cache(maxsize=256)(_count)


def size(input: Tensor) -> ElementCount:
    """The number of elements. `x.size()` is the shape, and `x.size(0)` is a length."""
    try:
        return _remembered_count(input.shape)  # type: ignore[no-any-return]
    except ValueError:  # A free length has no hash.
        return _count(input.shape)  # type: ignore[no-any-return]


# A symbol's number of elements may be a free length.
Dim.__call__ = _length  # type: ignore[method-assign]


def numel(input: Tensor) -> int:
    return _elements(input)


def dim(input: Tensor) -> int:
    return input.ndim


def itemsize(input: Tensor) -> int:
    return input.dtype.itemsize


def nbytes(input: Tensor) -> int:
    return numel(input) * input.dtype.itemsize


def stride(input: Tensor, dim: int | None = None) -> Any:
    return input.strides if dim is None else input.strides[axis_of(input, dim)]


class MemoryFormat(enum.Enum):
    """An order of the axes in memory, outermost first. It never changes a result."""

    contiguous_format = ()
    channels_last = (0, 2, 3, 1)
    channels_last_3d = (0, 2, 3, 4, 1)
    preserve_format = None


# Looking up a member, or its value, takes longer than many a call.
_ROW_MAJOR, _AS_IT_IS = MemoryFormat.contiguous_format, MemoryFormat.preserve_format


def contiguous(
    input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> Tensor:
    if memory_format is _ROW_MAJOR:
        return ops.ascontiguousarray(input)
    if memory_format is _AS_IT_IS:
        return input
    dense = ops.ascontiguousarray(ops.permute_dims(input, memory_format.value))
    return ops.moveaxis(dense, -1, 1)


def is_contiguous(
    input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> bool:
    shape, strides = shape_of(input), input.strides
    order = memory_format.value or range(len(shape))
    if len(order) != len(shape):
        return False
    expected = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != expected:
            return 0 in shape
        expected *= shape[axis]
    return True


def clone(input: Tensor, *, memory_format: MemoryFormat = MemoryFormat.preserve_format) -> Tensor:
    return contiguous(input, memory_format).copy()
