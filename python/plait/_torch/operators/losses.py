"""Loss functions."""

import math
from collections.abc import Callable
from typing import Any

import plait
from plait._C import Tensor
from plait._torch.registry import CONVERTERS, Converter
from plait.nn import functional as F

_REDUCTIONS = "none", "mean", "sum"


def _loss(operator: str, function: Callable[..., Tensor], parameters: str) -> None:
    """As `passes`, but ATen numbers the reductions."""
    names = parameters.split()

    def convert(**given: Any) -> Tensor:
        given["reduction"] = _REDUCTIONS[given["reduction"]]
        return function(*(given[name] for name in names))

    CONVERTERS[operator] = Converter(convert, names)


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    return terms if reduction == "none" else terms.mean() if reduction == "mean" else terms.sum()


def _soft_margin(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return _reduced(-F.logsigmoid(x * target), reduction)


def _hinge_embedding(x: Tensor, target: Tensor, margin: float, reduction: str) -> Tensor:
    apart = plait.where(target != 1, plait.clip(margin - x, 0), 0)
    return _reduced(apart + plait.where(target != -1, x, 0), reduction)


def _poisson(
    x: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: str
) -> Tensor:
    terms = plait.exp(x) - target * x if log_input else x - target * plait.log(x + eps)
    if full:
        count = plait.maximum(target, 1)
        stirling = count * plait.log(count) - count + plait.log(2 * math.pi * count) / 2
        terms = terms + plait.where(target > 1, stirling, 0)
    return _reduced(terms, reduction)


_loss("poisson_nll_loss", _poisson, "input target log_input full eps reduction")
_CLASSES = "input target weight ignore_index reduction"
_loss("binary_cross_entropy", F.binary_cross_entropy, "input target weight reduction")
_loss(
    "binary_cross_entropy_with_logits",
    F.binary_cross_entropy_with_logits,
    "input target weight reduction pos_weight",
)
_loss("cosine_embedding_loss", F.cosine_embedding_loss, "input1 input2 target margin reduction")
_loss("cross_entropy_loss", F.cross_entropy, f"{_CLASSES} label_smoothing")
_loss(
    "plait.ctc_loss",
    F.ctc_loss,
    "log_probs targets input_lengths target_lengths blank reduction zero_infinity",
)
_loss("hinge_embedding_loss", _hinge_embedding, "input target margin reduction")
_loss("huber_loss", F.huber_loss, "input target reduction delta")
_loss("kl_div", F.kl_div, "input target reduction log_target")
_loss("l1_loss", F.l1_loss, "input target reduction")
_loss("margin_ranking_loss", F.margin_ranking_loss, "input1 input2 target margin reduction")
_loss("mse_loss", F.mse_loss, "input target reduction")
_loss("nll_loss_nd", F.nll_loss, _CLASSES)
_loss("smooth_l1_loss", F.smooth_l1_loss, "input target reduction beta")
_loss("soft_margin_loss", _soft_margin, "input target reduction")
_loss(
    "triplet_margin_loss",
    F.triplet_margin_loss,
    "anchor positive negative margin p eps swap reduction",
)
