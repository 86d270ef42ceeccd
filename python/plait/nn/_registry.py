"""Every module is listed while it lives.

An optimizer is given only parameters, and finds the rest of their model here when it starts all
ranks alike.
"""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plait._C import Tensor
    from plait.nn.module import Module

_numbers = itertools.count()
_live: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


def add(module: Module) -> None:
    _live[next(_numbers)] = module


def other_model_state(parameters: list[Tensor]) -> list[tuple[str, Tensor]]:
    """By name, the other tensors of each module with one of `parameters` in its tree."""
    given = {id(parameter) for parameter in parameters}
    # Some may never have finished their `__init__`, or only stand for another.
    modules = [module for module in _live.values() if "_modules" in vars(module)]
    around: set[int] = set()
    for module in modules:
        if any(id(each) in given for each in module.parameters()):
            around.update(map(id, module.modules()))
    others = {
        id(tensor): (name, tensor)
        for module in modules
        if id(module) in around
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None and id(tensor) not in given
    }
    return list(others.values())
