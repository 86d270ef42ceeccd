"""Convolutions, and the sum of patches into an image."""

from __future__ import annotations

import math

import plait
from plait import Tensor
from plait._lengths import along
from plait.nn import functional as F
from plait.onnx._import.node import Node, converts, on_axis
from plait.onnx._import.operators.sampling import sample_linearly
from plait.onnx._import.operators.windows import AUTO_PADS, Windows, pad_spatially, per_axis


def convolve(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    windows = Windows(node, x.shape[2:], weight.shape[2:]).pad_automatically()
    padding = windows.before
    if not windows.is_symmetric:
        x, padding = pad_spatially(x, windows.before, windows.after), [0] * windows.ndim
    return windows.function("conv")(
        x, weight, bias, windows.strides, padding, windows.dilations, node["group"]
    )


@converts("Conv", choices=AUTO_PADS, oldest=1)
def convolution(node: Node) -> Tensor:
    return convolve(node, node.tensor(0), node.kernel(1), node.optional(2))


@converts("ConvTranspose", choices=AUTO_PADS)
def transposed_convolution(node: Node) -> Tensor:
    x, weight, bias, groups = node.tensor(0), node.kernel(1), node.optional(2), node["group"]
    windows = Windows(node, x.shape[2:], weight.shape[2:])
    strides, dilations, axes = windows.strides, windows.dilations, range(windows.ndim)
    extra = per_axis(node, "output_padding", windows.ndim, 0)
    wanted = node["output_shape"]
    if wanted is None and windows.auto_pad.startswith("SAME"):
        wanted = [windows.lengths[i] * strides[i] for i in axes]
    if wanted is not None:
        full = [(windows.lengths[i] - 1) * strides[i] + windows.spans[i] + extra[i] for i in axes]
        excess = [a - b for a, b in zip(full, wanted[-windows.ndim :], strict=True)]
        windows.share_padding([max(each, 0) for each in excess])
        extra = [extra[i] + max(-excess[i], 0) for i in axes]
    transpose = windows.function("conv_transpose")
    if windows.is_symmetric and all(extra[i] < strides[i] for i in axes):
        return transpose(x, weight, bias, strides, windows.before, extra, groups, dilations)
    y = transpose(x, weight, None, strides, 0, 0, groups, dilations)
    y = pad_spatially(y, [0] * windows.ndim, extra)
    y = F.pad(y, [-each[i] for i in reversed(axes) for each in (windows.before, windows.after)])
    return y if bias is None else y + on_axis(bias, 1, y.ndim)


def _tap_positions(windows: Windows) -> list[Tensor]:
    """For each axis, where each tap of each window lies in the padded image: (taps, windows)."""
    counts, ndim = windows.counts(), windows.ndim
    positions = []
    for axis in range(ndim):
        taps = on_axis(plait.arange(windows.kernel[axis]) * windows.dilations[axis], axis, 2 * ndim)
        starts = on_axis(plait.arange(counts[axis]) * windows.strides[axis], axis, ndim)
        grid = plait.broadcast_to(taps + starts, (*windows.kernel, *counts))
        positions.append(grid.reshape((math.prod(windows.kernel), math.prod(counts))))
    return positions


@converts("DeformConv")
def deformable_convolution(node: Node) -> Tensor:
    x, weight, offsets = node.tensor(0), node.tensor(1), node.tensor(2)
    windows = Windows(node, x.shape[2:], weight.shape[2:])
    batch, groups, offset_groups = x.shape[0], node["group"], node["offset_group"]
    taps, count = math.prod(windows.kernel), math.prod(windows.counts())
    images = batch * offset_groups
    offsets = offsets.reshape((images, taps, windows.ndim, count))
    points = [
        (offsets[:, :, axis] + (grid - windows.before[axis])).reshape((images, taps * count))
        for axis, grid in enumerate(_tap_positions(windows))
    ]
    patches = sample_linearly(
        x.reshape((images, x.shape[1] // offset_groups, *x.shape[2:])), points
    )
    if node.has(4):
        patches = patches * node.tensor(4).reshape((images, 1, taps * count))
    depth = weight.shape[1] * taps
    filters = weight.reshape((groups, weight.shape[0] // groups, depth))
    y = filters @ patches.astype(x.dtype).reshape((batch, groups, depth, count))
    y = y.reshape((batch, weight.shape[0], *windows.counts()))
    return y + on_axis(node.tensor(3), 1, y.ndim) if node.has(3) else y


@converts("Col2Im")
def columns_to_image(node: Node) -> Tensor:
    x, windows = node.tensor(0), Windows(node, node.lengths(1), node.lengths(2))
    padded = [
        sum(each) for each in zip(windows.lengths, windows.before, windows.after, strict=True)
    ]
    places = plait.zeros((), dtype=plait.int64)
    for length, grid in zip(padded, _tap_positions(windows), strict=True):
        places = places * length + grid
    leading = x.shape[0], x.shape[1] // math.prod(windows.kernel)
    blank = plait.zeros((*leading, math.prod(padded)), dtype=x.dtype)
    columns = x.reshape((*leading, places.size))
    image = plait.scatter_add(blank, places.reshape((1, 1, places.size)), columns)
    image = image.reshape((*leading, *padded))
    for axis, (start, length) in enumerate(zip(windows.before, windows.lengths, strict=True)):
        image = along(image, 2 + axis, slice(start, start + length))
    return image
