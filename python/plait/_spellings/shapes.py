"""Views, and joining and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait import _C
from plait._C import Dim, Tensor, linalg, ops
from plait._C.spellings import as_view_of, shape_of
from plait._inspection import result_type
from plait._spellings.arguments import Dims, axis_of, integers, number

Sizes = int | Sequence[int]


def _is(length: Any, value: int) -> bool:
    """False for a free length, where `==` would raise."""
    return not isinstance(length, Dim) and length == value


def reshape(input: Tensor, *lengths: Sizes, shape: Sizes | None = None) -> Tensor:
    return ops.reshape(input, integers(lengths, shape))


def view(input: Tensor, *lengths: Sizes, size: Sizes | None = None) -> Tensor:
    return input.view(integers(lengths, size))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return input.view(shape_of(other))


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return ops.reshape(input, shape_of(other))


def ravel(input: Tensor) -> Tensor:
    return ops.flatten(input)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return _C.unflatten(input, dim, sizes)


def squeeze(input: Tensor, *axes: Sizes, dim: Dims = None) -> Tensor:
    """Drops those of the dimensions that have length 1. A free length is never dropped."""
    if len(axes) == 1 and dim is None:
        try:
            return ops.squeeze(input, axes[0])
        except (ValueError, IndexError):
            pass
    if input.ndim == 0 or (dim is None and not axes):
        return ops.squeeze(input)
    shape = shape_of(input)
    named = [each for each in integers(axes, dim) if _is(shape[axis_of(input, each)], 1)]
    return ops.squeeze(input, named)


def permute(input: Tensor, *order: Sizes, dims: Dims = None) -> Tensor:
    return ops.permute_dims(input, integers(order, dims))


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ValueError(f"t: needs at most 2 dimensions; received {shape_of(input)}")
    return input.T


def expand(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """Broadcasts to a shape, in which -1 keeps a length."""
    return _C.expand(input, integers(sizes, size))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return ops.broadcast_to(input, shape_of(other))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(ops.broadcast_arrays(*tensors))


def meshgrid(tensors: Sequence[Tensor], *, indexing: str = "ij") -> tuple[Tensor, ...]:
    return tuple(ops.meshgrid(*tensors, indexing=indexing))


def tile(input: Tensor, *counts: Sizes, dims: Sizes | None = None) -> Tensor:
    return ops.tile(input, integers(counts, dims))


def repeat(input: Tensor, *counts: Sizes, repeats: Sizes | None = None) -> Tensor:
    """Repeats the whole tensor along each dimension, as `plait.tile` does."""
    wanted = integers(counts, repeats)
    if len(wanted) < input.ndim:
        raise ValueError(
            f"repeat: {wanted} has no count for some dimension of the shape {shape_of(input)}; "
            "to repeat each element, use repeat_interleave"
        )
    return ops.tile(input, wanted)


def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    if repeats is None:
        input, repeats = ops.arange(shape_of(input)[0], device=input.device), input
    return ops.repeat(input, repeats, dim)


def flip(input: Tensor, *axes: Sizes, dims: Dims = None) -> Tensor:
    return ops.flip(input, integers(axes, dims)).copy()


def fliplr(input: Tensor) -> Tensor:
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    first, second = dims
    turned = ops.flip(input, ((), (second,), (first, second), (first,))[k % 4])
    return (ops.swapaxes(turned, first, second) if k % 2 else turned).copy()


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view if the two dimensions are neighbours in memory, as a whole matrix's are."""
    matrices = ops.moveaxis(input, (dim1, dim2), (-2, -1))
    *batch, rows, columns = shape_of(matrices)
    if isinstance(rows, Dim) or isinstance(columns, Dim):
        return linalg.diagonal(matrices, offset=offset)
    if not _C.sym.is_symbol(matrices) and matrices.strides[-2] < matrices.strides[-1]:
        return diagonal(matrices, -offset, -1, -2)
    row, column = max(-offset, 0), max(offset, 0)
    first, length = row * columns + column, max(min(rows - row, columns - column), 0)
    elements = matrices.view(*batch, rows * columns)
    return elements[..., first : first + length * (columns + 1) : columns + 1]


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return ops.moveaxis(ops.diag_embed(input, offset), (-2, -1), (dim1, dim2))


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """The windows of `size` elements that start every `step`. They are a copy."""
    return as_view_of(input, ops.sliding_windows(input, size, step, dimension))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    return input[(slice(None),) * axis_of(input, dim) + (index,)]


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    axis, start = axis_of(input, dim), number(start)
    whole = shape_of(input)[axis]
    first = start + whole if not isinstance(start, Dim) and start < 0 else start
    if any(not isinstance(n, Dim) and n < 0 for n in (first, length, whole - first - length)):
        raise IndexError(f"narrow: {length} elements from {start} do not fit a length of {whole}")
    return input[(slice(None),) * axis + (slice(first, first + length),)]


