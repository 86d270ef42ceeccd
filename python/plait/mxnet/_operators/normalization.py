"""Normalisation."""

from typing import Literal

from plait._C import Tensor, ops
from plait._C import functional as F
from plait._lengths import axis_of
from plait.mxnet._registry import Context, Statistic, Weight, operator


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination else ops.moveaxis(x, source, destination)


@operator("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm")
def batch_norm(
    data: Tensor,
    gamma: Weight,
    beta: Weight,
    moving_mean: Statistic,
    moving_var: Statistic,
    *,
    context: Context,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: Literal[False] = False,
    axis: int = 1,
) -> Tensor:
    axis = axis_of(data, axis)
    channels = (data.shape[axis],)
    scale = gamma.shaped(channels, fill=1)
    result = F.batch_norm(
        _moved(data, axis, 1),
        moving_mean.shaped(channels, fill=0),
        moving_var.shaped(channels, fill=1),
        ops.ones_like(scale) if fix_gamma else scale,
        beta.shaped(channels, fill=0),
        context.training and not use_global_stats,
        1 - momentum,
        eps,
    )
    return _moved(result, 1, axis)


@operator("LayerNorm")
def layer_norm(
    data: Tensor,
    gamma: Weight,
    beta: Weight,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: Literal[False] = False,
) -> Tensor:
    axis, last = axis_of(data, axis), data.ndim - 1
    width = (data.shape[axis],)
    scale, shift = gamma.shaped(width, fill=1), beta.shaped(width, fill=0)
    return _moved(F.layer_norm(_moved(data, axis, last), width, scale, shift, eps), last, axis)


@operator("InstanceNorm")
def instance_norm(data: Tensor, gamma: Weight, beta: Weight, *, eps: float = 1e-3) -> Tensor:
    scale, shift = gamma.shaped(data.shape[1:2], fill=1), beta.shaped(data.shape[1:2], fill=0)
    return F.instance_norm(data, weight=scale, bias=shift, eps=eps)


@operator("L2Normalization")
def l2_normalization(
    data: Tensor,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Tensor:
    first = axis_of(data, 2 if mode == "spatial" else 1)
    axes = [1] if mode == "channel" else [*range(first, data.ndim)]
    return data / ops.sqrt(ops.square(data).sum(axes, keepdims=True) + eps)


@operator("LRN")
def local_response_norm(
    data: Tensor, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0
) -> Tensor:
    if nsize < 1 or nsize % 2 == 0 or data.ndim != 4:
        raise ValueError(f"it needs an odd nsize and 4 axes; received {nsize} and {data.shape}")
    batch, channels, height, width = data.shape
    squares = ops.square(data).reshape((batch, 1, channels, height * width))
    means = F.avg_pool2d(squares, (nsize, 1), 1, (nsize // 2, 0)).reshape(data.shape)
    return data * (knorm + alpha * means) ** -beta
