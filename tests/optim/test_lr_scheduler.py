import numpy as np
import pytest

import plait
from plait import optim
from plait.optim.lr_scheduler import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    SequentialLR,
    StepLR,
)
from support.optimizers import parameter


def sgd(*lrs):
    return optim.SGD([{"params": parameter(0.0, -1.0, "float64"), "lr": lr} for lr in lrs])


def history(schedule, steps, key="lr"):
    values = []
    for _ in range(steps):
        values.append(schedule.optimizer.param_groups[-1][key])
        schedule.step()
    return values


def test_step_lr_reaches_the_weights():
    optimizer = sgd(8, 16)
    schedule = StepLR(optimizer, step_size=2, gamma=0.5)
    for _ in range(5):
        optimizer.step()
        schedule.step()
    assert [group["params"][0].item() for group in optimizer.param_groups] == [26, 52]
    assert (schedule.get_last_lr(), schedule.last_epoch) == ([2, 4], 5)


def test_cosine_falls_and_rises_again():
    rates = history(CosineAnnealingLR(sgd(5), T_max=3, eta_min=1), 7)
    np.testing.assert_allclose(rates, [5, 4, 2, 1, 2, 4, 5])


def test_lambda_takes_a_function_for_each_group():
    schedule = LambdaLR(sgd(1, 2), [lambda step: step, lambda step: 0.5**step])
    assert history(schedule, 3) == [2, 1, 0.5]
    assert schedule.get_last_lr() == [3, 0.25]


@pytest.mark.parametrize(
    ("factor", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: -1, ValueError)]
)
def test_a_failing_lambda_changes_nothing(factor, error):
    schedule = LambdaLR(sgd(1, 2), [lambda step: step + 1, lambda step: factor() if step else 1])
    with pytest.raises(error):
        schedule.step()
    assert (schedule.optimizer.lr, schedule.last_epoch) == (1, 0)


def test_one_cycle_moves_the_rate_against_beta1():
    def make():
        optimizer = optim.Adam([parameter(0.0)])
        return OneCycleLR(optimizer, 10, 6, pct_start=0.5, div_factor=5, final_div_factor=1)

    np.testing.assert_allclose(history(make(), 6), [2, 6, 10, 8, 4, 2])
    np.testing.assert_allclose(
        history(make(), 6, "betas"), [(b, 0.999) for b in (0.95, 0.9, 0.85, 0.875, 0.925, 0.95)]
    )


def test_one_cycle_in_three_linear_phases_ends_at_its_total():
    schedule = OneCycleLR(
        sgd(1, 1),
        [1, 12],
        epochs=2,
        steps_per_epoch=4,
        pct_start=0.375,
        anneal_strategy="linear",
        cycle_momentum=False,
        div_factor=3,
        final_div_factor=4,
        three_phase=True,
    )
    np.testing.assert_allclose(history(schedule, 8), [4, 8, 12, 8, 4, 3, 2, 1])
    assert schedule.optimizer.param_groups[1]["momentum"] == 0
    assert schedule.get_last_lr()[1] == 1
    with pytest.raises(ValueError, match="step 9 is beyond the total of 8"):
        schedule.step()


@pytest.mark.parametrize(("total", "pct_start"), [(1, 0.3), (2, 0.5), (3, 0.0), (3, 1.0)])
def test_one_cycle_allows_phases_of_no_length(total, pct_start):
    rates = history(OneCycleLR(sgd(1), 1, total, pct_start=pct_start), total)
    assert all(0 < rate <= 1 for rate in rates)


def test_schedules_carry_on_from_rates_set_elsewhere():
    optimizer = sgd(8)
    halving, thirding = StepLR(optimizer, 1, 0.5), StepLR(optimizer, 2, 1 / 3)
    for _ in range(2):
        halving.step()
        thirding.step()
    assert optimizer.lr == pytest.approx(2 / 3)
    optimizer.lr = 10
    optimizer.add_param_group({"params": parameter(0.0), "lr": 1})
    halving.step()
    assert halving.get_last_lr() == [5, 0.5]


def test_last_epoch_resumes_from_the_initial_rate():
    optimizer = sgd(8)
    with pytest.raises(ValueError, match="initial_lr"):
        StepLR(optimizer, 1, 0.5, last_epoch=1)
    history(StepLR(optimizer, 1, 0.5), 1)
    assert history(StepLR(optimizer, 1, 0.5, last_epoch=1), 2) == [2, 1]


