"""Functions that the core composes of others. They are exported as the calls that they make."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import plait
from plait import _C, Tensor
from plait.nn import functional as F
from plait.onnx._export.translation import Call, composes, translates
from plait.onnx._export.values import Value

_COMPOSED = {
    _C: "cummax cummin kthvalue lower_median mode nanquantile quantile",
    _C.ops: """bernoulli bincount cdist corrcoef cov histc isclose logcumsumexp multinomial nanmean
        scatter_reduce sliding_windows""",
    _C.functional: """affine_grid embedding_bag fold gaussian_nll_loss grid_sample gumbel_softmax
        local_response_norm max_unpool2d poisson_nll_loss soft_margin_loss unfold""",
    _C.linalg: "linalg.cross linalg.matrix_power",
}


def _calls_of(function: Callable[..., Any], *arguments: Any) -> Any:
    named = dict(zip(inspect.signature(function).parameters, arguments, strict=True))
    return _C.sym.record_calls_of(lambda: function(**named))


for _module, _names in _COMPOSED.items():
    for _name in _names.split():
        _function = getattr(_module, _name.rpartition(".")[2])
        composes(_name)(functools.partial(_calls_of, _function))


@composes("int8_linear")
def _int8_linear(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, (weight.astype(scale.dtype) * scale[:, None]).astype(x.dtype), bias)


@composes("linear_cross_entropy")
def _linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    logits = F.linear(x, weight).reshape((target.size, weight.shape[0]))
    loss = F.cross_entropy(logits, target.reshape((target.size,)), None, ignore_index, reduction)
    return loss.reshape(target.shape) if reduction == "none" else loss


@composes("bounded_attention")
def _bounded_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    first: Tensor,
    last: Tensor,
    scale: float | None,
    dropout_p: float,
) -> Tensor:
    places = plait.arange(key.shape[2])
    is_seen = (places >= first[..., None]) & (places <= last[..., None])
    mask = is_seen[:, None] if is_seen.ndim == 3 else is_seen
    return F.scaled_dot_product_attention(query, key, value, mask, dropout_p, False, scale, True)


@translates("nan_to_num")
def _nan_to_num(call: Call, x: Value, nan: float, high: float | None, low: float | None) -> Any:
    if not x.dtype.is_floating_point:
        return x
    # The defaults are those of the input's own dtype, and not of the one that it is composed in.
    most = plait.finfo(x.dtype).max
    bounds = most if high is None else high, -most if low is None else low
    return call.compose(_calls_of, _C.ops.nan_to_num, x, nan, *bounds)


@translates("checked")
def _checked(_call: Call, x: Value, _condition: Value, _message: str) -> Value:
    return x


@composes("index_add")
def _index_add(x: Tensor, indices: Tensor, values: Tensor | float, axis: int) -> Tensor:
    axis %= x.ndim
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if isinstance(values, Tensor):
        values = plait.broadcast_to(values, (*before, *indices.shape, *after))
        values = values.reshape((*before, indices.size, *after))
    places = indices.reshape((*[1] * len(before), indices.size, *[1] * len(after)))
    return plait.scatter_add(x, places, values, axis)
