"""Gathers, scatters and searches."""

from __future__ import annotations

import math

import numpy as np

import plait
from plait import Tensor
from plait._lengths import along, is_free, same
from plait.onnx._import.node import Node, converts, on_axis, resolve_axis
from plait.onnx._import.problems import Refusal

_COMBINE = {"mul": plait.multiply, "max": plait.maximum, "min": plait.minimum}
_REDUCTIONS = {"reduction": ("none", "add", *_COMBINE)}


@converts("Gather", oldest=1)
def gather(node: Node) -> Tensor:
    x, indices = node.tensor(0), node.operand(1)
    axis = node.axis(x.ndim)
    return plait.take(x, indices, axis) if isinstance(indices, Tensor) else along(x, axis, indices)


def _cropped(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of x that the indices cover on the other axes. They do not broadcast."""
    for other, (length, covered) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and not same(length, covered):
            x = along(x, other, slice(covered))
    return x


@converts("GatherElements")
def gather_elements(node: Node) -> Tensor:
    x, indices = node.tensors()
    axis = node.axis(x.ndim)
    return plait.take_along_axis(_cropped(x, indices, axis), indices, axis)


def _places(shape: tuple[int, ...]) -> Tensor:
    """Row-major positions. Indexing these checks each index against its own axis."""
    return plait.arange(math.prod(shape)).reshape(shape)


def _index_rows(x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    ndim = indices.ndim - 1
    batches = [on_axis(plait.arange(x.shape[axis]), axis, ndim) for axis in range(batch_axes)]
    return x[(*batches, *plait.unstack(indices, -1))]


@converts("GatherND")
def gather_nd(node: Node) -> Tensor:
    return _index_rows(node.tensor(0), node.tensor(1), node.get("batch_dims", 0))


def _scatter_rows(rows: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Row i of `updates` goes to row `places[i]`."""
    if reduction == "add":
        return plait.scatter_add(rows, places[:, None], updates, 0)
    if reduction != "none":
        count = places.shape[0]
        if is_free(count):
            raise Refusal(f"reduction={reduction!r} of {count} updates follows a free dimension")
        # Sorted, the updates of a row are a run. After a scan, its last has them all, and wins.
        order = plait.argsort(places)
        places, updates, combine = places[order], updates[order], _COMBINE[reduction]
        for reach in (2**power for power in range(max(count - 1, 0).bit_length())):
            is_in_run = (places[reach:] == places[:-reach])[:, None]
            joined = combine(updates[reach:], updates[:-reach])
            later = plait.where(is_in_run, joined, updates[reach:])
            updates = plait.concat([updates[:reach], later])
        updates = combine(updates, rows[places])
    return plait.scatter(rows, places[:, None], updates, 0)


@converts("Scatter", "ScatterElements", choices=_REDUCTIONS)
def scatter_elements(node: Node) -> Tensor:
    x, indices, updates = node.tensors()
    axis, reduction = node.axis(x.ndim), node.get("reduction", "none")
    places = plait.take_along_axis(_cropped(_places(x.shape), indices, axis), indices, axis)
    rows, updates = x.reshape((x.size, 1)), updates.reshape((places.size, 1))
    return _scatter_rows(rows, places.reshape((places.size,)), updates, reduction).reshape(x.shape)


@converts("ScatterND", choices=_REDUCTIONS)
def scatter_nd(node: Node) -> Tensor:
    x, indices, updates = node.tensors()
    indexed, width = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    places = _index_rows(_places(indexed), indices)
    rows, updates = x.reshape((math.prod(indexed), width)), updates.reshape((places.size, width))
    reduction = node.get("reduction", "none")
    return _scatter_rows(rows, places.reshape((places.size,)), updates, reduction).reshape(x.shape)


@converts("TensorScatter", choices={"mode": ("linear", "circular")})
def update_cache(node: Node) -> Tensor:
    cache, update = node.tensor(0), node.tensor(1)
    axis = node.axis(cache.ndim)
    places = on_axis(plait.arange(update.shape[axis]), axis, cache.ndim)
    if node.has(2):
        places = places + on_axis(node.tensor(2), 0, cache.ndim)
    if node["mode"] == "circular":
        places = places % cache.shape[axis]
    return plait.scatter(cache, plait.broadcast_to(places, update.shape), update, axis)


@converts("OneHot")
def one_hot(node: Node) -> Tensor:
    indices, depth, values = node.tensor(0).astype(plait.int64), node.number(1), node.untrained(2)
    depth = depth if is_free(depth) else int(depth)
    axis = node.axis(indices.ndim + 1)
    if node.version >= 11:
        indices = plait.where(indices < 0, indices + depth, indices)
    indices = plait.expand_dims(indices, axis)
    is_hot = indices == on_axis(plait.arange(depth), axis, indices.ndim)
    return plait.where(is_hot, values[1], values[0])


@converts("TopK", inert=("sorted",), oldest=1)
def top_k(node: Node) -> list[Tensor]:
    largest = bool(node.get("largest", 1))
    count = node.number(1) if node.has(1) else node["k"]
    return list(plait.topk(node.tensor(0), count, node["axis"], largest=largest))


def reverse_within(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverses the first `lengths[b]` steps of each sequence of x, shaped (steps, batch, ...)."""
    steps, lengths = plait.arange(x.shape[0])[:, None], lengths.astype(plait.int64)
    sources = plait.where(steps < lengths, lengths - 1 - steps, steps)
    return plait.take_along_axis(x, sources.reshape(sources.shape + (1,) * (x.ndim - 2)), 0)


@converts("ReverseSequence", choices={"time_axis": (0, 1), "batch_axis": (0, 1)})
def reverse_sequence(node: Node) -> Tensor:
    x, lengths = node.tensors()
    axes = node["time_axis"], node["batch_axis"]
    return plait.moveaxis(reverse_within(plait.moveaxis(x, axes, (0, 1)), lengths), (0, 1), axes)


@converts("Compress")
def compress(node: Node) -> Tensor:
    x, places = node.tensor(0), plait.asarray(np.flatnonzero(node.array(1)))
    if node["axis"] is None:
        return plait.take(x.reshape((x.size,)), places, 0)
    return plait.take(x, places, node["axis"])


@converts("NonZero", is_eager=True)
def nonzero(node: Node) -> Tensor:
    x = node.tensor(0)
    return plait.stack(plait.nonzero(x if x.ndim else x[None]))[: x.ndim]


@converts("Unique", is_eager=True)
def unique(node: Node) -> list[Tensor]:
    x = node.tensor(0)
    axis = 0 if node["axis"] is None else resolve_axis(node["axis"], x.ndim)
    x = x.reshape((x.size,)) if node["axis"] is None else x
    # Each column refines the slices' ranks, which so end in lexicographic order.
    ranks = plait.zeros((x.shape[axis],), dtype=plait.int64)
    columns = plait.moveaxis(x, axis, -1).reshape((-1, x.shape[axis])) if x.size else x[:0]
    for column in columns:
        refined = ranks * x.shape[axis] + plait.unique_inverse(column).inverse_indices
        ranks = plait.unique_inverse(refined).inverse_indices
    _, firsts, inverse, counts = plait.unique_all(ranks)
    if not node["sorted"]:
        order = plait.argsort(firsts)
        firsts, inverse, counts = firsts[order], plait.argsort(order)[inverse], counts[order]
    return [plait.take(x, firsts, axis), firsts, inverse, counts]
