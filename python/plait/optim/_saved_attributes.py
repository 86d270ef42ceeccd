"""The attributes that an optimizer written in Python keeps beside its groups and its state.

Each value is saved as a pair of a kind and its contents. An attribute is left out if it holds
anything that has no kind, such as a function or a module.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait._C import Tensor, load_into, place_of, values_of
from plait._C import optim as native
from plait._checkpoint.generators import generator_types, set_state, state_of, with_state

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": collections.deque}


class _UnsaveableError(Exception):
    pass


def _is_optimizer(value: object) -> bool:
    return hasattr(value, "param_groups") and hasattr(value, "load_state_dict")


def encode(optimizer: Any, parameters: Sequence[Tensor], state: Mapping[Any, Any]) -> Any:
    """`state` is the part of the optimizer's state that is saved with these."""
    numbers = {id(each): number for number, each in enumerate(parameters)}
    # An attribute that shares a parameter's state must share the loaded state.
    in_state = {
        id(value): (numbers[id(key)], name)
        for key, held in state.items()
        if id(key) in numbers and isinstance(held, Mapping)
        for name, value in held.items()
        if isinstance(name, str) and isinstance(value, Tensor)
    }
    weights = {place_of(each)[0] for each in parameters}
    groups = optimizer.param_groups
    saved_otherwise = {id(each) for each in (optimizer, state, groups, *groups)}
    saved_otherwise.update(id(held) for held in state.values() if isinstance(held, Mapping))

    def pair(value: Any, around: frozenset[int]) -> tuple[str, Any]:
        if id(value) in around:
            raise _UnsaveableError
        if id(value) in numbers:
            return "parameter", numbers[id(value)]
        if id(value) in in_state:
            return "state", in_state[id(value)]
        if type(value) is int and value in numbers:
            return "id", numbers[value]
        if isinstance(value, Tensor) and not (value.requires_grad and value.is_leaf):
            if place_of(value)[0] in weights:
                raise _UnsaveableError
            return "tensor", value.detach()
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return "plain", value
        if value is None or type(value) in (bool, int, float, str):
            return "plain", value
        if type(value) in generator_types():
            return "generator", state_of(value)
        if _is_optimizer(value):
            return "optimizer", value.state_dict()
        inner = functools.partial(pair, around=around | {id(value)})
        if type(value) in (dict, collections.defaultdict, collections.OrderedDict):
            return "dict", [(inner(key), inner(item)) for key, item in value.items()]
        if type(value) is set:
            return "set", [inner(item) for item in value]
        if type(value) in _SEQUENCES.values():
            return type(value).__name__, [inner(item) for item in value]
        raise _UnsaveableError

    attributes = {}
    for name, value in vars(optimizer).items():
        if name not in optimizer._unsaved:
            try:
                attributes[name] = pair(value, frozenset(saved_otherwise))
            except _UnsaveableError:
                continue
    return attributes


class Decoded:
    """What `encode` saved, checked but not yet in place.

    Tensors, containers and generators that the optimizer has already are filled in place, since
    others may share them.
    """

    def __init__(
        self, optimizer: Any, parameters: Sequence[Tensor], state: Mapping[Any, Any], saved: Any
    ) -> None:
        self._parameters, self._state = parameters, state
        self._inner_loads: list[Callable[[], object]] = []
        self._writes: list[Callable[[], object]] = []
        self._weights = {place_of(each)[0] for each in parameters}
        self._filled: set[object] = set()
        own = vars(optimizer)
        values = {
            name: self._value(own.get(name), *pair)
            for name, pair in dict(saved).items()
            if name not in optimizer._unsaved
        }
        self._writes.append(functools.partial(own.update, values))

    def commit(self) -> None:
        # An inner optimizer may still refuse its state, so those go first.
        for action in (*self._inner_loads, *self._writes):
            action()

    def _value(self, old: Any, kind: str, contents: Any) -> Any:
        if kind == "plain":
            return contents
        if kind in ("parameter", "id"):
            return (
                self._parameters[contents]
                if kind == "parameter"
                else id(self._parameters[contents])
            )
        if kind == "state":
            return self._state[self._parameters[contents[0]]][contents[1]]
        if kind == "tensor":
            return self._tensor(old, contents)
        if kind == "generator":
            new = with_state(contents)
            return self._refilled(old, new, lambda: set_state(old, contents))
        if kind == "optimizer":
            if not _is_optimizer(old):
                raise ValueError("it was saved with an inner optimizer, but has none")
            inner = {
                key: values_of(x) if isinstance(x, Tensor) else x for key, x in contents.items()
            }
            self._inner_loads.append(functools.partial(old.load_state_dict, inner))
            return old
        return self._container(old, kind, contents)

    def _tensor(self, old: Any, saved: Tensor) -> Tensor:
        if not isinstance(old, Tensor):
            return native.copy_for(self._parameters[0], saved, saved.dtype)
        # As in `[zeros] * 2`, it may stand in several places until the first step replaces it.
        elements = place_of(old), old.shape
        is_taken = elements in self._filled or place_of(old)[0] in self._weights
        if is_taken or (old.shape, old.dtype) != (saved.shape, saved.dtype) or old.requires_grad:
            return native.copy_for(old, saved, saved.dtype)
        self._filled.add(elements)
        self._writes.append(functools.partial(load_into, old, saved))
        return old

    def _container(self, old: Any, kind: str, contents: Any) -> Any:
        new: Any
        if kind == "dict":
            held = old if isinstance(old, dict) else {}
            keys = [self._value(None, *key) for key, _ in contents]
            new = {
                key: self._value(held.get(key), *item)
                for key, (_, item) in zip(keys, contents, strict=True)
            }
        elif kind == "set":
            new = {self._value(None, *item) for item in contents}
        else:
            olds = itertools.chain(
                old if type(old) is _SEQUENCES[kind] else (), itertools.repeat(None)
            )
            new = _SEQUENCES[kind](self._value(next(olds), *item) for item in contents)
            if kind == "tuple":
                return new
        fill = "update" if kind in ("dict", "set") else "extend"
        return self._refilled(old, new, lambda: (old.clear(), getattr(old, fill)(new)))

    def _refilled(self, old: Any, new: Any, refill: Callable[[], object]) -> Any:
        if not isinstance(old, type(new)) or id(old) in self._filled:
            return new
        self._filled.add(id(old))
        self._writes.append(refill)
        return old
