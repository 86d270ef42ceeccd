"""Batches, and the loop's own random numbers, depend on neither workers nor threads."""

import copy
import functools
import itertools
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import gauss, getrandbits
from random import random as uniform

import numpy as np
import pytest
from numpy.random import randn

import plait
from plait.data import DataLoader, Subset
from support.datasets import Samples
from support.processes import run_python


class Stream:
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples())


def seed_all():
    plait.manual_seed(1)
    random.seed(2)
    np.random.seed(3)


def draws():
    """By names that were bound at import. The normal draws each leave a spare value behind."""
    of_python = [uniform(), getrandbits(20), gauss(0, 1), random.randrange(10**6)]
    return [plait.rand(()).item(), *of_python, randn(), np.random.rand(3).sum()]


def epochs_of(dataset, batch_size, workers, count=3, **options):
    plait.manual_seed(0)
    loader = DataLoader(dataset, batch_size, num_workers=workers, **options)
    return [[batch.tolist() for batch in loader] for _ in range(count)]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("reads_in_background", [False, True])
def test_a_thread_that_draws_in_the_middle_of_each_sample(is_stream, reads_in_background):
    def loader_of(between):
        def sample_at(_):
            first = draws()
            between()
            return np.array(first + draws())

        seed_all()
        stream = Stream(lambda: map(sample_at, range(6)))
        return DataLoader(stream if is_stream else Samples(6, sample_at), 2)

    expected_batches = [batch.tolist() for batch in loader_of(lambda: None)]
    expected_draws = [draws() for _ in range(7)]

    turn = threading.Barrier(2, timeout=60)
    loader = loader_of(lambda: (turn.wait(), turn.wait()))
    batches, drawn = [], []

    def read():
        batches.extend(batch.tolist() for batch in loader)

    def train():
        for _ in range(6):
            turn.wait()
            drawn.append(draws())
            turn.wait()

    background, foreground = (read, train) if reads_in_background else (train, read)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(background)
        foreground()
        done.result()
    assert batches == expected_batches
    assert [*drawn, draws()] == expected_draws


def test_many_threads_read_and_draw_at_once():
    def sample_at(position):
        if position % 3 == 0:  # A sample that seeds does so for itself alone.
            np.random.seed(position)
            random.seed(position)
        state = np.random.get_state()
        time.sleep(0)
        np.random.set_state(state)
        return np.array(draws())

    def loaders():
        seed_all()
        return [DataLoader(Samples(150, sample_at), 4, num_workers=n) for n in (0, 0, 0, 1)]

    def read(loader):
        return [batch.tolist() for batch in loader]

    expected = list(map(read, loaders())), [draws() for _ in range(500)]
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(read, loaders())
        drawn = [draws() for _ in range(500)]
        assert (list(batches), drawn) == expected


@pytest.mark.parametrize("kind", ["MT19937", "PCG64"])
def test_the_first_loader_on_a_thread_leaves_the_global_generators_as_they_were(kind):
    outcome = run_python(f"""
        import random, threading, numpy as np, plait
        np.random.set_bit_generator(np.random.{kind}())
        def run(between):
            random.seed(0), np.random.seed(0)
            first = random.gauss(0, 1), np.random.randn()
            between()
            rest = [(random.gauss(0, 1), np.random.randn()) for _ in range(3)]
            return first, rest, np.random.get_state(legacy=False)["bit_generator"]
        def read():
            loader = plait.data.DataLoader(range(4), collate_fn=lambda _: np.random.randn())
            thread = threading.Thread(target=list, args=[loader])
            thread.start(), thread.join()
        print(run(lambda: None) == run(read) == run(lambda: None))
    """)
    assert (outcome.stdout, outcome.stderr) == ("True\n", "")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_the_global_generators_are_independent_of_them(duplicate):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, DataLoader(range(2))).result()
    for original in random.uniform, np.random.mtrand._rand:
        copied = duplicate(original)
        draw, draw_copied = (getattr(each, "uniform", each) for each in (original, copied))
        assert [draw(0, 1), draw(0, 1)] == [draw_copied(0, 1), draw_copied(0, 1)]