def test_one_cycle_refuses_a_group_that_it_does_not_know():
    schedule = OneCycleLR(sgd(1), 1, 10)
    schedule.optimizer.add_param_group({"params": parameter(0.0)})
    with pytest.raises(ValueError, match="now has 2"):
        schedule.step()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (StepLR, {"step_size": 0}, "step_size"),
        (StepLR, {"step_size": 1, "gamma": -1}, "gamma"),
        (StepLR, {"step_size": 1, "last_epoch": 2**63 - 1}, "last_epoch"),
        (CosineAnnealingLR, {"T_max": 0}, "T_max"),
        (LambdaLR, {"lr_lambda": [float, float]}, "2 entries"),
        (OneCycleLR, {"max_lr": 1}, "total_steps"),
        (OneCycleLR, {"max_lr": 1, "epochs": -1, "steps_per_epoch": -1}, "epochs"),
        (OneCycleLR, {"max_lr": [], "total_steps": 9}, "max_lr"),
        (OneCycleLR, {"max_lr": 1, "total_steps": 9, "pct_start": 1.5}, "pct_start"),
        (OneCycleLR, {"max_lr": 1, "total_steps": 9, "anneal_strategy": "sin"}, "'sin'"),
    ],
)
def test_bad_settings_raise(kind, options, message):
    optimizer = sgd(0.5)
    with pytest.raises(ValueError, match=f"{kind.__name__}: .*{message}"):
        kind(optimizer, **options)
    assert optimizer.lr == 0.5


def warm_up_and_decay(optimizer):
    phases = [
        LinearLR(optimizer, 0.25, total_iters=3),
        ConstantLR(optimizer, 0.5, 1),
        ExponentialLR(optimizer, 0.5),
    ]
    return SequentialLR(optimizer, phases, [3, 5])


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda of: LinearLR(of, 0, 0.5, 4), [0, 1, 2, 3, 4, 4]),
        (lambda of: LinearLR(of, total_iters=0), [8, 8, 8]),
        (lambda of: ConstantLR(of, 0.25, 2), [2, 2, 8, 8]),
        (lambda of: ExponentialLR(of, 0.5), [8, 4, 2, 1]),
        (lambda of: MultiStepLR(of, [3, 1, 3], 0.5), [8, 4, 4, 1, 1]),
        (lambda of: MultiStepLR(of, []), [8, 8, 8]),
        (warm_up_and_decay, [2, 4, 6, 4, 8, 8, 4, 2]),
    ],
)
def test_rates_follow_the_formula_and_resume(make, rates):
    schedule, resumed = make(sgd(1, 8)), make(sgd(3, 3))
    assert history(schedule, 2) == rates[:2]
    resumed.load_state_dict(schedule.state_dict())
    assert history(schedule, len(rates) - 2) == history(resumed, len(rates) - 2) == rates[2:]


def test_a_warm_up_multiplies_another_schedule():
    optimizer = sgd(8)
    warm_up, decay = LinearLR(optimizer, 0.5, total_iters=2), ExponentialLR(optimizer, 0.5)
    for expected in (3, 2, 1):
        warm_up.step()
        decay.step()
        assert optimizer.lr == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda of: LinearLR(of, 1.5), ValueError, "LinearLR: start_factor"),
        (lambda of: ConstantLR(of, total_iters=-1), ValueError, "ConstantLR: total_iters"),
        (lambda of: ExponentialLR(of, -1), ValueError, "ExponentialLR: gamma"),
        (lambda of: MultiStepLR(of, [-1]), ValueError, "MultiStepLR: milestones"),
        (lambda of: SequentialLR(of, [], []), ValueError, "one more schedule"),
        (lambda of: SequentialLR(of, [LinearLR(of)] * 3, [2, 1]), ValueError, "must not fall"),
        (lambda of: SequentialLR(of, [LinearLR(sgd(1))], []), ValueError, "this optimizer"),
        (lambda of: SequentialLR(of, [None], []), TypeError, "needs schedules"),
    ],
)
def test_bad_warm_ups_raise(make, error, message):
    with pytest.raises(error, match=message):
        make(sgd(1))


def test_a_sequence_saves_the_settings_of_its_schedules():
    def make(gamma):
        optimizer = sgd(1.0)
        inner = [
            ConstantLR(optimizer, gamma),
            StepLR(optimizer, 1, gamma),
        ]
        phases = [
            ExponentialLR(optimizer, gamma),
            SequentialLR(optimizer, inner, [1]),
        ]
        return SequentialLR(optimizer, phases, [2])

    resumed = make(0.9)
    resumed.load_state_dict(make(0.5).state_dict())
    rates = [resumed.step() or resumed.optimizer.lr for _ in range(5)]
    assert rates == [0.5, 0.5, 1, 0.5, 0.25]


def test_one_cycle_says_what_to_pass_for_an_optimizer_without_momentum():
    optimizer = plait.optim.Adagrad([plait.ones(2, requires_grad=True)])
    with pytest.raises(ValueError, match="cycle_momentum=False"):
        OneCycleLR(optimizer, 1, 10)
