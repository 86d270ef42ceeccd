"""Samplers choose the order, which resumes exactly and is the same for any workers and ranks."""

import collections
import itertools
import random

import numpy as np
import pytest

import plait
from plait import data
from plait.data import DataLoader
from plait.utils.data.sampler import SubsetRandomSampler
from support.ranks import printed_by_ranks


class Noisy:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index + random.random() / 2


class Buckets(data.Sampler):
    """It has no length, and counts epochs, keeps a generator and shuffles a list itself."""

    def __init__(self):
        self.epochs, self.rng, self.order = 0, np.random.default_rng(1), list(range(10))

    def __iter__(self):
        self.epochs += 1
        self.rng.shuffle(self.order)
        cuts = [0, 1 + self.epochs % 3, 5, random.choice([7, 8]), 10]
        return (self.order[a:b] for a, b in itertools.pairwise(cuts))


OPTIONS = {
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(10), 11), "batch_size": 3},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(2, 9)), "batch_size": 2},
    "own generator": lambda: {
        "sampler": data.RandomSampler(range(10), generator=plait.Generator().manual_seed(5)),
        "batch_size": 3,
        "drop_last": True,
    },
    "buckets": lambda: {"batch_sampler": Buckets()},
}
each_sampler = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def loader_of(options, seed=0, **more):
    plait.manual_seed(seed)
    return DataLoader(Noisy(), **options(), **more)


def epochs(loader, count):
    return [[batch.tolist() for batch in loader] for _ in range(count)]


@each_sampler
@pytest.mark.parametrize("taken", [1, 2, None])
def test_resuming_is_exact(options, taken, tmp_path):
    _, second, third = epochs(loader_of(options), 3)
    assert second != third
    loader = loader_of(options)
    epochs(loader, 1)
    collections.deque(itertools.islice(loader, taken))
    plait.save_checkpoint(tmp_path / "run.ckpt", loader=loader)
    resumed = loader_of(options, seed=9)
    plait.load_checkpoint(tmp_path / "run.ckpt", loader=resumed)
    expected = [second[taken:], third] if taken else [third]
    assert epochs(resumed, len(expected)) == expected


@each_sampler
def test_a_peek_and_reading_ahead_leave_the_position_at_the_last_backward(options):
    weight, [expected] = plait.ones((), requires_grad=True), epochs(loader_of(options), 1)
    loader, resumed = loader_of(options), loader_of(options, seed=9)
    (weight * list(loader)[1]).sum().backward()
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    assert epochs(resumed, 1) == [expected[2:]]


@each_sampler
def test_workers_and_the_programs_draws_change_no_batch(options):
    loader = loader_of(options, num_workers=2)
    plait.rand(3), random.random()
    assert epochs(loader, 2) == epochs(loader_of(options), 2)


def test_ranks_divide_the_batches_of_one_process():
    script = """
        dataset = plait.data.ArrayDataset(plait.arange(9.0))
        weight = plait.ones((), requires_grad=True)
        optimizer, orders = optim.SGD([weight], kvstore=kv), []
        for store in kv, None:
            plait.manual_seed(kv.rank if store else 0)
            sampler = plait.data.WeightedRandomSampler(range(9), 7)
            loader = plait.data.DataLoader(dataset, 3, sampler=sampler, kvstore=store)
            orders.append([])
            for (x,) in (batch for _ in range(2) for batch in loader):
                optimizer.zero_grad()
                (weight * x).mean().backward()
                size = kv.sum(len(x)) if store else len(x)
                orders[-1].append((round(weight.grad.item(), 4), size))
        print(orders[0] == orders[1], [size for _, size in orders[0]])
    """
    assert printed_by_ranks(script, 2) == ["True [3, 3, 1, 3, 3, 1]"] * 2


def test_what_the_samplers_yield():
    plait.manual_seed(0)
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000)))
    assert counts.tolist() == [pytest.approx(1000, 0.15), 0, pytest.approx(3000, 0.05)]
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]
    assert sorted(SubsetRandomSampler([7, 2, 9])) == [2, 7, 9]
    oversampled = list(data.RandomSampler(range(4), num_samples=10))
    assert sorted(oversampled[:8]) == [0, 0, 1, 1, 2, 2, 3, 3]
    batches = data.BatchSampler(data.SequentialSampler(range(5)), 2, drop_last=False)
    assert (list(batches), len(batches)) == ([[0, 1], [2, 3], [4]], 3)
    loader = DataLoader(data.ConcatDataset([[10, 11], [], [12, 13, 14]]), batch_sampler=batches)
    assert (epochs(loader, 1), len(loader)) == ([[[10, 11], [12, 13], [14]]], 3)


def test_each_repeat_of_a_sample_is_augmented_afresh():
    [[batch]] = epochs(DataLoader(Noisy(), 3, sampler=[4, 4, 4]), 1)
    assert len(set(batch)) == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sampler": [0], "shuffle": True}, ValueError, "the place of shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, ValueError, "the place of sampler"),
        ({"sampler": iter([0])}, TypeError, "starts afresh"),
        ({"batch_sampler": [[0], []]}, ValueError, "batch 1 of the sampler is empty"),
    ],
)
def test_bad_samplers(options, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Noisy(), **options))


def test_a_state_from_another_order_is_refused():
    sampled, plain = DataLoader(Noisy(), sampler=[0]), DataLoader(Noisy())
    for source, target in itertools.permutations((sampled, plain)):
        with pytest.raises(ValueError, match="its batches would be others"):
            target.load_state_dict(source.state_dict())
