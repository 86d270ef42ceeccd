"""Elementwise functions that ONNX lacks, in terms of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import plait
from plait import Tensor, where
from plait.nn import functional as F
from plait.onnx._export.translation import Call, composes, translates
from plait.onnx._export.values import Value


def _log1p(x: Tensor) -> Tensor:
    # The quotient makes up for the rounding of the sum.
    total = 1 + x
    return where((total == 1) | (x == math.inf), x, plait.log(total) * (x / (total - 1)))


def _softplus(x: Tensor) -> Tensor:
    return F.relu(x) + plait.log1p(plait.exp(-abs(x)))


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


def _copysign(x: Tensor, y: Tensor) -> Tensor:
    return abs(x) * (1 - 2 * plait.signbit(y).astype(x.dtype))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    is_level = (y == 0) & (x == 0)
    slope = where(is_level, 0, where(abs(x) == abs(y), 1, abs(y / x)))
    angle = plait.atan(slope)
    return plait.copysign(where(plait.signbit(x), math.pi - angle, angle), y)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = plait.maximum(abs(x), abs(y)), plait.minimum(abs(x), abs(y))
    length = large * plait.sqrt(1 + plait.square(small / where(large == 0, 1, large)))
    return where(plait.isinf(x) | plait.isinf(y), math.inf, length)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return plait.maximum(a, b) + plait.log1p(plait.exp(-where(a == b, 0, abs(a - b))))


# Each gets all its operands as tensors of the working dtype.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "atan2": _atan2,
    "binary_cross_entropy_with_logits": lambda x, target, pos_weight: (
        (1 - target) * _softplus(x) + pos_weight * target * _softplus(-x)
    ),
    "copysign": _copysign,
    "cube": lambda x: x * x * x,
    "elu": lambda x, slope, depth, rate: where(x > 0, x * slope, depth * plait.expm1(x * rate)),
    "expm1": lambda x: plait.tanh(x / 2) * (plait.exp(x) + 1),
    "fmod": lambda a, b: a % where((a < 0) == (b < 0), b, -b),
    "hypot": _hypot,
    "l1_loss": lambda x, target: abs(x - target),
    "lerp": lambda a, b, w: where(w < 0.5, a + w * (b - a), b - (1 - w) * (b - a)),
    "log10": lambda x: plait.log(x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: plait.log(x) / math.log(2),
    "logaddexp": _logaddexp,
    "logit": lambda x: plait.log(x / (1 - x)),
    "logsigmoid": lambda x: -_softplus(-x),
    "mish": lambda x: x * plait.tanh(_softplus(x)),
    "mse_loss": lambda x, target: plait.square(x - target),
    "rsqrt": lambda x: plait.reciprocal(plait.sqrt(x)),
    "silu": lambda x: x * plait.sigmoid(x),
    "sinc": lambda x: where(x == 0, 1, plait.sin(math.pi * x) / (math.pi * x)),
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, _softplus(x * beta) / beta),
    "softsign": lambda x: x / (1 + abs(x)),
    "square": lambda x: x * x,
    "straight_through": lambda value, _carrier: value,
    "trunc": lambda x: where(x < 0, plait.ceil(x), plait.floor(x)),
    "xlog1py": lambda x, y: where((x == 0) & ~plait.isnan(y), 0, x * plait.log1p(y)),
    "xlogy": lambda x, y: where((x == 0) & ~plait.isnan(y), 0, x * plait.log(y)),
}


@translates(*_FORMULAS)
def _formula(call: Call, *operands: Any) -> list[Value]:
    wide = [Value(call.wide(x), call.working, getattr(x, "shape", ())) for x in operands]
    return call.compose(_FORMULAS[call.function], *wide)


composes("signbit")(_signbit)
composes("isfinite")(lambda x: ~(plait.isnan(x) | plait.isinf(x)))


@composes("prelu")
def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape(() if weight.size == 1 else (-1,) + (1,) * (x.ndim - 2))
    return where(x > 0, x, x * slopes)


@composes("glu")
def _glu(x: Tensor, axis: int) -> Tensor:
    values, gates = plait.split(x, 2, axis)
    return values * plait.sigmoid(gates)
