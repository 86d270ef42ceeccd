"""Normalisation and losses."""

from __future__ import annotations

import plait
from plait import Tensor
from plait._lengths import same
from plait.nn import functional as F
from plait.onnx._import.node import Node, converts, widened
from plait.onnx._import.reading import dtype_of
from plait.onnx._import.values import Weight

_LOSS_REDUCTIONS = {"reduction": ("none", "sum", "mean")}


def _stashed(node: Node) -> Tensor:
    """The input, in a dtype whose statistics are at least as precise as `stash_type`."""
    x = node.tensor(0)
    return x.astype(plait.float64) if dtype_of(node.get("stash_type", 1)) == plait.float64 else x


@converts("BatchNormalization")
def batch_norm(node: Node) -> list[Tensor]:
    x, epsilon, momentum = node.tensor(0), node["epsilon"], node["momentum"]
    operands = [node.tensor(1), node.tensor(2), node.untrained(3), node.untrained(4)]
    source = x if x.ndim > 1 else x[:, None]
    if any(each.dtype != x.dtype for each in operands):
        source = widened(source)
    scale, bias, mean, variance = (each.astype(source.dtype) for each in operands)
    # Before opset 14, only the further outputs tell that the file is for training.
    is_for_training = bool(node["training_mode"]) or any(node.outputs[1:])
    updates = node.follows_mode and all(isinstance(node.value(i), Weight) for i in (3, 4))
    # One value has no variance.
    updates = updates and not same(source.size, source.shape[1])

    def normalise(training: bool) -> list[Tensor]:
        others = _batch_statistics(source, operands[2:], momentum, training, len(node.outputs) - 1)
        if not training:
            y = F.batch_norm(source, mean, variance, scale, bias, eps=epsilon)
        elif not updates:
            y = F.batch_norm(source, None, None, scale, bias, training=True, eps=epsilon)
        else:
            y = F.batch_norm(source, mean, variance, scale, bias, True, 1 - momentum, epsilon)
            for stored, moved in zip(operands[2:], (mean, variance), strict=True):
                if stored.dtype != moved.dtype:
                    stored[...] = moved
        return [y.reshape(x.shape).astype(x.dtype) if source is not x else y, *others]

    if not updates:
        return normalise(is_for_training)
    node.choices.is_for_training |= is_for_training
    return node.by_mode(normalise)


def _batch_statistics(
    x: Tensor, running: list[Tensor], momentum: float, training: bool, count: int
) -> list[Tensor]:
    """The first `count` of the next running mean and variance, and the batch's own."""
    if count == 0 or not training:
        return [each.copy() for each in (running * 2)[:count]]
    axes = (0, *range(2, x.ndim))
    news = widened(x).mean(axes), widened(x).var(axes)
    moved = [old * momentum + new * (1 - momentum) for old, new in zip(running, news, strict=True)]
    pairs = zip([*moved, *news][:count], running * 2, strict=False)
    return [each.astype(old.dtype) for each, old in pairs]


@converts("InstanceNormalization")
def instance_norm(node: Node) -> Tensor:
    x, scale, bias = node.tensors()
    return F.group_norm(x, x.shape[1], scale, bias, node["epsilon"])


@converts("GroupNormalization")
def group_norm(node: Node) -> Tensor:
    x, groups = _stashed(node), node["num_groups"]
    scale, bias = node.tensor(1).astype(x.dtype), node.tensor(2).astype(x.dtype)
    if node.version < 21:
        # There, each group has one scale and one bias.
        scale, bias = (plait.repeat(each, x.shape[1] // groups) for each in (scale, bias))
    return F.group_norm(x, groups, scale, bias, node["epsilon"]).astype(node.value(0).dtype)


def _fits(x: Tensor, axis: int, *weights: Tensor | None) -> bool:
    """True if a fused kernel takes these weights for the axes from `axis` on."""
    shape = x.shape[axis:]
    return all(w is None or (w.dtype == x.dtype and same(w.shape, shape)) for w in weights)


@converts("LayerNormalization")
def layer_norm(node: Node) -> list[Tensor]:
    x, scale, bias, epsilon = _stashed(node), node.tensor(1), node.optional(2), node["epsilon"]
    axis = node.axis(x.ndim)
    if _fits(x, axis, scale, bias):
        y = F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)
    else:
        y = F.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
        y = y if bias is None else y + bias
    y = y.astype(node.value(0).dtype)
    if len(node.outputs) == 1:
        return [y]
    axes, stash = tuple(range(axis, x.ndim)), dtype_of(node["stash_type"])
    mean, variance = widened(x).mean(axes, keepdims=True), widened(x).var(axes, keepdims=True)
    return [y, mean.astype(stash), plait.rsqrt(variance + epsilon).astype(stash)]


@converts("RMSNormalization")
def rms_norm(node: Node) -> Tensor:
    x, scale, epsilon = _stashed(node), node.tensor(1), node["epsilon"]
    axis = node.axis(x.ndim)
    if _fits(x, axis, scale):
        return F.rms_norm(x, x.shape[axis:], scale, epsilon)
    return (F.rms_norm(x, x.shape[axis:], eps=epsilon) * scale).astype(scale.dtype)


@converts("LpNormalization", choices={"p": (1, 2)})
def lp_norm(node: Node) -> Tensor:
    x = node.tensor(0)
    norm = plait.linalg.vector_norm(widened(x), axis=node["axis"], keepdims=True, ord=node["p"])
    return (x / plait.where(norm == 0, 1, norm)).astype(x.dtype)


@converts("LRN")
def local_response_norm(node: Node) -> Tensor:
    x, size = node.tensor(0), node["size"]
    squares = plait.square(widened(x)).reshape((x.shape[0], 1, x.shape[1], -1))
    padded = F.pad(squares, (0, 0, (size - 1) // 2, size // 2))
    means = F.avg_pool2d(padded, (size, 1), stride=1).reshape(x.shape)
    return plait.divide(x, (means * node["alpha"] + node["bias"]) ** node["beta"]).astype(x.dtype)


def _likelihood_loss(node: Node, log_probabilities: Tensor) -> Tensor:
    target = node.tensor(1).astype(plait.int64)
    weight = node.untrained(2).detach() if node.has(2) else None
    # No label is the lowest integer, so by default none is ignored.
    ignored = node.get("ignore_index", -(2**63))
    return F.nll_loss(log_probabilities, target, weight, ignored, node["reduction"])


@converts("NegativeLogLikelihoodLoss", choices=_LOSS_REDUCTIONS)
def likelihood_loss(node: Node) -> Tensor:
    return _likelihood_loss(node, node.tensor(0))


@converts("SoftmaxCrossEntropyLoss", choices=_LOSS_REDUCTIONS)
def cross_entropy(node: Node) -> list[Tensor]:
    log_probabilities = F.log_softmax(node.tensor(0), 1)
    return [_likelihood_loss(node, log_probabilities), log_probabilities]
