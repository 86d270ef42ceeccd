"""Quantised operators. Their integer products are summed exactly, in float64."""

from __future__ import annotations

import plait
from plait import DType, Tensor
from plait._lengths import along
from plait.onnx._import.node import Node, converts, on_axis
from plait.onnx._import.operators.convolution import convolve
from plait.onnx._import.operators.windows import AUTO_PADS
from plait.onnx._import.problems import Refusal
from plait.onnx._import.reading import dtype_of


def _spread(node: Node, index: int, x: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast against x."""
    values, block, axis = node.untrained(index), node["block_size"], node.get("axis", 1)
    if values.size == 1 and not block:
        return values.reshape(())
    axis = node.axis(x.ndim, axis)
    if not block:
        return on_axis(values, axis, x.ndim)
    return along(plait.repeat(values, block, axis), axis, slice(x.shape[axis]))


def _saturated(steps: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    limits = plait.iinfo(dtype)
    rounded = plait.round(steps).astype(plait.float32)
    return plait.clip(rounded + zero, limits.min, limits.max).astype(dtype)


@converts("QuantizeLinear", inert=("saturate",))
def quantize(node: Node) -> Tensor:
    x = node.tensor(0)
    scale, zero = _spread(node, 1, x), _spread(node, 2, x) if node.has(2) else 0
    named = dtype_of(node["output_dtype"]) if node["output_dtype"] else plait.uint8
    precision = dtype_of(node["precision"]) if node["precision"] else scale.dtype
    steps = x.astype(precision) / scale.astype(precision)
    return _saturated(steps, zero, node.value(2).dtype if node.has(2) else named)


@converts("DequantizeLinear")
def dequantize(node: Node) -> Tensor:
    x = node.tensor(0)
    scale, steps = _spread(node, 1, x), x.astype(plait.float32)
    if node.has(2):
        steps = steps - _spread(node, 2, x)
    dtype = dtype_of(node["output_dtype"]) if node["output_dtype"] else scale.dtype
    return (steps * scale).astype(dtype)


def _setting(node: Node, index: int, trailing: int) -> Tensor:
    """A scale or zero point. A vector goes on the axis that has `trailing` more after it."""
    values = node.untrained(index).astype(plait.float64)
    if values.size == 1:
        return values.reshape(())
    return on_axis(values, 0, trailing + 1) if values.ndim == 1 else values


def _centred(node: Node, index: int, zero: int, trailing: int) -> Tensor:
    x = node.tensor(index).astype(plait.float64)
    return x - _setting(node, zero, trailing) if node.has(zero) else x


@converts("MatMulInteger")
def integer_matmul(node: Node) -> Tensor:
    return (_centred(node, 0, 2, 1) @ _centred(node, 1, 3, 0)).astype(plait.int32)


@converts("ConvInteger", choices=AUTO_PADS)
def integer_convolution(node: Node) -> Tensor:
    weight = _centred(node, 1, 3, len(node.value(1).shape) - 1)
    return convolve(node, _centred(node, 0, 2, 0), weight, None).astype(plait.int32)


def _requantized(node: Node, sums: Tensor, scale: Tensor) -> Tensor:
    steps = sums * (scale / _setting(node, 6, 1))
    return _saturated(steps, _setting(node, 7, 1), node.value(7).dtype)


@converts("QLinearMatMul")
def quantized_matmul(node: Node) -> Tensor:
    if node.value(7).dtype == plait.int8:
        raise Refusal("int8 results are not supported: ONNX's text saturates them, its tests wrap")
    sums = _centred(node, 0, 2, 1) @ _centred(node, 3, 5, 0)
    return _requantized(node, sums, _setting(node, 1, 1) * _setting(node, 4, 0))


@converts("QLinearConv", choices=AUTO_PADS)
def quantized_convolution(node: Node) -> Tensor:
    ndim = len(node.value(3).shape)
    bias = node.tensor(8).astype(plait.float64) if node.has(8) else None
    sums = convolve(node, _centred(node, 0, 2, 0), _centred(node, 3, 5, ndim - 1), bias)
    return _requantized(node, sums, _setting(node, 1, 0) * _setting(node, 4, ndim - 2))
