"""Slices, gathers and masks. MXNet's indices are usually floats."""

import itertools
from typing import Literal

from plait._C import DType, Tensor, float32, int64, ops
from plait._C import functional as F
from plait._lengths import along, axis_of, is_free
from plait.mxnet._attributes import Bounds, Ints
from plait.mxnet._lengths import fit
from plait.mxnet._registry import Weight, operator


def _within(indices: Tensor, length: int, mode: str = "clip") -> Tensor:
    whole = indices.astype(int64)
    return whole % length if mode == "wrap" else ops.clip(whole, 0, length - 1)


@operator("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    return along(data, axis, slice(begin, end))


@operator("slice", "crop")
def slice_axes(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    if len(begin) != len(end) or len(step) not in (0, len(begin)):
        raise ValueError(f"begin, end and step differ in length: {begin}, {end} and {step}")
    return data[tuple(itertools.starmap(slice, itertools.zip_longest(begin, end, step)))]


@operator("slice_like")
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Ints = ()) -> Tensor:
    for axis in [axis_of(data, each) for each in axes] or range(data.ndim):
        length = shape_like.shape[axis_of(shape_like, axis)]
        if not is_free(spare := data.shape[axis] - length) and spare < 0:
            raise ValueError(f"it cannot cut {shape_like.shape} out of {data.shape}")
        data = along(data, axis, slice(length))
    return data


@operator("Embedding")
def embedding(
    data: Tensor,
    weight: Weight,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = float32,
    sparse_grad: bool = False,
) -> Tensor:
    # As in MXNet, the result has the table's dtype. A sparse gradient has the same values.
    return F.embedding(_within(data, input_dim), weight.shaped((input_dim, output_dim)))


@operator("take")
def take(
    a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap"] = "clip"
) -> Tensor:
    return ops.take(a, _within(indices, a.shape[axis_of(a, axis)], mode), axis)


@operator("pick")
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    axis = axis_of(data, axis)
    if index.ndim < data.ndim:
        index = ops.expand_dims(index, axis)
    index = fit(index, (*data.shape[:axis], 1, *data.shape[axis + 1 :]))
    picked = ops.take_along_axis(data, _within(index, data.shape[axis], mode), axis)
    return picked if keepdims else picked.squeeze(axis)


@operator("gather_nd")
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    if is_free(indices.shape[0]) or indices.shape[0] > data.ndim:
        raise ValueError(
            f"indices for {data.shape} need a short, fixed first axis: {indices.shape}"
        )
    return data[tuple(ops.unstack(indices.astype(int64)))]


@operator("SequenceMask")
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    if use_sequence_length != (sequence_length is not None):
        raise ValueError(f"use_sequence_length is {use_sequence_length}, unlike its inputs")
    if sequence_length is None:
        return data
    lengths = fit(sequence_length, (data.shape[1 - axis],)).astype(int64)
    steps = ops.arange(data.shape[axis])
    is_kept = ops.expand_dims(steps, 1 - axis) < ops.expand_dims(lengths, axis)
    is_kept = is_kept.reshape((*data.shape[:2], *[1] * (data.ndim - 2)))
    return ops.where(is_kept, data, value if data.dtype.is_floating_point else int(value))
