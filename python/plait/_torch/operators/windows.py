"""Convolution, pooling and resampling."""

import functools
from collections.abc import Callable
from typing import Any

import plait
from plait._C import Tensor
from plait._lengths import is_free, same
from plait._torch.registry import converts, passes
from plait.nn import functional as F

_CONVOLUTION = "input weight bias stride padding"


@converts("convolution")
def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    function: Callable[..., Tensor] = getattr(
        F, f"conv{'_transpose' if transposed else ''}{weight.ndim - 2}d"
    )
    rest = (output_padding, groups, dilation) if transposed else (dilation, groups)
    return function(input, weight, bias, stride, padding, *rest)


def _max_pool(
    function: Callable[..., Any],
    with_indices: bool,
    input: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    return function(input, kernel_size, stride or None, padding, dilation, ceil_mode, with_indices)


def _avg_pool(
    function: Callable[..., Tensor],
    input: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    settings = padding, ceil_mode, count_include_pad, divisor_override
    return function(input, kernel_size, stride or None, *settings)


def _adaptive_avg_pool(
    function: Callable[..., Tensor], input: Tensor, output_size: list[int]
) -> Tensor:
    axes = range(-len(output_size), 0)
    pooled = [axis for axis in axes if not same(output_size[axis], input.shape[axis])]
    if any(map(is_free, output_size)) and all(same(output_size[axis], 1) for axis in pooled):
        return plait.mean(input, pooled, keepdims=True)
    return function(input, output_size)


for _n in "1d", "2d", "3d":
    passes(f"conv{_n}", getattr(F, f"conv{_n}"), f"{_CONVOLUTION} dilation groups")
    passes(
        f"conv_transpose{_n}",
        getattr(F, f"conv_transpose{_n}"),
        f"{_CONVOLUTION} output_padding groups dilation",
    )
    _average, _largest = (getattr(F, f"adaptive_{kind}_pool{_n}") for kind in ("avg", "max"))
    converts(f"adaptive_avg_pool{_n}")(functools.partial(_adaptive_avg_pool, _average))
    passes(
        f"adaptive_max_pool{_n}",
        functools.partial(_largest, return_indices=True),
        "input output_size",
    )
    _pool = getattr(F, f"max_pool{_n}")
    converts(f"max_pool{_n}")(functools.partial(_max_pool, _pool, False))
    converts(f"max_pool{_n}_with_indices")(functools.partial(_max_pool, _pool, True))
    converts(f"avg_pool{_n}")(functools.partial(_avg_pool, getattr(F, f"avg_pool{_n}")))


def _interpolate(
    mode: str,
    antialias: bool,
    input: Tensor,
    output_size: list[int] | None,
    scale_factors: list[float] | None = None,
    align_corners: bool | None = None,
) -> Tensor:
    return F.interpolate(
        input, output_size, scale_factors, mode, align_corners, antialias=antialias
    )


for _operators, _mode in {
    **{f"upsample_nearest{axes}d": "nearest" for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": "nearest-exact" for axes in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_bicubic2d": "bicubic",
    "upsample_trilinear3d": "trilinear",
}.items():
    converts(_operators)(functools.partial(_interpolate, _mode, False))
for _mode in "bicubic", "bilinear":
    converts(f"_upsample_{_mode}2d_aa")(functools.partial(_interpolate, _mode, True))

passes("affine_grid_generator", F.affine_grid, "theta size align_corners")
passes("col2im", F.fold, "input output_size kernel_size dilation padding stride")
passes("im2col", F.unfold, "input kernel_size dilation padding stride")


@converts("grid_sampler")
def _grid_sample(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return F.grid_sample(input, grid, mode, padding, align_corners)
