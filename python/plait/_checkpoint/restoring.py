"""How each kind of object provides its state, and is restored in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, MutableMapping
from typing import Any

from plait import _C
from plait._C import Tensor
from plait._checkpoint.dicts import Place, restore_dict
from plait._checkpoint.generators import generator_types, set_state, state_of
from plait._checkpoint.members import describe, describe_dict
from plait._checkpoint.structure import MISFITS, flatten, unflatten


class MisfitError(Exception):
    """Carries a message through the core to `load_checkpoint`, which adds the path."""


def as_stateful(name: str, get: Callable[[], Any], put: Callable[[Any], object]) -> _C.Stateful:
    def restore(tensors: dict[str, Tensor]) -> None:
        try:
            put(unflatten(tensors))
        except MISFITS as error:
            raise MisfitError(f"{name!r} does not fit: {error}") from error

    return _C.Stateful(lambda: flatten(get(), name), restore)


def stateful_for(name: str, value: Any, taken: dict[Place, Any]) -> _C.Stateful | None:
    """Wraps `value` for the core, or returns None if it cannot be restored in place.

    `taken` holds the places that other objects of the same load write to. Each maps to the dict
    that has loaded it, or to None if it is a module's.
    """
    if isinstance(value, Tensor):
        return _C.Stateful(value)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        stateful = as_stateful(name, value.state_dict, value.load_state_dict)
        describe(stateful, value)
        return stateful
    if isinstance(value, MutableMapping):
        restore = functools.partial(restore_dict, value, taken=taken)
        stateful = as_stateful(name, lambda: value, restore)
        describe_dict(stateful, value)
        return stateful
    if isinstance(value, generator_types()):
        return as_stateful(name, lambda: state_of(value), functools.partial(set_state, value))
    return None
