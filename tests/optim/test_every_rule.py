"""The built-in optimizers other than SGD and Adam: what they share, and their own options."""

import numpy as np
import pytest

import plait
from plait import optim
from support import optimizers as reference
from support.devices import ACCELERATOR, DEVICES
from support.optimizers import (
    adadelta,
    adamax,
    failed_like,
    nadam,
    parameter,
    radam,
    rprop,
    snapshot,
    wide,
)
from support.ranks import printed_by_ranks
from support.twins import assert_compiled_as_eager

for_each_rule = pytest.mark.parametrize(
    "kind",
    [
        optim.RMSprop,
        optim.Adagrad,
        optim.LAMB,
        optim.Muon,
        optim.Adadelta,
        optim.Adamax,
        optim.NAdam,
        optim.RAdam,
        optim.Rprop,
    ],
)


def matrices(devices=("cpu", "cpu")):
    rng = np.random.default_rng(0)
    return [
        parameter(*rng.normal(size=(2, *shape)), device=device)
        for shape, device in zip([(3, 5), (6, 2)], devices, strict=True)
    ]


def own_option(kind):
    return {"etas": (0.3, 1.5)} if kind is optim.Rprop else {"weight_decay": 0.3}


def everything(params, optimizer):
    return [wide(p).tolist() for p in params], snapshot(optimizer)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-6)])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *((each, {"weight_decay": 0.3}) for each in (adadelta, adamax, nadam, radam)),
        *((each, {"weight_decay": 0.3, "decoupled_weight_decay": True}) for each in (nadam, radam)),
        (rprop, {"step_sizes": (0.03, 0.15)}),
    ],
)
def test_a_rule_follows_its_formula(formula, options, dtype, tolerance, device):
    kind = next(x for name, x in vars(optim).items() if name.lower() == formula.__name__)
    start, *gradients = np.random.default_rng(0).normal(size=(10, 37)).astype(dtype)
    p = parameter(start, dtype=dtype, device=device)
    options = {"lr": 0.1, "maximize": True, **options}
    optimizer, rule = kind([p], **options), reference.Following(formula, **options)
    for gradient in gradients:
        expected = rule.step(wide(p), gradient.astype(float))
        p.grad = plait.asarray(gradient, device=device)
        optimizer.step()
        np.testing.assert_allclose(wide(p), expected, tolerance, tolerance)


def test_rprop_refuses_swapped_etas():
    with pytest.raises(ValueError, match="Rprop: etas must be a factor below 1"):
        optim.Rprop([parameter([1.0])], etas=(1.2, 0.5))


@for_each_rule
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("devices", [("cpu", "cpu"), ("cpu", ACCELERATOR), (ACCELERATOR,) * 2])
def test_a_failed_gradient_or_a_bad_scale_changes_nothing(kind, devices, grouped):
    def build():
        params = matrices(devices)
        optimizer = kind([{"params": p} for p in params] if grouped else params)
        optimizer.step()
        return params, optimizer

    (plain, plain_optimizer), (params, optimizer) = build(), build()
    for scale in (0, np.inf, np.nan):
        optimizer.step(grad_scale=plait.asarray([scale]))
    params[1].grad = failed_like(params[1])
    optimizer.step()
    assert everything(params, optimizer) == everything(plain, plain_optimizer)
    for p, other in zip(params, plain, strict=True):
        p.grad = other.grad * 1024
    optimizer.step(grad_scale=plait.asarray([1 / 1024]))
    plain_optimizer.step()
    assert everything(params, optimizer) == everything(plain, plain_optimizer)


@for_each_rule
@pytest.mark.parametrize("device", DEVICES)
def test_one_trace_serves_a_schedule_and_outlasts_a_failure(kind, device):
    def scenario(wrap):
        params = matrices([device] * 2)
        optimizer = kind([{"params": params[0]}, {"params": params[1], **own_option(kind)}], 0.05)
        schedule = optim.lr_scheduler.LinearLR(optimizer)

        @wrap
        def step(rows):
            optimizer.zero_grad()
            sum(plait.sin(p[rows]).sum() for p in params).backward()
            optimizer.step()

        for rows in [0, 1], [2, 1], [0, 0]:
            step(plait.asarray(rows, device=device))
            schedule.step()
        before = everything(params, optimizer)
        with pytest.raises(IndexError):
            step(plait.asarray([0, 4], device=device))
            plait.synchronize()
        assert everything(params, optimizer) == before
        step(plait.asarray([1, 2], device=device))
        return [p.detach() for p in params], optimizer.state_dict()

    [step] = assert_compiled_as_eager(scenario)
    assert step.compile_count == 1


