"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from plait._C import Tensor

# The share of the promised decrease that a step must bring, and of the slope that it may keep.
_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9


class Point(NamedTuple):
    """The loss at `length` times the direction, and its slope along that."""

    length: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """The minimum of the cubic through two points, within bounds, or else their middle."""
    a, b = sorted((a, b), key=lambda point: point.length)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        share = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    if math.isnan(share):
        return (low + high) / 2
    return min(max(b.length - (b.length - a.length) * share, low), high)


def strong_wolfe(
    point_at: Callable[[float], Point], start: Point, length: float, reach: float, calls: int
) -> Point:
    """Tries `length` first, and then at most `calls` others. `reach` is the direction's size."""

    def falls_enough(point: Point) -> bool:
        return point.loss <= start.loss + _DECREASE * point.length * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further until a minimum lies between two points.
    before, point, used = start, point_at(length), 0
    while used < calls:
        if not falls_enough(point) or (used > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.length + 0.01 * (point.length - before.length)
        length = _cubic_minimum(before, point, nearest, 10 * point.length)
        before, point, used = point, point_at(length), used + 1
    else:
        before = start

    best, other = (point, before) if point.loss < before.loss else (before, point)
    was_near_end = False
    for _ in range(used, calls):
        low, high = sorted((best.length, other.length))
        if (high - low) * reach < _NARROWEST:
            break
        length, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_end = min(high - length, length - low) < margin
        # Trials that keep to one end would hardly narrow the interval.
        if is_near_end and (was_near_end or length in (low, high)):
            length, is_near_end = min(max(length, low + margin), high - margin), False
        was_near_end, point = is_near_end, point_at(length)
        if not falls_enough(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        elif point.slope * (other.length - best.length) >= 0:
            best, other = point, best
        else:
            best = point
    return best