@pytest.mark.parametrize("on_thread", [False, True])
def test_a_loader_that_is_read_inside_a_compiled_function(on_thread):
    def run(wrap):
        plait.manual_seed(0)
        batches = iter(DataLoader(Samples(6, lambda _: plait.rand(2)), 2))
        step = wrap(lambda: (plait.rand(2), next(batches), plait.rand(2)))
        return [[x.tolist() for x in step()] for _ in range(3)]

    expected = run(lambda step: step)
    if on_thread:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(run, plait.compile).result() == expected
    else:
        assert run(plait.compile) == expected


def test_a_worker_is_not_forked_while_another_thread_holds_numpys_generator():
    is_held = threading.Event()

    def draw_slowly():
        with np.random.get_bit_generator().lock:
            is_held.set()
            time.sleep(0.3)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(draw_slowly)
        is_held.wait()
        assert epochs_of(range(2), 2, workers=1, count=1) == [[[0, 1]]]


class CountsAtTheStart:
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        yield from range(10 * self.epoch, 10 * self.epoch + 5)


class CountsAtTheEnd:
    def __init__(self):
        self._passes = 0

    def __iter__(self):
        yield from [self._passes] * 4
        self._passes += 1


class KeepsGenerators:
    def __init__(self):
        self.parts = {"noise": [np.random.default_rng(0), np.random.RandomState(1)]}
        self.late = None

    def __iter__(self):
        self.late = self.late or random.Random(2)
        for _ in range(5):
            yield np.array([each.random() for each in (*self.parts["noise"], self.late)])


class ShufflesInPlace:
    def __init__(self):
        self.files, self.rows = list(range(1000, 1009)), np.arange(9)

    def __iter__(self):
        random.shuffle(self.files)
        np.random.shuffle(self.rows)
        return map(np.array, zip(self.files, self.rows, strict=True))


STATEFUL_STREAMS = [CountsAtTheStart, CountsAtTheEnd, KeepsGenerators, ShufflesInPlace]


@pytest.mark.parametrize("kind", STATEFUL_STREAMS)
def test_a_stream_that_changes_itself_gives_the_same_epochs_with_a_worker(kind):
    epochs = epochs_of(kind(), 2, workers=1)
    assert epochs == epochs_of(kind(), 2, workers=0)
    assert epochs[0] != epochs[1] != epochs[2]


@pytest.mark.parametrize("kind", STATEFUL_STREAMS)
def test_what_a_worker_has_read_ahead_does_not_change_a_stream(kind):
    def first_batches(workers):
        plait.manual_seed(0)
        loader = DataLoader(kind(), 2, num_workers=workers)
        return [next(iter(loader)).tolist() for _ in range(3)]

    assert first_batches(1) == first_batches(0)


SHARED = random.Random()


def with_global_generator():
    SHARED.seed(0)
    return Samples(9, lambda _: SHARED.random())


def with_generator_that_is_used_late():
    rng = np.random.default_rng(0)
    return Subset(Samples(9, lambda i: rng.random() if i > 5 else 0.5), range(9))


def with_bound_method():
    return Samples(9, functools.partial(np.random.RandomState(0).normal, scale=2))


def with_endless_iterator():
    numbers = itertools.count()
    return Stream(lambda: itertools.islice(numbers, 5))


class CountsCalls:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0

    def __len__(self):
        return 9

    def __getitem__(self, position):
        self.calls += 1
        return self.calls


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (with_global_generator, "SHARED"),
        (with_generator_that_is_used_late, "rng"),
        (with_bound_method, "dataset.sample_at"),
        (with_endless_iterator, "numbers"),
        (CountsCalls, "dataset.calls"),
    ],
)
def test_state_that_workers_cannot_share_is_used_without_them(make, name):
    with pytest.warns(RuntimeWarning, match=f"DataLoader: {name}.* runs without workers"):
        epochs = epochs_of(make(), 2, workers=2)
    assert epochs == epochs_of(make(), 2, workers=0)
    assert epochs[0] != epochs[1] != epochs[2]


