"""Operators that read an image at points that are given as tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import plait
from plait import Tensor
from plait.nn import functional as F
from plait.onnx._import.node import Node, converts, widened
from plait.onnx._import.problems import Refusal

# The pixels that a point draws on along one axis: each one's position and weight.
Taps = list[tuple[Tensor, Tensor]]


def _nearest_taps(point: Tensor) -> Taps:
    return [(plait.round(point), plait.ones_like(point))]


def _linear_taps(point: Tensor) -> Taps:
    low = plait.floor(point)
    return [(low, 1 - (point - low)), (low + 1, point - low)]


def _terms(x: Tensor, taps: Sequence[Taps]) -> list[Tensor]:
    """The weighted pixels of each sample, as (batch, channels, points). Outside x they are 0."""
    lengths = x.shape[2:]
    if len(lengths) > 4:
        raise Refusal(f"it has {len(lengths)} spatial axes; up to 4 are supported")
    pixels, terms = x.reshape((*x.shape[:2], math.prod(lengths))), []
    for corner in itertools.product(*taps):
        place, is_inside = plait.zeros((), dtype=plait.int64), plait.ones((), dtype=plait.bool)
        for (position, _), length in zip(corner, lengths, strict=True):
            fits = (position >= 0) & (position < plait.asarray(length))
            place = place * length + plait.where(fits, position, 0).astype(plait.int64)
            is_inside = is_inside & fits
        weight = math.prod((weight for _, weight in corner[1:]), start=corner[0][1])
        term = plait.take_along_axis(pixels, place[:, None], 2) * weight[:, None]
        terms.append(plait.where(is_inside[:, None], term, 0))
    return terms


def sample_linearly(x: Tensor, points: Sequence[Tensor]) -> Tensor:
    """`points` has, for each spatial axis, positions in pixels shaped (batch, points)."""
    first, *rest = _terms(x, [_linear_taps(each) for each in points])
    return sum(rest, first)


_MODES = {name: name for name in ("nearest", "bilinear", "bicubic")}
_MODES |= {"linear": "bilinear", "cubic": "bicubic"}


@converts("GridSample", choices={"mode": _MODES, "padding_mode": ("zeros", "border", "reflection")})
def grid_sample(node: Node) -> Tensor:
    x, settings = node.tensor(0), (node["padding_mode"], bool(node["align_corners"]))
    pixels = x if x.dtype.is_floating_point else x.astype(plait.float64)
    return F.grid_sample(pixels, node.tensor(1), _MODES[node["mode"]], *settings).astype(x.dtype)


@converts(
    "RoiAlign",
    choices={
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    },
)
def roi_align(node: Node) -> Tensor:
    x, boxes, ratio = node.tensor(0), widened(node.tensor(1)), node["sampling_ratio"]
    if ratio <= 0:
        raise Refusal(f"sampling_ratio={ratio} is not supported: each box has its own grid")
    is_centred = node["coordinate_transformation_mode"] == "half_pixel"
    boxes = boxes * node["spatial_scale"] - (0.5 if is_centred else 0)
    count, bins = boxes.shape[0], (node["output_height"], node["output_width"])
    grid = count, bins[0] * ratio, bins[1] * ratio
    # All the boxes are points of one volume, whose depth is the batch.
    images = plait.broadcast_to(node.tensor(2).astype(boxes.dtype)[:, None, None], grid)
    taps = [_nearest_taps(images.reshape((1, images.size)))]
    for axis in 0, 1:
        start, size = boxes[:, 1 - axis, None], (boxes[:, 3 - axis] - boxes[:, 1 - axis])[:, None]
        shares = (plait.arange(grid[1 + axis]).astype(boxes.dtype) + 0.5) / grid[1 + axis]
        line = start + shares * (size if is_centred else plait.maximum(size, 1))
        point = plait.broadcast_to(plait.expand_dims(line, 2 - axis), grid).reshape((1, -1))
        last = plait.asarray(x.shape[2 + axis] - 1).astype(boxes.dtype)
        is_near = (point >= -1) & (point <= last + 1)
        taps.append(_linear_taps(plait.where(is_near, plait.clip(point, 0, last), -2)))
    terms = plait.stack(_terms(plait.swapaxes(x, 0, 1)[None], taps))
    terms = terms.reshape((4, x.shape[1], count, bins[0], ratio, bins[1], ratio))
    pooled = terms.max((0, 4, 6)) if node["mode"] == "max" else terms.sum(0).mean((3, 5))
    return plait.swapaxes(pooled, 0, 1).astype(x.dtype)
