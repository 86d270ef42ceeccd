"""Restoring a dict in place, so that its tensors and containers keep their identity."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from plait import _C
from plait._C import Tensor
from plait._checkpoint.structure import flatten, is_plain_row
from plait.optim._containers import map_tensors

Place = tuple[int, int]
# Beside an id, it marks the place of a list or dict. No tensor's place has a negative number.
_CONTAINER = -1


def read_now(state: Any) -> Any:
    """Reads the tensors of a streamed state from the file, so that they outlast the load."""
    return map_tensors(_C.values_of, state)


def _is_parameter(x: Tensor) -> bool:
    return x.requires_grad and x.is_leaf


def _is_broadcast(x: Tensor) -> bool:
    return any(step == 0 and length > 1 for step, length in zip(x.strides, x.shape, strict=True))


def _fits(old: Tensor, new: Tensor) -> bool:
    is_alike = (old.shape, old.dtype) == (new.shape, new.dtype)
    return is_alike and old.is_leaf and not _is_broadcast(old)


def _pairs(old: Any, new: Any) -> Iterator[tuple[Tensor, Any]]:
    """Each tensor within `old`, paired with the value at the same path in `new`."""
    if isinstance(old, Tensor):
        yield old, new
    elif isinstance(old, Mapping):
        for key, item in old.items():
            yield from _pairs(item, new.get(key) if isinstance(new, Mapping) else None)
    elif isinstance(old, list | tuple) and not is_plain_row(old):
        for index, item in enumerate(old):
            is_there = isinstance(new, list | tuple) and index < len(new)
            yield from _pairs(item, new[index] if is_there else None)


def _equal(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    a, b = a.to("cpu"), b.to("cpu")
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _holds(old: Any, new: Any) -> bool:
    """True if `old` has the values of `new`."""
    have, want = flatten(old, "a dict"), flatten(read_now(new), "a dict")
    return have.keys() == want.keys() and all(_equal(x, want[key]) for key, x in have.items())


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
    if not _is_parameter(old) and not (is_free and _fits(old, new)):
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


def _check_overlaps(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """Raises if writing the second of each pair to the first would overwrite another's values."""
    # Only the first of several tensors that have the same elements is written.
    distinct = {(_C.place_of(old), old.shape): (old, new) for old, new in reversed(pairs)}
    groups: list[list[tuple[Tensor, Tensor]]] = []
    for _, (old, new) in sorted(distinct.items(), key=lambda item: item[0][0]):
        if not groups or not any(_C.may_overlap(old, other) for other, _ in groups[-1]):
            groups.append([])
        groups[-1].append((old.detach(), new))
    for group in groups:
        if len({_C.place_of(old) for old, _ in group}) > 1 and not _can_hold_together(group):
            raise ValueError("it has tensors that overlap, but were saved with different values")


def _can_hold_together(pairs: list[tuple[Tensor, Tensor]]) -> bool:
    """Tries the writes, and takes them back."""
    targets = [old for old, _ in pairs]
    before = [old.copy() for old in targets]
    saved = [_C.values_of(new).to(old.device) for old, new in pairs]
    for target, values in zip(targets, saved, strict=True):
        target.assign(values)
    agree = _holds(targets, saved)
    for target, values in zip(targets, before, strict=True):
        target.assign(values)
    return agree


def _check_fit(target: Any, items: Any, claims: _Claims) -> None:
    """Raises what would otherwise stop the restoring of a dict halfway, or spoil it."""
    if not isinstance(items, Mapping):
        raise ValueError("what was saved is not a dict")
    written = []
    for old, saved in _pairs(target, items):
        if _is_parameter(old) and getattr(saved, "shape", None) != old.shape:
            raise ValueError(f"nothing of its shape was saved for a parameter of {old.shape}")
        if _is_parameter(old) and _is_broadcast(old):
            raise ValueError(f"a parameter of {old.shape} is broadcast, so it cannot be written")
        if isinstance(saved, Tensor) and _fits(old, saved) and claims.is_free(_C.place_of(old)):
            written.append((old, saved))
    _check_overlaps(written)


def restore_dict(target: MutableMapping[Any, Any], items: Any, taken: dict[Place, Any]) -> None:
    claims = _Claims(taken, target)
    _check_fit(target, items, claims)
    _merged(target, items, claims)
    taken.update(claims.own)
