"""Answers PyTorch's spellings with an error that gives Plait's."""

import importlib
from types import ModuleType
from typing import NoReturn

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


def install() -> None:
    for name in _METHODS:
        setattr(Tensor, name, _Hint(name))
