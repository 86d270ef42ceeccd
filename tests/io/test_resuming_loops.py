"""Loops of many shapes see the same batches whether or not they are saved and resumed."""

import itertools
import random

import numpy as np
import pytest

import plait
from plait.data import ArrayDataset, DataLoader, _dataset_history
from support.datasets import Samples
from support.training_script import WRAPPERS


class Run:
    """Each method is a program, which notes what it sees and may save between its steps."""

    def __init__(self, path, short=None):
        plait.manual_seed(0)
        self.path, self.seen, self.saves = path, [], 0
        self.weight = plait.nn.Parameter(plait.ones(()))
        self.long = DataLoader(ArrayDataset(plait.arange(7.0)), 1, shuffle=True)
        self.short = DataLoader(ArrayDataset(plait.arange(3.0)), 1, shuffle=True)
        if short is not None:
            self.short = short

    def save(self):
        self.saves += 1
        path = self.path / str(self.saves)
        plait.save_checkpoint(path, long=self.long, short=self.short, done=len(self.seen))

    def train(self, *batches):
        self.note(*batches)
        sum(self.weight * batch[0] for batch in batches).sum().backward()

    def note(self, *batches):
        self.seen.append([batch[0].tolist() for batch in batches])

    def epochs(self):
        while self.short.epoch < 3:
            yield

    def zipped(self, *loaders):
        for _ in self.epochs():
            for batches in zip(*loaders, strict=False):
                self.train(*batches)
                self.save()
            self.save()

    def short_first(self):
        self.zipped(self.short, self.long)

    def long_first(self):
        self.zipped(self.long, self.short)

    def steps(self, before=lambda: None, after=lambda: None, wrapper=iter):
        for _ in self.epochs():
            for batch in wrapper(self.short):
                before()
                self.train(batch)
                after()
                self.save()

    def peek(self):
        self.note(next(iter(self.long)))

    def peek_before_each_step(self):
        self.steps(before=self.peek)

    def peek_after_each_step(self):
        self.steps(after=self.peek)

    def peek_that_is_trained_on(self):
        self.steps(after=lambda: self.train(next(iter(self.long))))

    def short_evaluation_in_each_step(self):
        self.steps(after=lambda: self.note(*itertools.islice(self.long, 2)))

    def peek_after_each_epoch(self):
        for _ in self.epochs():
            for batch in self.short:
                self.train(batch)
            self.peek()
            self.save()

    def endless_second_loader(self):
        endless = itertools.chain.from_iterable(itertools.repeat(self.long))
        self.steps(after=lambda: self.train(next(endless)))

    def skips_after_a_save(self):
        for _ in self.epochs():
            for batch in self.short:
                (self.note if len(self.seen) == 1 else self.train)(batch)
                self.save()

    def says_that_it_skips(self):
        for _ in self.epochs():
            for batch in self.short:
                if batch[0].item() == 1:
                    self.note(batch)
                    self.short.skip_batch()
                    self.save()
                else:
                    self.train(batch)


def check_every_save(tmp_path, program, make_short=lambda: None):
    def new_run(path):
        plait.manual_seed(1)
        path.mkdir(exist_ok=True)
        return Run(path, make_short())

    program(unbroken := new_run(tmp_path))
    assert unbroken.saves >= 3
    for save in range(1, unbroken.saves + 1):
        run = new_run(tmp_path / "resumed")
        done = plait.load_checkpoint(tmp_path / str(save), long=run.long, short=run.short)["done"]
        run.seen = unbroken.seen[:done]
        program(run)
        assert run.seen == unbroken.seen, save


@pytest.mark.parametrize(
    "program",
    [
        Run.short_first,
        Run.long_first,
        Run.peek_before_each_step,
        Run.peek_after_each_step,
        Run.peek_that_is_trained_on,
        Run.short_evaluation_in_each_step,
        Run.peek_after_each_epoch,
        Run.endless_second_loader,
        Run.skips_after_a_save,
        Run.says_that_it_skips,
    ],
)
def test_a_loop_resumes_exactly_from_each_of_its_saves(tmp_path, program):
    check_every_save(tmp_path, program)


def test_a_break_after_an_evaluation_leaves_the_rest_of_the_epoch(tmp_path):
    run = Run(tmp_path)
    for batch in run.long:
        run.train(batch)
        list(run.short)
        break
    assert run.long.state_dict()["batches_consumed"].item() == 1


def test_peeks_and_unused_iterators_before_a_resumed_run_lose_nothing(tmp_path):
    first, second = Run(tmp_path), Run(tmp_path)
    pairs = zip(first.short, first.long, strict=False)
    first.train(*next(pairs))
    first.save()
    plait.load_checkpoint(tmp_path / "1", long=second.long, short=second.short)
    iter(second.long)
    next(kept := iter(second.short))
    second.peek()
    for run, rest in (first, pairs), (second, zip(second.short, second.long, strict=False)):
        run.seen.clear()
        for batches in rest:
            run.train(*batches)
    assert second.seen == first.seen != []
    del kept


class KeepsGenerators:
    def __init__(self):
        self.noise, self.late = [np.random.default_rng(0), np.random.RandomState(1)], None

    def draw(self):
        self.late = self.late or random.Random(2)
        return (sum(each.random() for each in (*self.noise, self.late)),)


class Stream(KeepsGenerators):
    def __init__(self):
        super().__init__()
        self.epoch, self.files, self.rows = 0, ["a", "bb", "ccc", "dddd"], np.arange(4)

    def __iter__(self):
        self.epoch += 1
        random.shuffle(self.files)
        np.random.shuffle(self.rows)
        for file, row in zip(self.files, self.rows, strict=True):
            yield (float(self.epoch * 1000 + len(file) * 100 + row * 10 + self.draw()[0]),)


def indexed():
    source = KeepsGenerators()
    return Samples(4, lambda _: source.draw())


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("dataset", "workers"), [(indexed, 0), (Stream, 0), (Stream, 1)])
def test_a_dataset_that_changes_itself_resumes_exactly(tmp_path, dataset, workers, wrapper):
    check_every_save(
        tmp_path,
        lambda run: run.steps(wrapper=wrapper),
        lambda: DataLoader(dataset(), 2, num_workers=workers),
    )


def test_a_peek_does_not_use_up_a_resumed_datasets_draws():
    first, second = DataLoader(indexed()), DataLoader(indexed())
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    assert [x.item() for (x,) in second] == [x.item() for (x,) in batches]


def test_a_streams_settings_are_not_restored():
    first, second = DataLoader(Stream()), DataLoader(Stream())
    first.dataset.size, second.dataset.size = 1, 2
    list(first)
    second.load_state_dict(first.state_dict())
    assert (second.dataset.epoch, second.dataset.size) == (1, 2)


def test_a_generator_that_was_read_too_far_ahead_refuses_the_save(tmp_path, monkeypatch):
    monkeypatch.setattr(_dataset_history, "_MOST_SNAPSHOTS", 2)
    run = Run(tmp_path, DataLoader(indexed()))
    run.train(next(iter([*run.short])))
    with pytest.raises(RuntimeError, match="Read fewer ahead"):
        run.save()
