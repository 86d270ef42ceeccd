"""Schedules that a user writes by subclassing."""

import functools

import numpy as np
import pytest

import plait
from plait import optim
from plait.optim.lr_scheduler import LinearLR, LRScheduler, SequentialLR, StepLR
from support.custom_optimizers import Halving, InverseRoot, PlainAdam, Run, WarmStepLR
from support.optimizers import parameter


def warm_up(optimizer):
    return LinearLR(optimizer, 0.25, total_iters=3)


def nested(of):
    return SequentialLR(
        of, [warm_up(of), SequentialLR(of, [InverseRoot(of), Halving(of)], [1])], [2]
    )


RATES = [
    (InverseRoot, [8 / n**0.5 for n in range(1, 7)]),
    (Halving, [8, 4, 2, 1, 0.5, 0.25]),
    (WarmStepLR, [4, 8, 8, 4, 4, 4, 2]),
    (lambda of: SequentialLR(of, [warm_up(of), InverseRoot(of, 4)], [3]), [2, 4, 6, 4, 8 / 5**0.5]),
    (lambda of: SequentialLR(of, [Halving(of), warm_up(of)], [3]), [8, 4, 2, 2, 4, 6]),
    (lambda of: SequentialLR(of, [warm_up(of), Halving(of)], [2]), [2, 4, 4, 2, 1]),
    (lambda of: SequentialLR(of, [warm_up(of), WarmStepLR(of)], [1]), [2, 4, 8, 8, 4]),
    (nested, [2, 4, 8, 8, 4, 2]),
]


def history(schedule, steps):
    rates = []
    for _ in range(steps):
        rates.append(schedule.optimizer.lr)
        assert schedule.get_last_lr() == rates[-1:]
        schedule.step()
    return rates


@pytest.mark.parametrize("kind", [optim.SGD, PlainAdam])
@pytest.mark.parametrize(("make", "rates"), RATES)
def test_rates_follow_get_lr_and_resume_from_any_step(make, rates, kind, tmp_path):
    for stop in range(len(rates)):
        schedule, resumed = (make(kind([parameter(1.0)], lr=lr)) for lr in (8, 3))
        assert history(schedule, stop) == pytest.approx(rates[:stop])
        plait.save_checkpoint(
            tmp_path / "run.ckpt", schedule=schedule, optimizer=schedule.optimizer
        )
        plait.load_checkpoint(tmp_path / "run.ckpt", schedule=resumed, optimizer=resumed.optimizer)
        assert resumed.last_epoch == stop
        assert history(resumed, len(rates) - stop) == pytest.approx(rates[stop:])


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("make", [InverseRoot, WarmStepLR, nested])
def test_compiled_equals_eager_after_a_forecast(make, static):
    run, wrap = Run(optim.AdamW, make), functools.partial(plait.compile, static=static)
    wrap(run.step).plan(run.batch(0))
    assert run.schedule.last_epoch == 0
    expected = Run(optim.AdamW, make).train(range(6))
    np.testing.assert_allclose(run.train(range(6), wrap).weights(), expected.weights(), 0, 1e-12)


def test_last_epoch_carries_on_from_the_initial_rate():
    optimizer = optim.SGD([parameter(1.0)], lr=8)
    with pytest.raises(ValueError, match="initial_lr"):
        InverseRoot(optimizer, last_epoch=2)
    history(InverseRoot(optimizer), 2)
    assert InverseRoot(optimizer, last_epoch=2).get_last_lr() == [4]
    phases = [warm_up(optimizer), InverseRoot(optimizer)]
    assert SequentialLR(optimizer, phases, [2], last_epoch=4).get_last_lr() == [4]


class OnPlateau(LRScheduler):
    """Its `step` takes an argument, and it holds a function and another schedule."""

    def __init__(self, optimizer, is_better):
        self.optimizer, self.is_better = optimizer, is_better
        self.decay, self.losses = StepLR(optimizer, 1, 0.5), []

    def step(self, loss):
        if self.losses and not self.is_better(loss, self.losses[-1]):
            self.decay.step()
        self.losses.append(loss)


def test_the_state_has_attributes_and_inner_schedules_but_no_functions():
    first, second = (OnPlateau(optim.SGD([parameter(1.0)], 8), float.__lt__) for _ in range(2))
    for loss in 3.0, 2.0, 2.5:
        first.step(loss)
    state = first.state_dict()
    first.step(1.0)
    assert (state["losses"], "is_better" in state) == ([3, 2, 2.5], False)
    second.load_state_dict(state)
    second.step(2.6)
    assert (second.get_last_lr(), second.decay.last_epoch) == ([2], 2)


def test_a_state_that_does_not_fit_is_refused():
    schedule = Run(optim.SGD).schedule
    one_group = optim.SGD([parameter(1.0)])
    for other, message in (
        (InverseRoot(one_group), "2 groups"),
        (warm_up(one_group), "not saved by"),
    ):
        with pytest.raises(ValueError, match=f"InverseRoot.load_state_dict: .*{message}"):
            schedule.load_state_dict(other.state_dict())
    assert schedule.get_last_lr() == [0.05, 0.025]


def test_misuse_raises():
    with pytest.raises(NotImplementedError, match="must define get_lr"):
        LRScheduler(optim.SGD([parameter(1.0)]))
    with pytest.raises(TypeError, match="needs an optimizer"):
        InverseRoot(None)
    with pytest.raises(ValueError, match="this optimizer"):
        SequentialLR(optim.SGD([parameter(1.0)]), [InverseRoot(optim.SGD([parameter(1.0)]))], [])
