"""Matrix products, and `linalg` by `dim` and `keepdim`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plait._C import DType, Tensor, linalg, ops
from plait._C.spellings import shape_of
from plait._lengths import same
from plait._spellings.arguments import Dims, axes_of, check_ndim
from plait._spellings.elementwise import scaled


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    check_ndim("mm", (2, 2), input, mat2)
    return ops.matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    check_ndim("bmm", (3, 3), input, mat2)
    if not same(shape_of(input)[0], shape_of(mat2)[0]):
        raise ValueError(f"bmm: the batches of {shape_of(input)} and {shape_of(mat2)} differ")
    return ops.matmul(input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    check_ndim("mv", (2, 1), input, vec)
    return ops.matmul(input, vec)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    check_ndim("dot", (1, 1), input, tensor)
    return ops.matmul(input, tensor)


def inner(input: Tensor, other: Tensor) -> Tensor:
    if input.ndim == 0 or other.ndim == 0:
        return input * other
    return ops.tensordot(input, other, ([-1], [-1]))


def _added(x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    # With a beta of 0, not even a NaN in `x` counts.
    term = scaled(product, alpha)
    return term if beta == 0 else ops.add(scaled(x, beta), term)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _added(input, mm(mat1, mat2), beta, alpha)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, mv(mat, vec), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _added(input, bmm(batch1, batch2), beta, alpha)


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    return ops.einsum(equation, *operands)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product, by default along the first dimension of length 3."""
    if dim is None:
        dim = next((axis for axis, length in enumerate(shape_of(input)) if same(length, 3)), -1)
    return linalg.cross(input, other, axis=dim)


def logdet(input: Tensor) -> Tensor:
    sign, magnitude = linalg.slogdet(input)
    return ops.where(sign < 0, math.nan, magnitude)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return linalg.pinv(input, rtol=rcond)


def pinv(input: Tensor, rcond: float | None = None) -> Tensor:
    return linalg.pinv(input, rtol=rcond)


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return linalg.cholesky(input, upper=upper)


def norm(
    input: Tensor,
    ord: Any = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return linalg.norm(input.to(dtype=dtype), ord, dim, keepdim)


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return linalg.vector_norm(x.to(dtype=dtype), axis=axes_of(x, dim), keepdims=keepdim, ord=ord)


def matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return norm(input, ord, dim, keepdim, dtype=dtype)
