"""How each kind of object provides its state, and is restored in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from plait import _C
from plait._C import Tensor
from plait._checkpoint.generators import generator_types, set_state, state_of
from plait._checkpoint.members import describe, describe_dict
from plait._checkpoint.structure import MISFITS, flatten, is_plain_row, unflatten
from plait.optim._containers import map_tensors

Place = tuple[int, int]
# Beside an id, it marks the place of a list or dict. No tensor's place has a negative number.
_CONTAINER = -1


class MisfitError(Exception):
    """Carries a message through the core to `load_checkpoint`, which adds the path."""


def as_stateful(name: str, get: Callable[[], Any], put: Callable[[Any], object]) -> _C.Stateful:
    def restore(tensors: dict[str, Tensor]) -> None:
        try:
            put(unflatten(tensors))
        except MISFITS as error:
            raise MisfitError(f"{name!r} does not fit: {error}") from error

    return _C.Stateful(lambda: flatten(get(), name), restore)


def read_now(state: Any) -> Any:
    """Reads the tensors of a streamed state from the file, so that they outlast the load."""
    return map_tensors(_C.values_of, state)


def _is_parameter(x: Tensor) -> bool:
    return x.requires_grad and x.is_leaf


def _pairs(old: Any, new: Any) -> Iterator[tuple[Tensor, Any]]:
    """Each parameter within `old`, paired with the value at the same path in `new`."""
    if isinstance(old, Tensor) and _is_parameter(old):
        yield old, new
    elif isinstance(old, Mapping):
        for key, item in old.items():
            yield from _pairs(item, new.get(key) if isinstance(new, Mapping) else None)
    elif isinstance(old, list | tuple) and not is_plain_row(old):
        for index, item in enumerate(old):
            is_there = isinstance(new, list | tuple) and index < len(new)
            yield from _pairs(item, new[index] if is_there else None)


def _holds(old: Any, new: Any) -> bool:
    """True if `old` has the values of `new`."""
    have, want = flatten(old, "a dict"), flatten(read_now(new), "a dict")
    return have.keys() == want.keys() and all(
        (x.shape, x.dtype) == (want[key].shape, want[key].dtype)
        and bool((x.to("cpu") == want[key].to("cpu")).all())
        for key, x in have.items()
    )


def _place(x: Any) -> Place | None:
    """Where a value is kept, if it can be overwritten."""
    if isinstance(x, Tensor):
        return _C.place_of(x)
    return (id(x), _CONTAINER) if isinstance(x, list | MutableMapping) else None


class _Claims:
    """The places that are taken while one dict is restored. `taken` is as in `stateful_for`."""

    def __init__(self, taken: Mapping[Place, Any], owner: object) -> None:
        self._taken, self._owner = taken, owner
        self.own: dict[Place, Any] = {}

    def is_free(self, place: Place) -> bool:
        # Undoing a failed load restores the dict a second time, into the places it took before.
        return place not in self.own and self._taken.get(place, self._owner) is self._owner

    def is_loaded(self, place: Place) -> bool:
        """True if this dict or another one has been loaded into the place."""
        return place in self.own or not (self.is_free(place) or self._taken[place] is None)

    def claim(self, place: Place) -> None:
        if self.is_free(place):
            self.own[place] = self._owner


def _merged(old: Any, new: Any, claims: _Claims) -> Any:
    """Returns `new`, reusing the containers, devices and, where they fit, the tensors of `old`.

    A tensor or container whose place is taken stays shared if it has been loaded with the same
    values. Otherwise it is replaced instead of overwritten.
    """
    place = _place(old)
    is_free = place is not None and claims.is_free(place)
    if place is not None and claims.is_loaded(place) and _holds(old, new):
        return old
    merged: Any
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        merged = _merged_tensor(old, new, is_free)
    elif isinstance(old, Mapping) and isinstance(new, Mapping):
        merged = _merged_mapping(old, new, claims, is_free)
    elif isinstance(old, list | tuple) and type(new) in (list, tuple):
        merged = _merged_sequence(old, new, claims, is_free)
    else:
        return read_now(new)
    if merged is old and place is not None:
        claims.claim(place)
    return merged


def _merged_tensor(old: Tensor, new: Tensor, is_free: bool) -> Tensor:
    fits = (old.shape, old.dtype) == (new.shape, new.dtype) and old.is_leaf
    if not _is_parameter(old) and not (fits and is_free):
        return _C.values_of(new).to(old.device)
    _C.load_into(old.detach(), new)
    return old


def _merged_mapping(
    old: Mapping[Any, Any], new: Mapping[Any, Any], claims: _Claims, is_free: bool
) -> Mapping[Any, Any]:
    items = {key: _merged(old.get(key), item, claims) for key, item in new.items()}
    if not is_free or not isinstance(old, MutableMapping):
        return items
    old.clear()
    for key, item in items.items():
        old[key] = item
    return old


def _merged_sequence(old: Sequence[Any], new: Any, claims: _Claims, is_free: bool) -> Any:
    if not is_plain_row(new):
        shared = [_merged(*pair, claims) for pair in zip(old, new, strict=False)]
        new = type(new)([*shared, *read_now(new[len(old) :])])
    # A named tuple was saved as a plain tuple.
    if hasattr(old, "_make") and type(new) is tuple and len(old) == len(new):
        return old._make(new)
    if not (is_free and isinstance(old, list) and isinstance(new, list)):
        return new
    old[:] = new
    return old


def _restore_dict(target: MutableMapping[Any, Any], items: Any, taken: dict[Place, Any]) -> None:
    if not isinstance(items, Mapping):
        raise ValueError("what was saved is not a dict")
    for parameter, saved in _pairs(target, items):
        if getattr(saved, "shape", None) != parameter.shape:
            raise ValueError(f"nothing of its shape was saved for a parameter of {parameter.shape}")
    claims = _Claims(taken, target)
    _merged(target, items, claims)
    taken.update(claims.own)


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
        restore = functools.partial(_restore_dict, value, taken=taken)
        stateful = as_stateful(name, lambda: value, restore)
        describe_dict(stateful, value)
        return stateful
    if isinstance(value, generator_types()):
        return as_stateful(name, lambda: state_of(value), functools.partial(set_state, value))
    return None
