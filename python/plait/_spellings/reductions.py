"""Reductions, scans and sorting, by `dim` and `keepdim`."""

from __future__ import annotations

from typing import Any, NamedTuple

from plait import _C
from plait._C import DType, Tensor, linalg, ops
from plait._C.spellings import shape_of
from plait._spellings.arguments import Dims, Operand, axes_of, axis_of
from plait._statistics import ValuesAndIndices


class MinAndMax(NamedTuple):
    """What `aminmax` returns."""

    min: Tensor
    max: Tensor


def _as(x: Tensor, dtype: DType | None) -> Tensor:
    return x if dtype is None else x.astype(dtype)


def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ops.sum(input, axes_of(input, dim), dtype=dtype, keepdims=keepdim)


def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ops.prod(input, axes_of(input, dim), dtype=dtype, keepdims=keepdim)


def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ops.mean(_as(input, dtype), axes_of(input, dim), keepdims=keepdim)


def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ops.nansum(_as(input, dtype), axes_of(input, dim), keepdims=keepdim)


def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ops.nanmean(_as(input, dtype), axes_of(input, dim), keepdims=keepdim)


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return ops.logsumexp(input, axes_of(input, dim), keepdims=keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.all(input, None if input.ndim == 0 else dim, keepdims=keepdim)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.any(input, None if input.ndim == 0 else dim, keepdims=keepdim)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.max(input, axes_of(input, dim), keepdims=keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.min(input, axes_of(input, dim), keepdims=keepdim)


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    return MinAndMax(amin(input, dim, keepdim), amax(input, dim, keepdim))


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ops.argmax(input, None if input.ndim == 0 else dim, keepdims=keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ops.argmin(input, None if input.ndim == 0 else dim, keepdims=keepdim)


def _picked(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    """The elements at `indices` along `dim`. Among equal values, only those get a gradient."""
    if x.ndim == 0:
        return ValuesAndIndices(x.copy(), indices.reshape(()))
    values = ops.take_along_axis(x, indices, dim)
    if keepdim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(ops.squeeze(values, dim), ops.squeeze(indices, dim))


def _extreme(name: str, x: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if other is not None or isinstance(dim, Tensor):
        return getattr(ops, f"{name}imum")(x, dim if other is None else other)
    if isinstance(dim, tuple | list):
        raise TypeError(f"{name}: dim is one dimension; for several, use a{name}(dim={dim})")
    if dim is None:
        return getattr(ops, name)(x, keepdims=keepdim)
    indices = getattr(ops, f"arg{name}")(x, axes_of(x, dim), keepdims=True)
    return _picked(x, indices, dim, keepdim)


def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """With `dim`, the largest values and their indices. With a second tensor, `maximum`."""
    return _extreme("max", input, dim, keepdim, other)


def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """With `dim`, the smallest values and their indices. With a second tensor, `minimum`."""
    return _extreme("min", input, dim, keepdim, other)


def _correction(unbiased: bool | None, correction: float | None) -> float:
    if unbiased is not None and correction is not None:
        raise TypeError("give either unbiased or correction")
    return (1 if unbiased is None else int(unbiased)) if correction is None else correction


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, which by default divides by n - 1."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    less = _correction(unbiased, correction)
    return ops.var(input, axes_of(input, dim), keepdims=keepdim, correction=less)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation, which by default divides by n - 1."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    less = _correction(unbiased, correction)
    return ops.std(input, axes_of(input, dim), keepdims=keepdim, correction=less)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The `p`-norm of the elements, which counts a matrix as a vector, except for "nuc"."""
    x = _as(input, dtype)
    if p == "nuc":
        return linalg.norm(x, "nuc", dim, keepdim)
    order: Any = 2 if p in ("fro", None) else p
    return linalg.vector_norm(x, axis=axes_of(x, dim), keepdims=keepdim, ord=order)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return linalg.vector_norm(ops.subtract(input, other), ord=p)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    if input.ndim == 0:
        return ops.sum(input, dtype=dtype)
    return ops.cumulative_sum(input, dim, dtype=dtype)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    if input.ndim == 0:
        return ops.prod(input, dtype=dtype)
    return ops.cumulative_prod(input, dim, dtype=dtype)


def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    return ops.diff(input, axis=dim, n=n, prepend=prepend, append=append)


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    if input.ndim == 0:
        return ops.zeros_like(input, dtype=_C.int64)
    return ops.argsort(input, dim, descending=descending)


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesAndIndices:
    """The sorted values, and the indices that they came from. It is always stable."""
    if input.ndim == 0 or _C.sym.is_symbol(input):
        return _picked(input, argsort(input, dim, descending), dim, keepdim=True)
    return topk(input, shape_of(input)[axis_of(input, dim)], dim, descending)


def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    return ValuesAndIndices(*_C.topk(input, k, dim, largest))


def _median(x: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    if dim is None:
        return _C.lower_median(ops.flatten(x), skips_nan=skips_nan)[0]
    return ValuesAndIndices(*_C.lower_median(x, dim, keepdim, skips_nan))


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the middle two. With `dim`, also its index."""
    return _median(input, dim, keepdim, skips_nan=False)


def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median(input, dim, keepdim, skips_nan=True)


def quantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    return _C.quantile(input, q, axes_of(input, dim), keepdims=keepdim, method=interpolation)


def nanquantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    return _C.nanquantile(input, q, axes_of(input, dim), keepdims=keepdim, method=interpolation)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    values = (
        input if isinstance(input, Tensor) else ops.asarray(input, None, sorted_sequence.device)
    )
    places = ops.searchsorted(
        sorted_sequence, values, side or ("right" if right else "left"), sorter
    )
    return places.astype(_C.int32) if out_int32 else places


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    device = (elements if isinstance(elements, Tensor) else ops.asarray(test_elements)).device
    pair = (ops.asarray(each, device=device) for each in (elements, test_elements))
    return ops.isin(*pair, invert=invert)


def _wanted(found: tuple[Tensor, Tensor, Tensor], inverse: bool, counts: bool) -> Any:
    extras = [each for each, wanted in zip(found[1:], (inverse, counts), strict=True) if wanted]
    return (found[0], *extras) if extras else found[0]


def _runs(x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """One slice from each run of equal slices along `dim`, each slice's run, and run lengths."""
    slices = ops.moveaxis(x, dim, 0)
    count = shape_of(slices)[0]
    starts = ops.ones(count, dtype=_C.bool, device=x.device)
    starts[1:] = ops.any(slices[1:] != slices[:-1], tuple(range(1, x.ndim)))
    (firsts,) = ops.nonzero(starts)
    end = ops.full(1, count, device=x.device)
    lengths = ops.diff(ops.concat([firsts, end]))
    return ops.take(x, firsts, dim), ops.cumulative_sum(starts) - 1, lengths


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    values, inverse, counts = _runs(ops.flatten(input), 0) if dim is None else _runs(input, dim)
    if dim is None:
        inverse = inverse.reshape(shape_of(input))
    return _wanted((values, inverse, counts), return_inverse, return_counts)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in ascending order."""
    if dim is None and not (return_inverse or return_counts):
        return ops.unique_values(input)
    if dim is None:
        values, _, inverse, counts = _C.unique_all(input)
        return _wanted((values, inverse, counts), return_inverse, return_counts)
    rows = ops.flatten(ops.moveaxis(input, dim, 0)[..., None], 1)
    # Stable sorts by each column, from the last, put the rows in lexicographic order.
    order = ops.arange(shape_of(rows)[0], device=input.device)
    for column in reversed(ops.unstack(rows, 1)):
        order = order[ops.argsort(column[order])]
    values, runs, counts = _runs(ops.take(input, order, dim), dim)
    return _wanted((values, ops.scatter(runs, order, runs), counts), return_inverse, return_counts)
