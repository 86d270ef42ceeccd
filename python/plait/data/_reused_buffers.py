"""Keeps a sample's values when the dataset writes the next sample into the same memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._C import Tensor, place_in_memory

_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
# Above this size, an array that many samples share is more likely a constant than a buffer.
_LARGEST_FOR_COLLATE_FN = 4 << 20


class SampleKeeper:
    """Copies samples until it has seen enough to know that the dataset makes each one anew.

    Copying stops after the first batch, unless an array, a tensor, a list or a dict has come twice
    by then.

    Args:
        is_stream: A stream may refill a block at any time, so copying goes on if it yields views.
        stacks_all: Whether collation reads every array whole, as `default_collate` does.
    """

    def __init__(self, batch_size: int, *, is_stream: bool, stacks_all: bool) -> None:
        self._left_to_probe = batch_size if batch_size > 1 else 0
        self._copies_views = is_stream
        self._most_bytes = math.inf if stacks_all else _LARGEST_FOR_COLLATE_FN
        self._copies = False
        # By address. Holding each object keeps a new one from getting its address.
        self._earlier: dict[object, Any] = {}
        self._current: dict[object, Any] = {}

    def keep(self, sample: Any) -> Any:
        """`sample`, or an equal one that later samples cannot change."""
        if self._left_to_probe == 0:
            return self._copy(sample) if self._copies else sample
        self._current = {}
        kept = self._copy(sample)
        self._left_to_probe -= 1
        self._copies |= not self._earlier.keys().isdisjoint(self._current)
        self._earlier.update(self._current)
        if self._copies or self._left_to_probe == 0:
            self._left_to_probe, self._earlier, self._current = 0, {}, {}
        return kept

    def _note(self, value: Any) -> None:
        place: object
        if type(value) is np.ndarray:
            place, is_view = value.__array_interface__["data"][0], value.base is not None
        else:
            place, is_view = place_in_memory(value) if type(value) is Tensor else (id(value), False)
        self._current[place] = value
        self._copies |= is_view and self._copies_views

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple([self._copy(item) for item in value])
        if kind is np.ndarray:
            if not value.flags.writeable or value.nbytes > self._most_bytes:
                return value
        elif kind is Tensor:
            if value.size * value.dtype.itemsize > self._most_bytes:
                return value
        elif kind is not list and kind is not dict:
            is_named_tuple = isinstance(value, tuple) and hasattr(kind, "_make")
            return kind._make(map(self._copy, value)) if is_named_tuple else value
        if self._left_to_probe:
            self._note(value)
        if kind is dict:
            return {key: self._copy(item) for key, item in value.items()}
        if kind is list and value and not {type(value[0]), type(value[-1])} <= _SCALARS:
            return [self._copy(item) for item in value]
        return value.copy("K") if kind is np.ndarray else value.copy()
