"""Reads and writes at positions that tensors give."""

import math
from typing import Any

import plait
from plait._C import Tensor
from plait._lengths import along, same
from plait._problems import Refusal
from plait._spellings.elementwise import scaled
from plait._spellings.indexing import index_put
from plait._torch.operators.shapes import sliced
from plait._torch.registry import Call, cast, converts, methods, passes

methods("gather index_select", "dim index")
methods("index_copy", "dim index source")
methods("index_fill", "dim index value")
methods("masked_scatter", "mask source")
methods("scatter scatter_add", "dim index src value reduce")
methods("scatter_reduce", "dim index src reduce include_self")
methods("take_along_dim", "indices dim")
passes("take", plait.take, "input index")


def _flat(x: Tensor) -> Tensor:
    return x.reshape((x.size,))


def _key(indices: list[Tensor | None]) -> Any:
    return tuple(slice(None) if index is None else index for index in indices)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (plait.bool, plait.uint8)


@converts("index _unsafe_index")
def _index(input: Tensor, indices: list[Tensor | None]) -> Tensor:
    return input[_key(indices)]


@converts("index_put")
def _index_put(
    call: Call, input: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values = cast(values, input.dtype)
    if any(map(_is_mask, indices)):
        return _put_where(call, input, indices, values, accumulate)
    return index_put(input, _key(indices), values, accumulate)


def _put_where(
    call: Call, input: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    (axis, mask), *others = [(i, index) for i, index in enumerate(indices) if index is not None]
    after = input.ndim - axis - mask.ndim
    if others or not all(same(length, 1) for length in values.shape[: max(values.ndim - after, 0)]):
        raise Refusal("a mask must be the only index, and give each chosen row the same values")
    row = values.reshape(values.shape[max(values.ndim - after, 0) :])
    chosen = call.broadcastable(cast(mask, plait.bool).reshape(mask.shape + (1,) * after))
    return plait.where(chosen, input + row if accumulate else row, input)


@converts("index_add")
def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    return plait.index_add(input, _flat(index), scaled(source, alpha), dim)


@converts("put_flat")
def _put_flat(input: Tensor, places: Tensor, src: Tensor) -> Tensor:
    """`places` count the elements in row-major order."""
    return plait.scatter(_flat(input), _flat(places), _flat(src)).reshape(input.shape)


@converts("places")
def _places(call: Call) -> Tensor:
    return plait.arange(math.prod(call.shape)).reshape(call.shape)


@converts("slice_scatter")
def _slice_scatter(
    call: Call, input: Tensor, src: Tensor, dim: int, start: Any, end: Any, step: int
) -> Tensor:
    result = input.copy()
    sliced(call.lengths, result, dim, start, end, step).assign(src)
    return result


@converts("select_scatter")
def _select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    result = input.copy()
    along(result, dim, index).assign(src)
    return result


@converts("searchsorted", inert="out_int32")
def _searchsorted(
    sorted_sequence: Tensor, input: Any, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    side = "right" if right or side == "right" else "left"
    if sorted_sequence.ndim == 1:
        return plait.searchsorted(sorted_sequence, input, side, sorter)
    rows, sought = sorted_sequence[..., None, :], input[..., None]
    return plait.logical_not(rows > sought if side == "right" else rows >= sought).sum(axis=-1)


@converts("bucketize", inert="out_int32")
def _bucketize(input: Any, boundaries: Tensor, right: bool) -> Tensor:
    return _searchsorted(boundaries, input, right, None, None)


@converts("isin", inert="assume_unique")
def _isin(
    elements: Tensor, invert: bool, test_elements: Tensor | None = None, test_element: Any = None
) -> Tensor:
    sought = test_element if test_elements is None else _flat(test_elements)
    found = plait.any(elements[..., None] == sought, axis=-1)
    return ~found if invert else found
