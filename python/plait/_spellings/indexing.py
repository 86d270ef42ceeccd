"""Reading and writing by indices and masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plait import _C
from plait._C import Tensor, ops
from plait._C import spellings as native
from plait._C.spellings import shape_of
from plait._lengths import same
from plait._spellings.arguments import Operand, axis_of
from plait._spellings.elementwise import scaled
from plait._spellings.in_place import overwrite

# A scatter is sparse if the tensor has this many elements for each index.
_SPARSE = 16


def _like(value: Operand, x: Tensor) -> Operand:
    """`value`, such that it does not promote the dtype of `x`."""
    if isinstance(value, Tensor):
        return value.to(x)
    if x.dtype.is_floating_point:
        return value
    return bool(value) if x.dtype is _C.bool else int(value)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.take_along_axis(_C.covered_part("gather", input, index, dim), index, dim)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return ops.take(input, ops.flatten(indices))
    return ops.take_along_axis(input, indices, dim)


def _source(src: Operand, x: Tensor, index: Tensor) -> Operand:
    """The values that a scatter into `x` reads."""
    if not isinstance(src, Tensor):
        return _like(src, x)
    return _C.covered_part("scatter", src, index) if src.ndim > 0 else src


def _scattered(write: Any, x: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    values = _source(src, x, index)
    part = _C.covered_part("scatter", x, index, dim)
    written: Tensor = write(part, index, values, dim)
    if part is x:
        return written
    whole = x.copy()
    _C.covered_part("scatter", whole, index, dim).assign(written)
    return whole


def _may_write_directly(x: Tensor, *operands: object) -> bool:
    """False in a graph, which has nodes only for the functions that return a new tensor.

    Raises if `x` only stands in for a view.
    """
    native.check_not_view_copy(x)
    return not _C.sym.wants_node([x, *(each for each in operands if isinstance(each, Tensor))])


def _scatter_if_sparse(
    x: Tensor, dim: int, index: Tensor, src: Operand, adds: bool = False
) -> bool:
    """Scatters in place, unless the index is so large that writing all of `x` again is quicker."""
    if not _may_write_directly(x, index, src):
        return False
    # Writing all of a broadcast tensor is refused, though the covered part may not be broadcast.
    if _SPARSE * math.prod(shape_of(index)) > math.prod(shape_of(x)) or 0 in x.strides:
        return False
    values = _source(src, x, index)
    native.scatter_in_place(_C.covered_part("scatter", x, index, dim), index, values, dim, adds)
    return True


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    source = value if src is None else src
    if source is None:
        raise TypeError("scatter: needs src or value")
    if reduce == "multiply":
        return scatter_reduce(input, dim, index, source, "prod")
    if reduce not in (None, "add"):
        raise ValueError(f"scatter: reduce is None, 'add' or 'multiply', not {reduce!r}")
    return _scattered(ops.scatter_add if reduce else ops.scatter, input, dim, index, source)


def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    source = value if src is None else src
    if source is not None and reduce is None and _scatter_if_sparse(input, dim, index, source):
        return input
    return overwrite(scatter, input, dim, index, source, reduce=reduce)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    if _scatter_if_sparse(input, dim, index, src, adds=True):
        return input
    return overwrite(scatter_add, input, dim, index, src)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scattered(ops.scatter_add, input, dim, index, src)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines the values that go to each place, by "sum", "prod", "mean", "amax" or "amin"."""

    def write(x: Tensor, places: Tensor, values: Operand, axis: int) -> Tensor:
        return ops.scatter_reduce(x, places, values, reduce, axis, include_self=include_self)

    return _scattered(write, input, dim, index, src)


def _along(x: Tensor, dim: int, index: Tensor) -> tuple[Any, ...]:
    if index.ndim > 1 or index.dtype.is_floating_point or index.dtype is _C.bool:
        raise ValueError(
            f"the index must be a vector of integers; received {index.dtype.name} {shape_of(index)}"
        )
    return (slice(None),) * axis_of(x, dim) + (ops.flatten(index),)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.take(input, _along(input, dim, index)[-1], dim)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    return ops.index_add(input, _along(input, dim, index)[-1], scaled(source, alpha), dim)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    if not _may_write_directly(input, index, source):
        return overwrite(index_add, input, dim, index, source, alpha=alpha)
    native.index_add_in_place(input, _along(input, dim, index)[-1], scaled(source, alpha), dim)
    return input


def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    input[_along(input, dim, index)] = value
    return input


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return index_fill_(input.copy(), dim, index, value)


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_fill_(input, dim, index, source)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_fill_(input.copy(), dim, index, source)


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    if not accumulate:
        return index_put_(input.copy(), indices, values)
    flat = ops.flatten(input)
    everywhere = ops.arange(shape_of(flat)[0], device=input.device).reshape(shape_of(input))
    places = everywhere[tuple(indices)]
    added = ops.flatten(ops.broadcast_to(values, shape_of(places)))
    return ops.scatter_add(flat, ops.flatten(places), added).reshape(shape_of(input))


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    indices = tuple(indices)
    if not accumulate:
        input[indices] = values
    elif all(isinstance(x, Tensor) for x in indices) and _may_write_directly(
        input, *indices, values
    ):
        native.index_accumulate(input, indices, values)
    else:
        overwrite(index_put, input, indices, values, accumulate)
    return input


def _checked_mask(caller: str, mask: Tensor) -> Tensor:
    if mask.dtype is not _C.bool:
        raise TypeError(f"{caller}: the mask must hold bools, not {mask.dtype.name}")
    return mask


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(_checked_mask("masked_fill", mask), _like(value, input), input)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    x, chosen = ops.broadcast_arrays(input, _checked_mask("masked_select", mask))
    return x[chosen]


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Puts the elements of `source`, in order, where the mask is true."""
    x, chosen = ops.broadcast_arrays(input, _checked_mask("masked_scatter", mask))
    # Place 0 is for the elements that are not chosen, so that `source` may be empty.
    places = ops.cumulative_sum(ops.flatten(chosen)).reshape(shape_of(chosen)) * chosen
    spare = ops.zeros(1, dtype=x.dtype, device=x.device)
    return ops.where(chosen, ops.take(ops.concat([spare, ops.flatten(source)]), places), x)


def argwhere(input: Tensor) -> Tensor:
    if input.ndim == 0:
        return argwhere(input[None])[:, :0]
    return ops.stack(ops.nonzero(input), 1)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """A row of coordinates for each element that is not zero, or a tensor for each dimension."""
    return ops.nonzero(input[None] if input.ndim == 0 else input) if as_tuple else argwhere(input)


def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    if input.ndim != 2:
        raise ValueError(f"fill_diagonal_: needs a matrix; received the shape {shape_of(input)}")
    rows, columns = shape_of(input)
    places = ops.arange(rows if same(rows, columns) else min(rows, columns), device=input.device)
    input[places, places] = fill_value
    return input


def contains(input: Tensor, element: Operand) -> bool:
    return bool(ops.any(ops.equal(input, element)))