def test_a_collate_fn_that_keeps_a_generator():
    def epochs(workers):
        rng = random.Random(0)
        return epochs_of(range(6), 2, workers, collate_fn=lambda x: np.array(x) * rng.random())

    with pytest.warns(RuntimeWarning, match="rng"):
        assert epochs(2) == epochs(0)


def test_caches_and_generators_that_are_seeded_for_each_sample_keep_their_workers():
    class Careful:
        def __init__(self):
            self.rng, self.unused, self.cache, self.last = random.Random(), random.Random(), {}, -1

        def __len__(self):
            return 9

        def __getitem__(self, position):
            self.last = self.cache.setdefault(position, position)
            self.rng.seed(random.getrandbits(64))
            return self.rng.random()

    dataset = Careful()
    assert epochs_of(dataset, 2, workers=2) == epochs_of(Careful(), 2, workers=0)
    assert dataset.cache == {}


def in_one_array():
    row = np.zeros(1)
    return lambda i: row.fill(i) or row


def in_two_arrays():
    rows = np.zeros(1), np.zeros(1)
    return lambda i: rows[i % 2].fill(i) or rows[i % 2]


def in_views_of_an_array():
    row = np.zeros(5)
    return lambda i: row.fill(i) or row[:1]


def in_one_tensor():
    row = plait.zeros(1)
    return lambda i: row.__setitem__(0, i) or row


def in_views_of_a_tensor():
    row = plait.zeros(5)
    return lambda i: row.__setitem__(0, i) or row[:1]


def in_one_list():
    row = [0]
    return lambda i: row.__setitem__(0, i) or row


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "writer",
    [
        in_one_array,
        in_two_arrays,
        in_views_of_an_array,
        in_one_tensor,
        in_views_of_a_tensor,
        in_one_list,
    ],
)
def test_a_dataset_may_write_each_sample_over_an_earlier_one(writer, is_stream):
    write, record = writer(), {}

    def sample_at(position):
        return (record.update(x=write(position)) or record), {"x": write(position)}

    def unrelated(position):
        return {"x": write(position)}, {"x": write(position)}

    for sample in sample_at, unrelated:
        stream = Stream(lambda sample=sample: map(sample, range(9)))
        loader = DataLoader(stream if is_stream else Samples(9, sample), 3, collate_fn=list)
        values = [[int(part["x"][0]) for part in each] for batch in loader for each in batch]
        assert values == [[i, i] for i in range(9)]


def test_a_stream_may_refill_a_block_in_the_middle_of_a_later_batch():
    def rows():
        block = np.zeros((5, 1))
        for start in 0, 5:
            block[:, 0] = range(start, start + 5)
            yield from block

    assert epochs_of(Stream(rows), 2, workers=0, count=1) == [
        [[[i], [i + 1]] for i in range(0, 10, 2)]
    ]


def test_the_global_generators_keep_their_hashes_and_their_lock_after_a_threaded_loader():
    outcome = run_python("""
        import random, threading, numpy as np, plait
        known = {random.random, random.getrandbits}
        def hot(): return [(random.random(), random.getrandbits(8)) for _ in range(200)]
        def read(): return list(plait.data.DataLoader(range(3), collate_fn=lambda _: hot()))
        def on_thread():
            thread = threading.Thread(target=read)
            thread.start(), thread.join()
        def run(between):
            random.seed(0), between()
            return hot()
        is_alike = run(read) == run(on_thread)
        lock = np.random.get_bit_generator().lock
        print(is_alike, random.random in known, random.getrandbits in known, lock.acquire())
        lock.release()
    """)
    assert (outcome.stdout, outcome.stderr) == ("True True True True\n", "")
