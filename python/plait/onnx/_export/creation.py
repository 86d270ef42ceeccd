"""Functions that make tensors, random ones included."""

from __future__ import annotations

from typing import Any

import plait
from plait import Tensor
from plait.onnx._export.translation import Call, composes, translates
from plait.onnx._export.values import Length, Value


def length_tensor(length: Length, dtype: plait.DType = plait.int64) -> Tensor:
    """For composed functions: a fixed or free length, with no axes."""
    return plait.asarray(length).astype(dtype)


@translates("full", "full_like")
def _full(call: Call, _model: Any, value: float, _dtype: str | None) -> Value:
    return call.result(call.graph.expand(call.wide(value), call.shape))


@translates("length")
def _length(call: Call, length: Length, _dtype: str | None) -> Value:
    return call.result(call.graph.length(length), plait.int64)


@translates("require_lengths")
def _require_lengths(_call: Call, _margin: Length, _condition: str) -> list[Value]:
    """ONNX has no way to raise an error."""
    return []


@translates("iota")
def _iota(call: Call, count: Length, _dtype: str | None) -> Value:
    return call.result(call.graph.iota(0, count), plait.int64)


@translates("arange")
def _arange(call: Call, start: float, stop: float, step: float, _dtype: str | None) -> Value:
    is_real = any(isinstance(number, float) for number in (start, stop, step))
    graph, dtype = call.graph, plait.float64 if is_real else plait.int64
    values = graph.convert(graph.iota(0, call.shape[0]), plait.int64, dtype)
    if step != 1:
        values = graph.op("Mul", values, graph.constant(step, dtype))
    if start != 0:
        values = graph.op("Add", values, graph.constant(start, dtype))
    return call.result(values, dtype)


@composes("linspace")
def _linspace(start: float, stop: float, count: int, _dtype: str | None) -> Tensor:
    places = plait.arange(count)
    values = places.astype(plait.float64) * ((stop - start) / max(count - 1, 1)) + start
    return plait.where(places == count - 1, stop, values) if count > 1 else values


def _diagonal_numbers(shape: tuple[Length, ...]) -> Tensor:
    return plait.arange(shape[-1]) - plait.arange(shape[-2])[:, None]


@translates("eye")
def _eye(call: Call, _rows: Length, _columns: Length, k: int, _dtype: str | None) -> Any:
    return call.compose(lambda: _diagonal_numbers(call.shape) == k)


@translates("tril", "triu")
def _triangle(call: Call, x: Value, k: int) -> Value:
    upper = int(call.function == "triu")
    return call.result(call.graph.op("Trilu", call.wide(x), call.graph.constant(k), upper=upper))


@translates("rand", "rand_like", "randn", "randn_like")
def _draw(call: Call, *_arguments: Any) -> Value:
    kind = "RandomNormalLike" if call.function.startswith("randn") else "RandomUniformLike"
    return call.result(call.graph.op(kind, call.graph.expand(call.wide(0), call.shape)))


def _dropped(x: Tensor, p: float, shape: list[Length]) -> Tensor:
    return plait.where(plait.rand(shape) < p, 0, x * (0 if p == 1 else 1 / (1 - p)))


@translates("dropout")
def _dropout(call: Call, x: Value, p: float, training: bool) -> Any:
    return call.compose(_dropped, x, p, list(x.shape)) if training and p > 0 else x


@composes("channel_dropout")
def _channel_dropout(x: Tensor, p: float, leading_axes: int) -> Tensor:
    return _dropped(x, p, [n if axis < leading_axes else 1 for axis, n in enumerate(x.shape)])
