"""Elementwise functions, and in-place arithmetic."""

from __future__ import annotations

from typing import Any, Literal, TypeGuard

from plait import _C
from plait._C import DType, Tensor, functional, ops
from plait._C.spellings import shape_of
from plait._inspection import result_type
from plait._spellings.arguments import Operand
from plait._spellings.in_place import overwrite, overwrite_in_one_pass

Rounding = Literal["trunc", "floor"] | None


def _is_one(factor: Any) -> bool:
    # A static function's float stays an input as long as nothing compares it.
    return type(factor) is int and factor == 1


def scaled(x: Operand, factor: Any) -> Any:
    return x if _is_one(factor) else x * factor


def _is_worth_one_pass(other: Operand, alpha: Any) -> TypeGuard[Tensor]:
    """Whether it scales a floating tensor that autograd does not follow, as optimizers do."""
    if _is_one(alpha) or not isinstance(other, Tensor):
        return False
    return other.dtype.is_floating_point and not (other.requires_grad and ops.is_grad_enabled())


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    if isinstance(input, Tensor) and _is_worth_one_pass(other, alpha):
        return _C.add_product(input, other, alpha)
    return ops.add(input, scaled(other, alpha))


def add_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    if _is_worth_one_pass(other, alpha):
        return overwrite_in_one_pass(_C.add_product, input, other, alpha)
    input += scaled(other, alpha)
    return input


def subtract(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    if isinstance(input, Tensor) and _is_worth_one_pass(other, alpha):
        return _C.add_product(input, other, alpha, -1)
    return ops.subtract(input, scaled(other, alpha))


def subtract_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    if _is_worth_one_pass(other, alpha):
        return overwrite_in_one_pass(_C.add_product, input, other, alpha, -1)
    input -= scaled(other, alpha)
    return input


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return ops.subtract(other, scaled(input, alpha))


def multiply(input: Operand, other: Operand) -> Tensor:
    return ops.multiply(input, other)


def multiply_(input: Tensor, other: Operand) -> Tensor:
    input *= other
    return input


def divide(input: Operand, other: Operand, *, rounding_mode: Rounding = None) -> Tensor:
    if rounding_mode is None:
        return ops.divide(input, other)
    if rounding_mode == "floor":
        return ops.floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ValueError(f"div: rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}")
    if result_type(input, other).is_floating_point:
        return ops.trunc(ops.divide(input, other))
    return ops.floor_divide(input - ops.fmod(input, other), other)


def divide_(input: Tensor, other: Operand, *, rounding_mode: Rounding = None) -> Tensor:
    if rounding_mode is None:
        input /= other
        return input
    return overwrite(divide, input, other, rounding_mode=rounding_mode)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return _C.add_product(input, tensor1, tensor2, value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return _C.add_quotient(input, tensor1, tensor2, value)


def frac(input: Tensor) -> Tensor:
    return input - ops.trunc(input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    if decimals == 0:
        return ops.round(input)
    scale = 10.0 ** abs(decimals)
    return ops.round(input * scale) / scale if decimals > 0 else ops.round(input / scale) * scale


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    return ops.where(ops.isnan(input), 0, ops.sign(input))


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise TypeError("clamp: needs min, max or both")
    return ops.clip(input, min, max)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return ops.clip(input, min, None)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return ops.clip(input, None, max)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape and the same elements."""
    return shape_of(input) == shape_of(other) and bool(ops.all(ops.equal(input, other)))


def where(condition: Tensor, input: Operand | None = None, *, other: Operand | None = None) -> Any:
    if input is None and other is None:
        return ops.nonzero(condition)
    return ops.where(condition, input, other)  # type: ignore[arg-type]


def where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return ops.where(condition, input, other)


def _along(function: Any, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    return function(input if dtype is None else input.astype(dtype), dim)  # type: ignore[no-any-return]


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along(functional.softmax, input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along(functional.log_softmax, input, dim, dtype)
