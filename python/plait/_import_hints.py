"""Makes tensors meet habits from NumPy and PyTorch: the first's functions work on a copy, and the
second's spellings get an error that gives Plait's."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from plait._C import Tensor

_FUNCTIONS = {
    "as_tensor": "plait.asarray(data)",
    "cat": "plait.concat(arrays, axis)",
    "clamp": "plait.clip(x, min, max)",
    "cumprod": "plait.cumulative_prod(x, axis)",
    "cumsum": "plait.cumulative_sum(x, axis)",
    "from_numpy": "plait.asarray(array), or plait.from_dlpack(array) to share memory",
    "gather": "plait.take_along_axis(x, indices, axis=axis)",
    "inverse": "plait.linalg.inv(x)",
    "long": "plait.int64",
    "norm": "plait.linalg.norm(x)",
    "repeat_interleave": "plait.repeat(x, repeats, axis)",
    "softmax": "plait.nn.functional.softmax(x, dim)",
    "tensor": "plait.asarray(data)",
    "unique": "plait.unique_values(x)",
}
_METHODS = {
    "argsort": "plait.argsort(x, axis)",
    "clone": "x.copy()",
    "contiguous": "plait.ascontiguousarray(x)",
    "copy_": "x[...] = value",
    "cpu": 'x.to("cpu")',
    "cuda": 'x.to("cuda")',
    "cumsum": "plait.cumulative_sum(x, axis)",
    "dim": "x.ndim",
    "expand": "plait.broadcast_to(x, shape)",
    "fill_": "x[...] = value",
    "float": "x.astype(plait.float32)",
    "long": "x.astype(plait.int64)",
    "masked_fill": "plait.where(mask, value, x)",
    "norm": "plait.linalg.norm(x)",
    "numel": "x.size",
    "permute": "plait.permute_dims(x, axes)",
    "sort": "plait.sort(x, axis)",
    "topk": "plait.topk(x, k, axis)",
    "transpose": "plait.swapaxes(x, axis1, axis2)",
    "unsqueeze": "plait.expand_dims(x, axis)",
    "view": "x.reshape(shape)",
    "zero_": "x[...] = 0",
}
# These are slow to import, or need packages that are optional.
_IMPORTED_ON_USE = ("mxnet", "onnx")


def import_or_refuse(name: str) -> ModuleType:
    if name in _IMPORTED_ON_USE:
        return importlib.import_module(f"plait.{name}")
    hint = f"; write {_FUNCTIONS[name]}" if name in _FUNCTIONS else ""
    raise AttributeError(f"module 'plait' has no attribute {name!r}{hint}")


class _Hint:
    def __init__(self, name: str) -> None:
        self._message = f"'Tensor' object has no attribute {name!r}; write {_METHODS[name]}"

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self._message)


def _as_numpy(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_as_numpy, value))
    return value.numpy() if isinstance(value, Tensor) else value


def _array_function(
    self: Tensor, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    written = kwargs.get(
        "out",
        args[0]
        if function.__name__
        in ("copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis")
        else None,
    )
    if isinstance(written, Tensor):
        raise TypeError(f"numpy.{function.__name__} cannot write to a tensor; assign to it")
    return function(*_as_numpy(args), **{key: _as_numpy(value) for key, value in kwargs.items()})


def install() -> None:
    Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]
    for name in _METHODS:
        setattr(Tensor, name, _Hint(name))
