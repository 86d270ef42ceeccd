"""Copies and pickles of optimizers and schedules."""

import copy
import functools
import pickle

import numpy as np
import pytest

import plait
from plait import optim
from plait.optim import lr_scheduler
from support.custom_optimizers import KINDS, InverseRoot, Run, WarmStepLR
from support.optimizers import parameter, snapshot

for_each_way = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
SCHEDULES = [
    InverseRoot,
    WarmStepLR,
    lambda of: lr_scheduler.CosineAnnealingLR(of, 9),
    lambda of: lr_scheduler.OneCycleLR(of, 0.1, 9),
    lambda of: lr_scheduler.LambdaLR(of, functools.partial(pow, 0.9)),
    lambda of: lr_scheduler.SequentialLR(of, [lr_scheduler.LinearLR(of), InverseRoot(of)], [4]),
]


@for_each_way
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("kind", [optim.RMSprop, optim.LAMB, *KINDS])
def test_a_copy_goes_on_alone_as_the_original_does(kind, schedule, duplicate):
    run = Run(kind, schedule).train(range(3))
    twin, before = duplicate(run), (run.weights(), snapshot(run.optimizer))
    assert twin.optimizer.param_groups[0]["params"][0] is twin.model[0].weight
    twin.train(range(3, 6))
    assert (run.weights(), snapshot(run.optimizer)) == before
    assert run.train(range(3, 6)).weights() == twin.weights()
    assert snapshot(run.optimizer) == snapshot(twin.optimizer)


@for_each_way
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("kind", [optim.AdamW, *KINDS])
def test_the_first_use_of_a_copy_may_be_compiled(kind, static, duplicate):
    run = Run(kind, SCHEDULES[3]).train(range(2))
    twin = duplicate(duplicate(run)).train(
        range(2, 5), functools.partial(plait.compile, static=static)
    )
    np.testing.assert_allclose(twin.weights(), run.train(range(2, 5)).weights(), 0, 1e-12)


class Trainer:
    """Its schedule refers back to it, so the schedule is copied before the trainer is complete."""

    def __init__(self):
        self.decay = 0.5
        self.optimizer = optim.SGD([{"params": parameter(1.0), "name": "all"}], lr=8)
        self.optimizer.schedule = lr_scheduler.LambdaLR(self.optimizer, self.factor)

    def factor(self, step):
        return self.decay**step


@for_each_way
def test_cycles_and_added_keys_survive(duplicate):
    twin = duplicate(Trainer())
    twin.decay = 0.25
    twin.optimizer.schedule.step()
    assert (twin.optimizer.lr, twin.optimizer.param_groups[0]["name"]) == (2, "all")


@for_each_way
def test_a_copy_follows_changes_made_before_its_first_step(duplicate):
    twin = duplicate(lr_scheduler.ExponentialLR(optim.SGD([parameter(1.0)], lr=8), 0.5))
    twin.optimizer.lr = 6
    twin.optimizer.add_param_group({"params": parameter(1.0), "lr": 1})
    twin.step()
    assert twin.get_last_lr() == [3, 0.5]


def test_copied_groups_are_detached_and_a_shallow_copy_is_not():
    optimizer = optim.Adam([parameter(1.0)], lr=1)
    groups = copy.deepcopy(optimizer.param_groups)
    groups[0]["betas"] = (0.5, 0.5)
    copy.copy(optimizer).lr = 2
    assert (groups[0]["lr"], groups[0]["betas"]) == (1, (0.5, 0.5))
    assert (optimizer.lr, optimizer.param_groups[0]["betas"]) == (2, (0.9, 0.999))
