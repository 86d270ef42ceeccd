"""A data set in batches."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from typing import Any, SupportsIndex

from plait import _C, _generator
from plait._C import Tensor
from plait.data._arguments import checked_count
from plait.data._batch_tensors import tensors_of
from plait.data._collate import default_collate, emptied
from plait.data._dataset import ArrayDataset, Dataset
from plait.data._dataset_history import DatasetHistory
from plait.data._dataset_state import DatasetState
from plait.data._padding import PadCollate
from plait.data._reused_buffers import SampleKeeper
from plait.data._sampled_order import SampledEpoch, SampledOrder
from plait.data._seeding import generators_isolated, seed_generators
from plait.kvstore import KVStore, checked_store

# This rank's share of each batch, with the number of samples that the batch has over all ranks.
_Shares = Generator[tuple[Any, int], None, None]
_Epoch = _C.Epoch | SampledEpoch


class DataLoader:
    """Yields a data set in batches. Each loop over it is the next epoch.

    The order, and what each sample draws from Plait, NumPy and `random`, depend only on the epoch
    and on a seed that is drawn from Plait's generator here, so `manual_seed` fixes them.

    Args:
        dataset: Anything with `__len__` and `__getitem__`, or else any iterable of samples.
        batch_size: The number of samples in a batch.
        shuffle: Take the samples in a new random order each epoch.
        sampler: Yields the indices of an epoch's samples, for all ranks together.
        batch_sampler: Yields a list of indices for each batch, in place of the three above.
        drop_last: Leave out a last batch that is short.
        collate_fn: Makes a batch from a list of samples, in place of `default_collate`.
        num_workers: The number of processes that make batches ahead. It changes no batch.
        prefetch_factor: How many batches each of them may be ahead.
        lengths: The length of each sample. Those of like length then share a batch.
        kvstore: Each rank gets its share of every batch, and `batch_size` is the batch over all
            ranks. A share may be empty.
        generator: Draw the seed from this instead.
        pin_memory: It and `persistent_workers` are accepted for PyTorch's sake, and have no effect.
    """

    def __init__(
        self,
        dataset: Dataset[Any] | Iterable[Any],
        batch_size: int = 1,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        prefetch_factor: int = 2,
        lengths: Iterable[SupportsIndex] | None = None,
        kvstore: KVStore | None = None,
        generator: _generator.Generator | None = None,
        pin_memory: bool = False,
        persistent_workers: bool = False,
    ) -> None:
        self._is_stream = not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__"))
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self._order: SampledOrder | None = None
        if sampler is not None or batch_sampler is not None:
            if self._is_stream or shuffle or lengths is not None:
                raise ValueError(
                    "DataLoader: a sampler needs a data set with __len__ and __getitem__, and "
                    "takes the place of shuffle and lengths"
                )
            self._order = SampledOrder(sampler, batch_sampler, batch_size, drop_last)
            batch_size = self._order.batch_size
        if self._is_stream and not isinstance(dataset, Iterable):
            raise TypeError(
                "DataLoader: the data set needs __len__ and __getitem__, or __iter__; "
                f"received {type(dataset).__name__}"
            )
        if self._is_stream and (shuffle or lengths is not None):
            raise ValueError(
                "DataLoader: shuffle and lengths need a data set with __len__ and __getitem__; "
                f"a {type(dataset).__name__} can only be read in its own order"
            )
        self.dataset: Any = dataset
        if collate_fn is PadCollate:
            raise TypeError("DataLoader: write collate_fn=PadCollate(), with the parentheses")
        self.collate_fn = collate_fn
        self._num_workers = checked_count("DataLoader", "num_workers", num_workers, least=0)
        self._prefetch_factor = checked_count("DataLoader", "prefetch_factor", prefetch_factor)
        self._drop_last = drop_last
        self._has_looped = False
        self._history = DatasetHistory(self._is_stream)
        store = checked_store("DataLoader", kvstore)
        with _generator.drawing_from(generator):
            self._sampler = _C.BatchSampler(
                checked_count("DataLoader", "batch_size", batch_size),
                bool(shuffle),
                drop_last,
                store._native if store else None,
                None if lengths is None else [operator.index(length) for length in lengths],
            )

    @property
    def batch_size(self) -> int:
        """The number of samples in every batch but perhaps the last."""
        return self._sampler.batch_size

    @property
    def num_workers(self) -> int:
        """The most processes that a loop starts."""
        return self._num_workers

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, or else of the next one, from 0."""
        return self._sampler.epoch

    @property
    def state(self) -> _C.LoaderState:
        """A copy of the loader's `seed`, `epoch` and `batches_consumed`."""
        return self._sampler.state

    def state_dict(self) -> dict[str, Tensor]:
        """The position, as int64 tensors that are equal on all ranks, and the dataset's generators.

        It is after the last batch that a `backward` has started from, however far ahead something
        has read. For a loader that is not trained on, it is after the last batch yielded.
        """
        position = self._sampler.state_dict(self._sample_count())
        epoch, batch = (int(position[key]) for key in ("epoch", "batches_consumed"))
        if self._order is not None:
            position |= self._order.saved(epoch, len(self.dataset))
        return position | self._history.saved(self._dataset_state(), epoch, batch)

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Makes the next loop give what was left of the one in which the state was taken.

        If that loop had ended, the next is a new epoch. After its last batch nothing is left, so
        what follows the loop still runs once for each epoch. The numbers of ranks and workers may
        differ, but not the batch size, the number of samples or the way of ordering them.
        """
        restore_dataset = self._history.loader(self._dataset_state(), state_dict)
        restore_order = self._order and self._order.loader(state_dict, len(self.dataset))
        self._sampler.load_state_dict(dict(state_dict), self._sample_count())
        if restore_order:
            restore_order()
        restore_dataset()

    def end_epoch(self) -> None:
        """Gives up the rest of an epoch that a `break` left, so that a resumed run skips it too."""
        self._sampler.end_epoch()

    def skip_batch(self) -> None:
        """Says that the loop will not train on its present batch, so a resumed run skips it too."""
        self._sampler.skip_batch()

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        if self._order is not None:
            return self._order.batch_count()
        count = self._sample_count()
        if count is None:
            raise TypeError(f"DataLoader: a {type(self.dataset).__name__} has no length")
        return self._sampler.batch_count(count)

    def __iter__(self) -> Iterator[Any]:
        batches = self._announced()
        next(batches)
        return batches

    def _announced(self) -> Iterator[Any]:
        """Yields None first. `zip` may drop an iterator unread, which the sampler must know."""
        announced = self._sampler.announce_epoch()
        try:
            yield None
            yield from self._loop()
        finally:
            self._sampler.leave_epoch(announced)

    def _loop(self) -> Iterator[Any]:
        if self._is_stream and self._has_looped and isinstance(self.dataset, Iterator):
            raise RuntimeError(
                f"DataLoader: a {type(self.dataset).__name__} can be read only once. For more "
                "epochs, pass an object whose __iter__ starts afresh."
            )
        self._has_looped = True
        epoch = self._sampler.start_epoch(self._sample_count())
        try:
            batches = self._order.of(epoch, self.state.seed) if self._order else epoch
            with contextlib.closing(self._shares(batches)) as shares:
                for index, (batch, size) in enumerate(shares, epoch.first_batch):
                    begin, end = self._sampler.share_of(size)
                    whole, single, shows_length = tensors_of(batch, end - begin)
                    self._sampler.hand_out(epoch, index, size, whole, single)
                    if shows_length and (whole or single):
                        _C.kvstore.note_length_read((whole or single)[0])
                    yield batch
            self._sampler.finish_epoch(epoch)
        finally:
            self._sampler.leave_epoch(epoch)

    def _sample_count(self) -> int | None:
        """None if the core is only to keep count, as for a stream."""
        return len(self.dataset) if isinstance(self.dataset, Sized) and not self._order else None

    def _dataset_state(self) -> DatasetState:
        return DatasetState(dataset=self.dataset, collate_fn=self.collate_fn)

    def _shares(self, epoch: _Epoch) -> _Shares:
        indices = range(epoch.first_batch, epoch.batch_count)
        if (
            self.collate_fn is None
            and isinstance(self.dataset, ArrayDataset)
            # The gather would bypass a subclass that changes its samples.
            and type(self.dataset).__getitem__ is ArrayDataset.__getitem__
        ):
            return self._gathered(epoch, indices)
        state = self._dataset_state()
        if self._num_workers == 0:
            shares = self._made_here(epoch, indices)
        else:
            shares = self._made_by_workers(epoch, indices, state)
        return self._history.noting(state, epoch.number, epoch.first_batch, shares)

    def _made_here(self, epoch: _Epoch, indices: range) -> _Shares:
        shares = self._streamed(epoch) if self._is_stream else self._indexed(epoch, indices)
        while True:
            with generators_isolated():
                share = next(shares, None)
            if share is None:
                return
            yield share

    def _made_by_workers(self, epoch: _Epoch, indices: range, state: DatasetState) -> _Shares:
        from plait.data import _prefetching

        obstacle = state.iterator
        if obstacle is not None:
            done = 0
        elif self._is_stream:
            yield from _prefetching.of_stream(self._streamed(epoch), state, self._prefetch_factor)
            return
        else:
            make = functools.partial(self._indexed, epoch)
            done, obstacle = yield from _prefetching.by_index(
                make, indices, state, self._num_workers, self._prefetch_factor
            )
        if obstacle is not None:
            _prefetching.warn_of_no_workers(obstacle)
            yield from self._made_here(epoch, indices[done:])

    def _gathered(self, epoch: _Epoch, indices: range) -> _Shares:
        for positions in map(epoch.positions, indices):
            begin, end = self._sampler.share_of(len(positions))
            own = positions[begin:end]
            if isinstance(epoch, SampledEpoch):
                own = [operator.index(epoch.indices[position]) for position in own]
            yield self.dataset.batch(own), len(positions)

    def _indexed(self, epoch: _Epoch, indices: Iterable[int]) -> _Shares:
        """It seeds the global generators, as `_streamed` does."""
        seed, number, keep = self.state.seed, epoch.number, self._keeper().keep

        def sample_at(position: int) -> Any:
            seed_generators(seed, number, position)
            index = epoch.indices[position] if isinstance(epoch, SampledEpoch) else position
            return keep(self.dataset[index])

        for positions in map(epoch.positions, indices):
            yield self._collate_share(positions, sample_at), len(positions)

    def _streamed(self, epoch: _Epoch) -> _Shares:
        """Every rank reads the whole stream, and a resumed one reads it again from its start."""
        seed, number, keep = self.state.seed, epoch.number, self._keeper().keep

        def seeded() -> Iterator[Any]:
            seed_generators(seed, number, 0)
            for position, sample in enumerate(self.dataset):
                yield sample
                seed_generators(seed, number, position + 1)

        stream = map(keep, itertools.islice(seeded(), epoch.first_batch * self.batch_size, None))
        while True:
            samples = list(itertools.islice(stream, self.batch_size))
            if len(samples) < (self.batch_size if self._drop_last else 1):
                return
            yield self._collate_share(samples, lambda sample: sample), len(samples)

    def _keeper(self) -> SampleKeeper:
        stacks_all = self.collate_fn is None or isinstance(self.collate_fn, PadCollate)
        return SampleKeeper(self.batch_size, is_stream=self._is_stream, stacks_all=stacks_all)

    def _collate_share(self, items: list[Any], sample_of: Callable[[Any], Any]) -> Any:
        collate = self.collate_fn or default_collate
        begin, end = self._sampler.share_of(len(items))
        if begin == end:
            # Only a batch with a sample shows what an empty share looks like.
            return emptied(collate([sample_of(items[0])]))
        return collate([sample_of(item) for item in items[begin:end]])
