"""Lets a PyTorch module's `load_state_dict` take Plait's tensors."""

import importlib
from collections.abc import Sequence
from typing import Any

from plait._C import Tensor


def _torch_function(
    _cls: type, function: Any, _types: object, args: Sequence[Any] = (), kwargs: Any = None
) -> Any:
    """PyTorch loads any object that has this method, by `parameter.copy_(object)`."""
    torch = importlib.import_module("torch")
    if function is not torch.Tensor.copy_ or not isinstance(args[-1], Tensor):
        return NotImplemented
    target, source = args
    return target.copy_(torch.from_dlpack(source.detach().to("cpu").copy()), **(kwargs or {}))


def install() -> None:
    Tensor.__torch_function__ = classmethod(_torch_function)  # type: ignore[attr-defined]
