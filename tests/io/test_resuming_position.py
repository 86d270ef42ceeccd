"""A loader resumes after the last batch that was trained on."""

import pytest

import plait
from plait.data import ArrayDataset, DataLoader
from support.training_script import WRAPPERS

WEIGHT = plait.nn.Parameter(plait.ones(()))


def make_loader():
    plait.manual_seed(0)
    return DataLoader(ArrayDataset(plait.arange(6.0)), 1, shuffle=True)


def train(x):
    (WEIGHT * x).mean().backward()


def epochs_after(state, count=2):
    loader = make_loader()
    loader.load_state_dict(state)
    return [x.item() for _ in range(count) for (x,) in loader]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("step", [train, plait.compile(train), plait.compile(train, static=True)])
def test_batches_that_were_read_ahead_are_not_lost(wrapper, step):
    loader, seen = make_loader(), []
    for _ in range(2):
        for (x,) in wrapper(loader):
            step(x)
            seen.append(x.item())
            if len(seen) == 2:
                state = loader.state_dict()
    assert epochs_after(state) == seen[2:]


@pytest.mark.parametrize("moment", [3, 6])
def test_a_save_before_the_backward_pass_keeps_that_batch(moment):
    loader, seen = make_loader(), []
    for _ in range(2):
        for (x,) in loader:
            if len(seen) == moment:
                state = loader.state_dict()
            train(x)
            seen.append(x.item())
    assert epochs_after(state, 2 - moment // 6) == seen[moment:]


@pytest.mark.parametrize("inner_loop", [list, lambda loader: next(iter(loader))])
def test_an_inner_loop_over_the_same_loader_loses_nothing(inner_loop):
    loader, seen = make_loader(), []
    for _ in range(2):
        for (x,) in loader:
            train(x)
            seen.append(x.item())
            if len(seen) == 2:
                inner_loop(loader)
                state = loader.state_dict()
    assert epochs_after(state) == seen[2:]


def test_a_peek_after_loading_loses_nothing():
    loader = make_loader()
    batches = iter(loader)
    next(batches), next(batches)
    resumed = make_loader()
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    assert [x.item() for (x,) in resumed] == [x.item() for (x,) in batches]


def test_a_loader_zipped_with_one_that_had_ended_starts_its_next_epoch():
    def loaders():
        return make_loader(), DataLoader(ArrayDataset(plait.arange(2.0)), 1)

    def epoch(long, short):
        return [x.item() for (x,), _ in zip(long, short, strict=False)]

    unbroken, resumed = loaders(), loaders()
    for _ in zip(*unbroken, strict=False):
        states = [each.state_dict() for each in unbroken]
    for loader, state in zip(resumed, states, strict=True):
        loader.load_state_dict(state)
    assert (epoch(*resumed), epoch(*resumed)) == ([], epoch(*unbroken))
