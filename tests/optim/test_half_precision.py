"""Updates far below a 16-bit weight's last place add up, and do so repeatably."""

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from support.devices import DEVICES
from support.optimizers import wide
from support.ranks import printed_by_ranks

LAST_PLACE = {"bfloat16": 2.0**-7, "float16": 2.0**-10}
RULES = {
    "SGD": optim.SGD,
    "momentum": lambda params, lr: optim.SGD(params, lr, momentum=0.5, dampening=0.5),
    "Adam": optim.Adam,
    "AdamW": optim.AdamW,
    "RMSprop": lambda params, lr: optim.RMSprop(params, lr, alpha=0.5),
    "Adagrad": optim.Adagrad,
    "LAMB": optim.LAMB,
    "Muon": optim.Muon,
}
for_each_dtype = pytest.mark.parametrize("dtype", LAST_PLACE)
on_each_device = pytest.mark.parametrize("device", DEVICES)


def filled(value, dtype, device="cpu"):
    model = nn.Module()
    model.w = nn.Parameter(plait.full((65, 67), value, dtype=dtype, device=device))
    return model


def descend(model, optimizer, steps, wrap=lambda step: step):
    @wrap
    def step():
        optimizer.zero_grad()
        model.w.sum().backward()
        optimizer.step()

    for _ in range(steps):
        step()
    return wide(model.w)


@on_each_device
@for_each_dtype
@pytest.mark.parametrize("rule", RULES)
def test_weights_move_as_far_as_in_float64(rule, dtype, device):
    def distance(dtype, device):
        model = filled(1.5, dtype, device)
        return 1.5 - descend(model, RULES[rule](model.parameters(), rate), 40).mean()

    # Muon's step has the norm of one row, where the others' steps are about the rate itself.
    rate = LAST_PLACE[dtype] / 8 * (50 if rule == "Muon" else 1)
    assert distance(dtype, device) == pytest.approx(distance("float64", "cpu"), rel=0.05)


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "start", "spacing"),
    [
        ("bfloat16", 1.5, 2.0**-7),
        ("bfloat16", -(2.0**100) * 1.5, 2.0**93),
        ("float16", -1.5, 2.0**-10),
        ("float16", 2.0**-14, 2.0**-24),
        ("float16", 2.0**-20, 2.0**-24),
        ("float16", 0.0, 2.0**-24),
    ],
)
def test_a_step_lands_on_a_neighbour_with_the_right_odds(dtype, start, spacing, device):
    model = filled(start, dtype, device)
    after = descend(model, optim.SGD(model.parameters(), spacing / 4), 1)
    assert np.unique(after).tolist() == [start - spacing, start]
    assert (after != start).mean() == pytest.approx(0.25, abs=0.025)


@on_each_device
@for_each_dtype
def test_exact_values_stay_and_noise_never_overflows(dtype, device):
    largest = plait.finfo(dtype).max
    values = np.tile([0, 1, -3, largest, -largest, np.inf, -np.inf, np.nan], 200)
    p = nn.Parameter(plait.asarray(values, dtype, device))
    p.grad = plait.asarray(np.where(abs(values) == largest, -values / 2**13, 0), dtype, device)
    optim.SGD([p], 1).step()
    np.testing.assert_array_equal(wide(p), values)


@on_each_device
@pytest.mark.parametrize("rule", RULES)
def test_compiled_resumed_and_skipping_runs_have_the_same_bits(rule, device, tmp_path):
    def start(seed):
        plait.manual_seed(seed)
        model = filled(1.5, "bfloat16", device)
        return model, RULES[rule](model.parameters(), 2e-3)

    expected = descend(*start(0), 6)
    drawn = plait.rand(3).tolist()
    plait.manual_seed(0)
    assert plait.rand(3).tolist() == drawn
    for static in (False, True):
        compiled = descend(*start(1), 6, lambda f, static=static: plait.compile(f, static=static))
        np.testing.assert_array_equal(compiled, expected)

    model, optimizer = start(2)
    descend(model, optimizer, 3)
    optimizer.step(grad_scale=plait.asarray([np.inf]))
    plait.save_checkpoint(tmp_path / "run", model=model, optimizer=optimizer)
    model, optimizer = start(3)
    plait.load_checkpoint(tmp_path / "run", model=model, optimizer=optimizer)
    np.testing.assert_array_equal(descend(model, optimizer, 3), expected)


def test_momentum_that_starts_late_is_not_damped_at_first():
    model = filled(1.5, "bfloat16")
    optimizer = optim.SGD(model.parameters(), 1e-3, dampening=0.5)
    descend(model, optimizer, 2)
    optimizer.param_groups[0]["momentum"] = 0.9
    descend(model, optimizer, 1)
    assert (optimizer.state[model.w]["momentum_buffer"] == 1).all()


def test_plain_sgd_loads_a_state_with_no_step_count():
    model = filled(1.5, "bfloat16")
    optimizer = optim.SGD(model.parameters(), 1e-3)
    expected = descend(model, optimizer, 2)
    saved = {k: v for k, v in optimizer.state_dict().items() if not k.endswith(".step")}
    model.w.detach()[...] = 1.5
    optimizer.load_state_dict(saved)
    np.testing.assert_array_equal(descend(model, optimizer, 2), expected)


@on_each_device
@for_each_dtype
@pytest.mark.parametrize("decay", [0.999, None])
def test_averages_follow(decay, dtype, device):
    model = nn.ModuleList([filled(1.5, dtype, device), filled(1.5, dtype, device)])
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay) if decay else None)
    averaged.update_parameters(model)
    averaged.n_averaged[...] = 1000
    gap = 32 * LAST_PLACE[dtype]
    for p in model.parameters():
        p.detach()[...] = 1.5 + gap
    for _ in range(50):
        averaged.update_parameters(model)
    share = 1 - decay**50 if decay else 50 / 1050
    for p in averaged.parameters():
        assert wide(p).mean() - 1.5 == pytest.approx(share * gap, rel=0.05)
        # Noise that repeated at each update would move the same few elements every time.
        assert (wide(p) > 1.5).mean() > 0.7


def test_ranks_round_as_one_process_does():
    script = """
        for kind in (optim.SGD, optim.Adam, optim.LAMB):
            plait.manual_seed(kv.rank)
            ends = []
            for store in (kv, None):
                weight = plait.full((999,), 1.5, dtype="bfloat16", requires_grad=True)
                optimizer = kind([weight], 1e-3, kvstore=store)
                for _ in range(3):
                    optimizer.zero_grad()
                    weight.sum().backward()
                    optimizer.step()
                ends.append(weight.tolist())
            print(ends[0] == ends[1], min(ends[0]) < 1.5, end=" ")
    """
    assert printed_by_ranks(script, 2) == [" ".join(["True"] * 6)] * 2


def test_a_store_that_runs_the_rule_keeps_small_updates():
    store, out = plait.kvstore.create("local"), plait.full((4000,), 1.5, dtype="bfloat16")
    store.init("w", out)
    store.set_optimizer(optim.SGD, lr=1e-3)
    for _ in range(40):
        store.pushpull("w", plait.ones_like(out), out)
    assert 1.5 - wide(out).mean() == pytest.approx(0.04, rel=0.05)
    assert (wide(out) < 1.5).mean() > 0.9
