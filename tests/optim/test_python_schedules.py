"""The built-in schedules that are written in Python."""

import pytest

import plait
from plait import optim
from plait.optim import lr_scheduler
from support.optimizers import parameter
from support.ranks import printed_by_ranks


def halving(optimizer):
    return lr_scheduler.MultiplicativeLR(optimizer, lambda step: 0.5)


METRICS = [5, 4, 4, 4, 9, 9, 9, 9]
SCHEDULES = {
    "restarts": (
        lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2),
        [0.5, 1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5, 1],
    ),
    "plateau": (
        lambda o: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.3),
        [1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3],
    ),
    "polynomial": (lambda o: lr_scheduler.PolynomialLR(o, 4, 2), [9 / 16, 1 / 4, 1 / 16, 0, 0]),
    "multiplicative": (halving, [0.5, 0.25, 0.125, 0.0625]),
    "cyclic": (lambda o: lr_scheduler.CyclicLR(o, 1, 5, 1, 2, "triangular2"), [5, 3, 1, 3, 2, 1]),
    "chained": (
        lambda o: lr_scheduler.ChainedScheduler([halving(o), lr_scheduler.StepLR(o, 2, 4)]),
        [0.5, 1, 0.5, 1, 0.5],
    ),
}


@pytest.mark.parametrize(("make", "rates"), SCHEDULES.values(), ids=SCHEDULES)
def test_a_schedule_gives_its_rates_across_a_checkpoint_at_every_step(make, rates, tmp_path):
    for count, (rate, metric) in enumerate(zip(rates, METRICS, strict=False)):
        optimizer = optim.SGD([parameter([1.0])], lr=1, momentum=0.5)
        objects = {"optimizer": optimizer, "schedule": (schedule := make(optimizer))}
        if count:
            plait.load_checkpoint(tmp_path / "run.ckpt", **objects)
        needs_metric = isinstance(schedule, lr_scheduler.ReduceLROnPlateau)
        schedule.step(*[plait.asarray(metric)] * needs_metric)
        assert schedule.get_last_lr() == [optimizer.lr] == [pytest.approx(rate)]
        plait.save_checkpoint(tmp_path / "run.ckpt", **objects)


def test_warm_restarts_take_a_fractional_epoch():
    optimizer = optim.SGD([parameter([1.0])], lr=1)
    lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, 3).step(2.5)
    assert optimizer.lr == pytest.approx(0.5)


def test_ranks_leave_a_plateau_together():
    script = """
        optimizer = optim.SGD([plait.ones(1, requires_grad=True)], 1, kvstore=kv)
        schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        for metrics in [4, 4], [3, 9]:
            schedule.step(metrics[kv.rank])
        print(optimizer.lr)
    """
    assert printed_by_ranks(script, 2) == ["0.5"] * 2