@for_each_rule
def test_resuming_is_exact(kind):
    params, resumed = matrices(), matrices()
    optimizer, resumed_optimizer = kind(params, 0.1, **own_option(kind)), kind(resumed)
    optimizer.step()
    resumed_optimizer.load_state_dict(optimizer.state_dict())
    for p, other in zip(resumed, params, strict=True):
        p.detach().assign(other.detach())
    optimizer.step()
    with plait.autocast(plait.bfloat16):
        resumed_optimizer.step()
    assert everything(resumed, resumed_optimizer) == everything(params, optimizer)


def test_ranks_take_the_step_of_the_mean_gradient():
    script = """
        for kind in optim.RMSprop, optim.Adagrad, optim.LAMB, optim.Muon:
            plait.manual_seed(0)
            start, *batches = (plait.randn((3, 4), dtype="float64") for _ in range(3))
            ends = []
            for store, x in (kv, batches[kv.rank]), (None, plait.stack(batches)):
                weight = start.copy().requires_grad_()
                optimizer = kind([weight], 0.1, kvstore=store)
                for _ in range(2):
                    optimizer.zero_grad()
                    plait.sin(weight * x).mean().backward()
                    optimizer.step()
                ends.append(weight.detach().numpy())
            print(np.allclose(*ends, 1e-9), np.allclose(ends[0], start.numpy()), end=" ")
    """
    assert printed_by_ranks(script, 2) == [" ".join(["True False"] * 4)] * 2


@pytest.mark.parametrize(
    ("kind", "rule"), [(optim.RMSprop, reference.Rmsprop), (optim.Adagrad, reference.Adagrad)]
)
def test_a_store_applies_an_elementwise_rule(kind, rule):
    weights, gradient = np.random.default_rng(0).normal(size=(2, 3, 5))
    store, out = plait.kvstore.create("local"), plait.zeros((3, 5), dtype="float64")
    store.init("w", plait.asarray(weights))
    store.set_optimizer(kind, weight_decay=0.5)
    store.pushpull("w", plait.asarray(gradient), out)
    np.testing.assert_allclose(wide(out), rule(weight_decay=0.5).step(weights, gradient))


@pytest.mark.parametrize("kind", [optim.LAMB, optim.Muon])
def test_a_store_refuses_a_rule_that_needs_whole_tensors(kind):
    for optimizer in (kind, kind(matrices())):
        with pytest.raises(ValueError, match=f"{kind.__name__} needs whole tensors"):
            plait.kvstore.create("local").set_optimizer(optimizer)


def test_lamb_moves_a_parameter_of_zeros_as_adam_does():
    zeros, still = parameter([0.0, 0.0], [3.0, -1.0]), parameter([1.0], [0.0])
    optim.LAMB([zeros, still], 0.5, weight_decay=0).step()
    np.testing.assert_allclose([*wide(zeros), still.item()], [-0.5, 0.5, 1], 1e-5)


def test_muon_takes_changes_to_all_its_options_in_a_compiled_step():
    [p, _] = matrices()
    optimizer, rule = optim.Muon([p], 0.1), reference.Muon(lr=0.1)
    step = plait.compile(lambda: optimizer.step())
    for change, traces in [
        ({}, 1),
        ({"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, 1),
        ({"ns_coefficients": (1.5, -0.5, 0), "momentum": 0.5}, 1),
        ({"ns_steps": 2}, 2),
    ]:
        optimizer.param_groups[0].update(change)
        rule.options.update(change)
        assert change.items() <= optimizer.param_groups[0].items()
        expected = rule.step(wide(p), wide(p.grad))
        step()
        np.testing.assert_allclose(wide(p), expected, atol=1e-5)
        assert step.compile_count == traces


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"params": parameter([1.0, 2.0])}, ValueError, "only matrices"),
        ({"ns_steps": 100}, ValueError, "ns_steps"),
        ({"ns_steps": 1.5}, ValueError, "whole number"),
        ({"adjust_lr_fn": "other"}, ValueError, "adjust_lr_fn"),
        ({"ns_coefficients": (1, 2)}, TypeError, "three numbers"),
    ],
)
def test_muon_refuses_bad_groups(options, error, message):
    with pytest.raises(error, match=message):
        optim.Muon([{"params": matrices(), **options}])