def split(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one length, of which the last may be shorter, or pieces of the given lengths."""
    size: Any = number(split_size_or_sections)
    if isinstance(size, tuple | list):
        return tuple(_C.split_lengths(tensor, integers(size), dim))
    whole = shape_of(tensor)[axis_of(tensor, dim)]
    if _is(whole, 0):
        return tuple(_C.split_lengths(tensor, [0], dim))
    if not isinstance(size, Dim) and size < 1:
        raise ValueError(f"split: a piece's length must be positive; received {size}")
    count = whole // size
    rest = whole - count * size
    return tuple(_C.split_lengths(tensor, [size] * count + ([] if _is(rest, 0) else [rest]), dim))


def split_method(input: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one length, of which the last may be shorter, or pieces of the given lengths."""
    return split(input, split_size, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one length, of which the last may be shorter."""
    if chunks < 1:
        raise ValueError(f"chunk: needs at least one chunk; received {chunks}")
    whole = shape_of(input)[axis_of(input, dim)]
    size = (whole + chunks - 1) // chunks
    if isinstance(whole, Dim) or whole == 0:
        lengths = [size] * (chunks - 1) + [whole - size * (chunks - 1)]
        return tuple(_C.split_lengths(input, lengths, dim))
    return split(input, size, dim)


def tensor_split(
    input: Tensor, indices_or_sections: Tensor | Sizes, dim: int = 0
) -> tuple[Tensor, ...]:
    cuts: Any = indices_or_sections
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, tuple | list):
        return tuple(ops.split(input, cuts, dim))
    if cuts < 1:
        raise ValueError(f"tensor_split: needs at least one section; received {cuts}")
    whole = shape_of(input)[axis_of(input, dim)]
    lengths = [(whole + cuts - 1 - place) // cuts for place in range(cuts)]
    return tuple(_C.split_lengths(input, lengths, dim))


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return ops.unstack(input, dim)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors. One of shape (0,) may stand beside any others, as a list's empty start."""
    try:
        return ops.concat(tensors, dim)
    except (ValueError, IndexError):
        full = [each for each in tensors if each.ndim != 1 or not _is(shape_of(each)[0], 0)]
        if len(full) in (0, len(tensors)):
            raise
    return ops.concat(full, dim).astype(result_type(*tensors))


def _each_with_axes(count: int, tensors: Sequence[Any]) -> Any:
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    # Where the new axes go, by the number wanted and the number that a tensor has.
    places = {(1, 0): (0,), (2, 0): (0, 1), (2, 1): (0,), (3, 0): (0, 1, 2), (3, 1): (0, 2)}
    places[3, 2] = (2,)
    results = []
    for each in given:
        for axis in places.get((count, each.ndim), ()):
            each = ops.expand_dims(each, axis)
        results.append(each)
    return results[0] if given is tensors and len(results) == 1 else tuple(results)


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each_with_axes(1, tensors)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each_with_axes(2, tensors)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each_with_axes(3, tensors)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    pieces = atleast_1d(list(tensors))
    return ops.concat(pieces, 1 if pieces and pieces[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concat(atleast_2d(list(tensors)), 0)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concat(atleast_3d(list(tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concat([x.reshape(-1, 1) if x.ndim < 2 else x for x in tensors], 1)
