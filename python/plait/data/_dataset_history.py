"""What a dataset held at each place where a run may resume.

An indexed dataset's random number generators are noted before each batch, since a prefetcher may
have read on by the time of a save. A resumed stream is read again from the start of its epoch, so
its generators are noted there, along with the numbers and orders that it changes in itself.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeVar

from plait._C import Tensor
from plait._checkpoint.structure import MISFITS, flatten, under, unflatten
from plait.data._dataset_state import DatasetState

_Batch = TypeVar("_Batch")

_PREFIX = "dataset."
_MOST_NOTES = 2048


class DatasetHistory:
    """The methods take the `DatasetState` of the dataset as it is at the time."""

    def __init__(self, is_stream: bool) -> None:
        self._is_stream = is_stream
        # By epoch and batch, oldest first.
        self._notes: collections.OrderedDict[tuple[int, int], dict[str, Any]]
        self._notes = collections.OrderedDict()
        self._forgotten = (-1, -1)
        # The names of what a stream was seen to change, and its lists as they first were.
        self._changing: set[str] = set()
        self._first_orders: dict[str, Any] = {}

    def noting(
        self, state: DatasetState, epoch: int, first: int, batches: Generator[_Batch, None, None]
    ) -> Generator[_Batch, None, None]:
        """`batches`, which are those of an epoch from the batch `first` on."""
        if self._is_stream:
            first = 0
            self._first_orders = state.orders() | self._first_orders
        # After a look at a resumed loader, its next loop starts at the same place.
        if (earlier := self._notes.get((epoch, first))) is not None:
            state.restorer(self._kept(earlier), self._first_orders)()
        return (self._of_stream if self._is_stream else self._by_index)(
            state, epoch, first, batches
        )

    def _by_index(
        self, state: DatasetState, epoch: int, index: int, batches: Generator[_Batch, None, None]
    ) -> Generator[_Batch, None, None]:
        with contextlib.closing(batches):
            self._note(epoch, index, state.generators())
            # A generator that is made on first use is there after one batch.
            for later, batch in enumerate(batches, index + 1):
                yield batch
                if not self._note(epoch, later, state.generators()):
                    break
            yield from batches

    def _of_stream(
        self, state: DatasetState, epoch: int, index: int, batches: Generator[_Batch, None, None]
    ) -> Generator[_Batch, None, None]:
        self._note(epoch, index, self._values(state))
        with contextlib.closing(batches):
            before = state.numbers()
            for batch in batches:
                self._notice(before, state.numbers())
                yield batch
                before = state.numbers()
            self._notice(before, state.numbers())

    def _notice(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        self._changing.update(name for name, value in after.items() if before.get(name) != value)

    def _note(self, epoch: int, index: int, values: dict[str, Any]) -> dict[str, Any]:
        self._notes[epoch, index] = values
        # A stream's note may hold the order of a long list.
        if len(self._notes) > (4 if self._is_stream else _MOST_NOTES):
            place, dropped = self._notes.popitem(last=False)
            if self._kept(dropped) and not self._is_stream:
                self._forgotten = place
        return values

    def _values(self, state: DatasetState) -> dict[str, Any]:
        if not self._is_stream:
            return state.generators()
        return state.generators() | state.numbers() | state.shuffles_since(self._first_orders)

    def _kept(self, values: dict[str, Any]) -> dict[str, Any]:
        """Numbers that only the program changes are settings, which a resumed run may change."""
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, tuple) or name in self._changing
        }

    def saved(self, state: DatasetState, epoch: int, batch: int) -> dict[str, Tensor]:
        """The entries of a loader's state, for a run that goes on with that batch."""
        place = (epoch, 0 if self._is_stream else batch)
        present = self._values(state)
        if place not in self._notes and place <= self._forgotten:
            raise RuntimeError(
                f"DataLoader: the dataset keeps a random number generator, whose state is known "
                f"only for the last {_MOST_NOTES} batches that were read. Read fewer ahead, or "
                "draw from the global generators, which the loader seeds for each sample."
            )
        values = self._kept(self._notes.get(place, present))
        return {_PREFIX + k: x for k, x in flatten(values, "the dataset").items()} if values else {}

    def loader(self, state: DatasetState, saved: Mapping[str, Tensor]) -> Callable[[], None]:
        """Checks the dataset's entries of a loader's state, and returns what restores them."""
        orders = (state.orders() if self._is_stream else {}) | self._first_orders
        try:
            values = unflatten(under(_PREFIX, saved))
            restore = state.restorer(values, orders)
        except MISFITS as error:
            raise ValueError(f"DataLoader: the dataset's state does not fit: {error}") from None

        def commit() -> None:
            restore()
            self._notes.clear()
            self._forgotten, self._first_orders = (-1, -1), orders
            self._changing.update(values)

        return commit
