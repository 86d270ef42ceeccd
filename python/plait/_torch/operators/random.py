"""Random draws. They have PyTorch's distributions, and come from Plait's generator."""

import functools
import math
from typing import Any

import plait
from plait._C import Tensor
from plait._torch.operators.creation import TYPE_ARGUMENTS
from plait._torch.registry import Call, converts, passes
from plait.nn import functional as F

# The limit of SELU towards minus infinity, which alpha dropout gives to dropped elements.
_SELU_FLOOR = -1.7580993408473766


@converts("dropout")
def _dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p) if train and p else input


def _kept(input: Tensor, p: float, by_channel: bool) -> Tensor:
    shape = (*input.shape[:2], *[1] * (input.ndim - 2)) if by_channel else input.shape
    return plait.rand(shape) >= p


@converts("feature_dropout")
def _feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    if not train or not p:
        return input
    return input * _kept(input, p, by_channel=True) * (1 / (1 - p) if p < 1 else 0)


def _alpha_dropout(input: Tensor, p: float, train: bool, by_channel: bool = False) -> Tensor:
    if not train or p in (0, 1):
        return input * 0 if train and p else input
    dropped = plait.where(_kept(input, p, by_channel), input, _SELU_FLOOR)
    return (dropped - _SELU_FLOOR * p) / math.sqrt((1 - p) * (1 + p * _SELU_FLOOR**2))


passes("alpha_dropout", _alpha_dropout, "input p train")
passes("feature_alpha_dropout", functools.partial(_alpha_dropout, by_channel=True), "input p train")


@converts("rand rand_like", inert=TYPE_ARGUMENTS)
def _rand(call: Call) -> Tensor:
    return plait.rand(call.shape, dtype=call.dtype)


@converts("randn randn_like", inert=TYPE_ARGUMENTS)
def _randn(call: Call) -> Tensor:
    return plait.randn(call.shape, dtype=call.dtype)


@converts("randint randint_like", inert=TYPE_ARGUMENTS)
def _randint(call: Call, high: Any, low: Any = 0) -> Tensor:
    if isinstance(low, int) and isinstance(high, int):
        return plait.randint(low, high, call.shape)
    return plait.add(plait.floor(plait.rand(call.shape, dtype=plait.float64) * (high - low)), low)


converts("randperm", inert="dtype")(lambda n: plait.randperm(n))


@converts("uniform", inert="input")
def _uniform(call: Call, from_: float, to: float) -> Tensor:
    return _rand(call) * (to - from_) + from_


@converts("normal", inert=TYPE_ARGUMENTS)
def _normal(call: Call, mean: Any, std: Any) -> Tensor:
    # PyTorch's draw has no gradient, even for a mean that has one.
    return plait.add(_randn(call) * std, mean).detach()


@converts("exponential", inert="input")
def _exponential(call: Call, lambd: float) -> Tensor:
    # Gumbel noise takes the logarithm of this, so it must not be 0.
    draws = -plait.log1p(-plait.rand(call.shape, dtype=plait.float64)) / lambd
    return plait.maximum(draws, plait.finfo(call.dtype).smallest_normal)


@converts("bernoulli")
def _bernoulli(call: Call, input: Tensor, p: Any = None) -> Tensor:
    return plait.rand(call.shape) < (input if p is None else p)


passes("_standard_gamma", plait.standard_gamma)
passes("multinomial", plait.multinomial, "input num_samples replacement")
passes("poisson", plait.poisson)


@converts("rrelu")
def _rrelu(call: Call, input: Tensor, lower: float, upper: float, training: bool) -> Tensor:
    if not training:
        return F.leaky_relu(input, (lower + upper) / 2)
    return plait.where(input <= 0, input * _uniform(call, lower, upper), input)
