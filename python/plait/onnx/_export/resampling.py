"""`interpolate`, as `Resize` where that is sure to sample at the same places."""

from __future__ import annotations

from typing import Any

import plait
from plait import Tensor
from plait._lengths import same
from plait.onnx._export.convolution import for_each_axis
from plait.onnx._export.creation import length_tensor
from plait.onnx._export.pooling import adaptive_mean
from plait.onnx._export.translation import Call, translates
from plait.onnx._export.values import Length, UnsupportedError, Value

_CUBIC_A = -0.75
# Beyond this length, the nearest modes multiply in float64.
_LONGEST_IN_FLOAT32 = 2**20


def _nearest(x: Tensor, axis: int, length: Length, step: Tensor, mode: str) -> Tensor:
    starts = plait.arange(length).astype(plait.float64) + (0.5 if mode == "nearest-exact" else 0)
    last = length_tensor(x.shape[axis]) - 1
    is_short = (last < _LONGEST_IN_FLOAT32) & (length_tensor(length) <= _LONGEST_IN_FLOAT32)
    rounded = starts.astype(plait.float32) * step.astype(plait.float32)
    places = plait.where(is_short, rounded, starts * step).astype(plait.int64)
    return plait.take(x, plait.minimum(places, last), axis)


def _cubic_share(distance: Tensor) -> Tensor:
    near = ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance * distance + 1
    return plait.where(distance <= 1, near, _CUBIC_A * (distance - 1) * (distance - 2) ** 2)


def _blended(x: Tensor, axis: int, length: Length, step: Tensor, mode: str) -> Tensor:
    centres = (plait.arange(length).astype(plait.float64) + 0.5) * step - 0.5
    total: Any = 0
    for offset in (-1, 0, 1, 2) if mode == "bicubic" else (0, 1):
        places = plait.floor(centres) + offset
        distance = abs(places - centres)
        shares = _cubic_share(distance) if mode == "bicubic" else 1 - distance
        places = plait.clip(places.astype(plait.int64), 0, length_tensor(x.shape[axis]) - 1)
        shares = shares.astype(x.dtype).reshape((length,) + (1,) * (x.ndim - 1 - axis))
        total = plait.take(x, places, axis) * shares + total
    blended: Tensor = total
    return blended


def _sampled(x: Tensor, lengths: list[Length], factors: list[float], mode: str) -> Tensor:
    sample = _nearest if mode.startswith("nearest") else _blended
    for axis, length in enumerate(lengths, 2):
        old, new = (length_tensor(each, plait.float64) for each in (x.shape[axis], length))
        step = plait.where(old == new, old / new, 1 / factors[axis - 2]) if factors else old / new
        x = sample(x, axis, length, step, mode)
    return x


@translates("interpolate")
def _interpolate(
    call: Call,
    x: Value,
    _size: Any,
    factors: list[float],
    mode: str,
    align_corners: bool | None,
    recomputes_factors: bool,
    antialias: bool,
) -> Any:
    graph, lengths = call.graph, list(call.shape[2:])
    if mode == "area":
        return call.compose(adaptive_mean, x, lengths)
    factors = [] if recomputes_factors else for_each_axis(factors, len(lengths))
    if all(factor.is_integer() for factor in factors):
        factors = []
    attributes: dict[str, Any]
    if antialias and (factors or align_corners):
        raise UnsupportedError("with antialias, it takes no align_corners and no fractional scale")
    if mode.startswith("nearest"):
        # Other ratios round, and ONNX divides where Plait multiplies.
        pairs = zip(x.shape[2:], lengths, strict=True)
        is_exact = all(any(same(old * 2**k, new) for k in range(8)) for old, new in pairs)
        if factors or not is_exact or not x.dtype.is_floating_point:
            return call.compose(_sampled, x, lengths, factors, mode)
        spacing, attributes = "asymmetric", {"mode": "nearest", "nearest_mode": "floor"}
    elif factors and not align_corners:
        return call.compose(_sampled, x, lengths, factors, mode)
    else:
        spacing = "align_corners" if align_corners else "half_pixel"
        attributes = {"mode": "cubic" if mode == "bicubic" else "linear"}
        if antialias:
            attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    attributes["coordinate_transformation_mode"] = spacing
    sizes = graph.lengths(call.shape)
    return call.result(graph.op("Resize", call.wide(x), None, None, sizes, **attributes))
