"""Optimizers that a user writes by subclassing."""

import collections
import functools
import math
import sys

import numpy as np
import pytest

import plait
from plait import optim
from plait.amp import GradScaler
from plait.optim import lr_scheduler
from support import optimizers as reference
from support import processes
from support.custom_optimizers import KINDS, AveragingAdamW, PlainAdam, Run
from support.devices import ACCELERATOR
from support.optimizers import parameter, snapshot, wide
from support.paths import BUILD
from support.ranks import printed_by_ranks

CPP_TESTS = BUILD / "tests/plait_tests"
WRAPS = {
    "eager": lambda step: step,
    "compiled": plait.compile,
    "static": functools.partial(plait.compile, static=True),
}
for_each_kind = pytest.mark.parametrize("kind", KINDS)
for_each_mode = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


def assert_close(run, expected):
    np.testing.assert_allclose(run.weights(), expected.weights(), 0, 1e-12)


def test_it_follows_its_formula_in_each_group():
    a, b, idle = (parameter([1.0, -2.0], dtype="float64") for _ in range(3))
    optimizer = PlainAdam([a, idle], lr=0.1)
    optimizer.add_param_group({"params": b, "betas": (0.5, 0.6), "name": "head"})
    rules = reference.Adam(lr=0.1), reference.Adam(lr=0.1, betas=(0.5, 0.6))
    for _ in range(3):
        expected = [rule.step(wide(p), 2 * wide(p)) for p, rule in zip((a, b), rules, strict=True)]
        optimizer.zero_grad()
        loss = (a * a + b * b).sum()
        assert optimizer.step(lambda loss=loss: (loss.backward(), loss)[1]) is loss
        np.testing.assert_allclose([wide(a), wide(b)], expected, 1e-12)
    assert (optimizer.state[a]["step"], idle in optimizer.state) == (3, False)
    assert (optimizer.param_groups[1]["name"], optimizer.param_groups[1]["eps"]) == ("head", 1e-8)


def test_a_parameter_may_move_to_a_new_group():
    a, b = parameter([1.0]), parameter([1.0])
    optimizer = PlainAdam([a, b])
    optimizer.add_param_group({"params": optimizer.param_groups[0]["params"].pop()})
    (a + b).sum().backward()
    optimizer.zero_grad()
    assert (a.grad, b.grad) == (None, None)


def test_bad_groups_are_refused():
    p = parameter([1.0])
    for params, message in ([], "no parameters"), ([p, p], "more than once"), ([p * 2], "leaf"):
        with pytest.raises(ValueError, match=f"PlainAdam: .*{message}"):
            PlainAdam(params)
    optimizer = PlainAdam([p])
    with pytest.raises(ValueError, match="more than once"):
        optimizer.add_param_group({"params": p})
    assert len(optimizer.param_groups) == 1
    with pytest.raises(NotImplementedError, match="must define step"):
        optim.Optimizer([p], {}).step()


def test_lr_sets_every_group_unless_the_constructor_takes_the_name():
    class KeepsRate(PlainAdam):
        def __init__(self, params, lr):
            super().__init__(params, lr)
            self.lr = lr

    groups = [{"params": parameter(1.0), "lr": 2}, {"params": parameter(1.0)}]
    plain, keeping = PlainAdam(groups), KeepsRate(groups, 1)
    plain.lr = 5
    assert [group["lr"] for group in plain.param_groups] == [5, 5]
    assert ([group["lr"] for group in keeping.param_groups], keeping.lr) == ([2, 1], 1)


@for_each_kind
@for_each_mode
def test_compiled_equals_eager(kind, wrap):
    run, expected = Run(kind).train(range(6), wrap), Run(kind).train(range(6))
    assert_close(run, expected)
    assert run.schedule.get_last_lr() == expected.schedule.get_last_lr()


@for_each_kind
def test_changing_numbers_stop_compiling(kind):
    run = Run(kind)
    step = plait.compile(run.step)
    for number in range(50):
        step(run.batch(number))
    assert step.compile_count <= 3


def test_a_static_function_may_use_the_result_of_a_closure():
    run, expected = Run(PlainAdam), Run(PlainAdam)

    def step(run, x):
        def closure():
            run.optimizer.zero_grad()
            (loss := run.loss(x)).backward()
            return loss.detach()

        return run.optimizer.step(closure) * 2

    compiled = plait.compile(functools.partial(step, run), static=True)
    for number in range(3):
        loss = step(expected, run.batch(number)).item()
        assert compiled(run.batch(number)).item() == pytest.approx(loss)


@for_each_kind
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("static", [False, True])
def test_a_forecast_changes_nothing_and_counts_the_state(kind, steps, static):
    run = Run(kind).train(range(steps))

    def everything():
        # A forecast may give a built-in optimizer the zeros that it starts with.
        state = {key: value for key, value in snapshot(run.optimizer).items() if np.any(value)}
        return state, run.schedule.state_dict(), run.weights()

    before = everything()
    memory = plait.compile(run.step, static=static).memory(run.batch(0))
    assert everything() == before
    assert memory.state_bytes + memory.result_bytes >= 2 * 8 * len(run.weights())
    assert run.train(range(steps, 4)).weights() == Run(kind).train(range(4)).weights()


@for_each_kind
@pytest.mark.parametrize("stop", [0, 3])
def test_it_resumes_exactly_in_a_fresh_optimizer(kind, stop, tmp_path):
    run, resumed = Run(kind).train(range(stop)), Run(kind, lr=1, seed=1)
    plait.save_checkpoint(tmp_path / "run.ckpt", **run.objects)
    plait.load_checkpoint(tmp_path / "run.ckpt", **resumed.objects)
    assert resumed.train(range(stop, 6)).weights() == run.train(range(stop, 6)).weights()
    assert snapshot(resumed.optimizer) == snapshot(run.optimizer)


def test_any_values_survive_a_weights_file(tmp_path):
    def build():
        p = parameter([1.0, 2.0], dtype="float16")
        return p, optim.Optimizer([p], {"mode": "fast", "clip": None, "norm": abs})

    (p, optimizer), (twin, resumed) = build(), build()
    optimizer.param_groups[0].update(mode="slow", clip=(1, math.inf))
    optimizer.state[p] = {"history": [plait.ones(3), 0.1], "wide": plait.ones(2), "seen": True}
    optimizer.state["total"] = 2**70
    plait.save(optimizer.state_dict(), tmp_path / "state.safetensors")
    resumed.load_state_dict(plait.load(tmp_path / "state.safetensors"))
    group, state = resumed.param_groups[0], resumed.state[twin]
    assert (group["mode"], group["clip"], group["norm"]) == ("slow", (1, math.inf), abs)
    assert (state["history"][0].tolist(), state["history"][1]) == ([1, 1, 1], 0.1)
    assert (state["wide"].dtype, state["seen"]) == (plait.float32, True)
    assert resumed.state["total"] == 2**70


def test_a_state_that_does_not_fit_changes_nothing():
    def stepped(kind, size):
        optimizer = kind([parameter([1.0] * size, [1.0] * size)], lr=size)
        optimizer.step()
        return optimizer

    optimizer = stepped(PlainAdam, 2)
    before, incomplete = snapshot(optimizer), optimizer.state_dict()
    del incomplete["state.0.exp_avg"]
    for state, message in [
        (stepped(PlainAdam, 3).state_dict(), "shapes"),
        (stepped(optim.Adam, 2).state_dict(), "not saved by an optimizer written in Python"),
        (incomplete, "'state.0.exp_avg' is missing"),
    ]:
        with pytest.raises(ValueError, match=f"PlainAdam.load_state_dict: .*{message}"):
            optimizer.load_state_dict(state)
    assert snapshot(optimizer) == before


@for_each_kind
def test_state_follows_its_parameter_to_another_device(kind):
    run, loaded = Run(kind).train(range(2)), Run(kind, device=ACCELERATOR)
    for name, each in loaded.objects.items():
        each.load_state_dict(run.objects[name].state_dict())
    run.model.to(ACCELERATOR)
    expected = Run(kind).train(range(4))
    for each in run, loaded:
        assert_close(each.train(range(2, 4)), expected)
        state = each.optimizer.state[each.model[0].weight]
        assert {x.device for x in state.values() if isinstance(x, plait.Tensor)} == {ACCELERATOR}


@for_each_mode
@pytest.mark.parametrize(
    "schedule",
    [
        lambda of: lr_scheduler.StepLR(of, 2, 0.5),
        lambda of: lr_scheduler.MultiStepLR(of, [1, 4]),
        lambda of: lr_scheduler.CosineAnnealingLR(of, 6),
        lambda of: lr_scheduler.LambdaLR(of, lambda step: 1 / (1 + step)),
        lambda of: lr_scheduler.OneCycleLR(of, [0.1, 0.2], 6),
        lambda of: lr_scheduler.SequentialLR(
            of, [lr_scheduler.LinearLR(of), lr_scheduler.ExponentialLR(of, 0.5)], [2]
        ),
    ],
)
def test_built_in_schedules_drive_it_as_they_do_adam(schedule, wrap):
    run, expected = Run(PlainAdam, schedule), Run(optim.Adam, schedule)
    assert_close(run.train(range(6), wrap), expected.train(range(6)))
    for group, other in zip(*(x.optimizer.param_groups for x in (run, expected)), strict=True):
        assert all(group[key] == other[key] for key in ("lr", "betas", "initial_lr"))


def test_a_schedule_needs_a_rate():
    with pytest.raises(ValueError, match="needs an 'lr'"):
        lr_scheduler.StepLR(optim.Optimizer([parameter(1.0)], {}), 1)


@for_each_kind
@for_each_mode
@pytest.mark.parametrize("unscale", [False, True])
def test_an_overflow_skips_all_of_the_step(kind, wrap, unscale):
    run, expected, scaler = Run(kind), Run(kind), GradScaler(init_scale=1024)

    def step(x, weight):
        run.optimizer.zero_grad()
        scaler.scale(run.loss(x) * weight).backward()
        if unscale:
            scaler.unscale_(run.optimizer)
        scaler.step(run.optimizer)
        scaler.update()

    compiled = wrap(step)
    for number, weight in enumerate([math.inf, 1, 1, math.nan, 1]):
        before = snapshot(run.optimizer), run.weights()
        compiled(run.batch(number), plait.asarray(weight, dtype="float64"))
        if weight == 1:
            expected.optimizer.zero_grad()
            expected.loss(run.batch(number)).backward()
            expected.optimizer.step()
        else:
            assert (snapshot(run.optimizer), run.weights()) == before
    assert_close(run, expected)
    assert scaler.get_scale() == 256


def test_a_forecast_leaves_the_scaler_ready():
    run, scaler = Run(PlainAdam), GradScaler()

    @plait.compile
    def step(x):
        scaler.scale(run.loss(x)).backward()
        scaler.step(run.optimizer)
        scaler.update()

    step.memory(run.batch(0))
    step(run.batch(0))
    assert run.optimizer.state[run.model[0].weight]["step"] == 1


def test_a_step_that_takes_grad_scale_gets_it():
    class Logging(optim.SGD):
        def step(self, closure=None, *, grad_scale=None):
            self.seen = grad_scale
            return super().step(closure, grad_scale=grad_scale)

    p, scaler = parameter([1.0]), GradScaler(init_scale=4)
    optimizer = Logging([p], lr=1)
    scaler.scale(p.sum()).backward()
    scaler.step(optimizer)
    assert (optimizer.seen.item(), p.grad.item(), p.item()) == (0.25, 4, 0)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_failure_under_a_scaler_skips_the_step(mode):
    p, scaler = parameter([1.0], device=ACCELERATOR), GradScaler(init_scale=4)
    optimizer = PlainAdam([p], lr=1)

    @WRAPS[mode]
    def step(divisor):
        optimizer.zero_grad()
        scaler.scale((p * (divisor // divisor)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    with pytest.raises(ZeroDivisionError):
        step(plait.asarray(0, device=ACCELERATOR))
    assert (p.item(), len(optimizer.state)) == (1, 0)
    step(plait.asarray(1, device=ACCELERATOR))
    assert p.item() == pytest.approx(0, abs=1e-6)


@for_each_kind
def test_a_failed_compiled_call_takes_its_steps_back(kind):
    run, expected = Run(kind), Run(kind)

    def step(run, x, divisor):
        for _ in range(2):
            run.optimizer.zero_grad()
            (run.loss(x) * (divisor // divisor)).backward()
            run.optimizer.step()

    compiled = plait.compile(step)
    for number in range(3):
        with pytest.raises(ZeroDivisionError):
            compiled(run, run.batch(number), plait.asarray(0))
        compiled(run, run.batch(number), plait.asarray(1))
        step(expected, run.batch(number), plait.asarray(1))
        assert_close(run, expected)


class Lookahead(optim.Optimizer):
    """As it is usually written: it shares the inner optimizer's groups, with no base `__init__`."""

    def __init__(self, params, lr):
        self.inner = optim.SGD(params, lr)
        self.param_groups, self.defaults = self.inner.param_groups, self.inner.defaults
        self.state = collections.defaultdict(dict)
        self.count = 0

    @plait.no_grad()
    def step(self, closure=None):
        self.count += 1
        weights = [p for group in self.param_groups for p in group["params"]]
        slow = [self.state[p].setdefault("slow", p.detach().copy()) for p in weights]
        self.inner.step()
        for p, anchor in zip(weights, slow, strict=True) if self.count % 2 == 0 else ():
            anchor += (p - anchor) / 2
            p[...] = anchor


@for_each_mode
def test_a_wrapper_shares_the_groups_of_a_built_in_optimizer(wrap):
    p = parameter([0.0])
    optimizer = Lookahead([p], 4)
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.5)

    @wrap
    def step():
        optimizer.zero_grad()
        (-p).sum().backward()
        optimizer.step()
        schedule.step()

    for expected in 4, 3, 4, 3.75:
        step()
        assert p.item() == expected
    assert optimizer.inner.lr == 0.25


def test_a_built_in_shows_and_takes_state():
    p, idle = parameter([1.0], [2.0]), parameter([1.0])
    optimizer = optim.SGD([p, idle], lr=1, momentum=0.5)
    assert (len(optimizer.state), optimizer.state[p]) == (0, {})
    optimizer.state[p].update(step=1, momentum_buffer=plait.asarray([2.0]))
    optimizer.step()
    assert [each is p for each in optimizer.state] == [True]
    assert {name: x.item() for name, x in optimizer.state[p].items()} == {
        "step": 2,
        "momentum_buffer": 3,
    }
    optimizer.state[p]["momentum_buffer"] *= 2
    optimizer.step()
    assert p.item() == 1 - 3 - 5
    optimizer.state = collections.defaultdict(dict)
    optimizer.step()
    assert p.item() == 1 - 3 - 5 - 2


def test_a_subclass_loads_the_state_of_its_base():
    base, subclass = Run(optim.AdamW).train(range(2)), Run(AveragingAdamW).train(range(1))
    subclass.optimizer.load_state_dict(base.optimizer.state_dict())
    state = subclass.optimizer.state[subclass.model[0].weight]
    assert (state["step"].item(), "mean" in state) == (2, False)


@for_each_kind
def test_a_store_refuses_to_run_it(kind):
    with pytest.raises(ValueError, match=f"{kind.__name__} has a step written in Python"):
        plait.kvstore.create("local").set_optimizer(kind, lr=0.1)


RANKS_SCRIPT = """
    from support.custom_optimizers import KINDS, Run

    def train(kind, wrap, kv):
        run = Run(kind, seed=kv.rank if kv else 0)
        # No rank uses the first of these after step 1, and only rank 0 ever uses the second.
        rare, own = (plait.ones(2, dtype="float64", requires_grad=True) for _ in range(2))
        run.optimizer.connect(kv).add_param_group({"params": [rare, own]})
        scaler = plait.amp.GradScaler(init_scale=8)

        def loss(x, uses_rare):
            total = run.loss(x[kv.rank :: 2] if kv else x) + (rare.sum() ** 2 if uses_rare else 0)
            return total if kv and kv.rank else total + (own**2).sum() / (1 if kv else 2)

        @wrap
        def step(x, uses_rare, is_scaled):
            run.optimizer.zero_grad()
            scale = scaler.scale if is_scaled else lambda value: value
            with run.optimizer.accumulate():
                scale(loss(x, uses_rare)).backward()
            scale(loss(-x, False)).backward()
            if is_scaled:
                scaler.step(run.optimizer)
                scaler.update()
            else:
                nn.utils.clip_grad_norm_([*run.model.parameters(), rare, own], 0.5)
                run.optimizer.step()

        for number in range(6):
            step(run.batch(number), number == 1, number % 3 == 2)
        steps = int(run.optimizer.state[rare]["step"])
        return run, [*run.weights(), *rare.tolist(), *own.tolist(), steps]

    for kind in KINDS:
        expected = train(kind, lambda step: step, None)[1]
        for wrap in lambda step: step, plait.compile:
            run, values = train(kind, wrap, kv)
            print(np.allclose(values, expected, 0, 1e-10), values[-1])
        with run.optimizer.accumulate():
            try:
                run.optimizer.step()
            except RuntimeError as error:
                print("after accumulate() has ended" in str(error))
"""


def test_two_ranks_equal_one_process():
    assert printed_by_ranks(RANKS_SCRIPT, 2) == ["\n".join(["True 1", "True 1", "True"] * 2)] * 2


@pytest.mark.skipif(not CPP_TESTS.exists(), reason="the C++ tests are not built")
def test_two_ranks_equal_one_process_in_cpp():
    launch = [sys.executable, "-m", "plait", "launch", "-n", "2"]
    outcome = processes.run(*launch, CPP_TESTS, "--gtest_filter=CustomOptimizer.Ranks*")
    assert (outcome.returncode, outcome.stdout.count("[  PASSED  ] 1 test")) == (0, 2), outcome


class Forgetful(optim.Optimizer):
    """It keeps nearly all its state in attributes."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.weights = self.param_groups[0]["params"]
        self.count, self.rule = 0, plait.tanh
        self.recent = collections.deque(maxlen=2)
        self.by_id = collections.defaultdict(float)
        self.total = plait.zeros(2)
        self.halves = self.total[:1], self.total[1:]
        self.noise = np.random.default_rng(0)

    @plait.no_grad()
    def step(self, closure=None):
        self.count += 1
        (p,) = self.weights
        self.recent.append(self.rule(p.grad))
        self.by_id[id(p)] += self.noise.random()
        self.mean = self.state[p].setdefault("mean", plait.zeros_like(p))
        self.mean += p.grad
        self.total += p
        p -= (sum(self.recent) + self.by_id[id(p)] + self.halves[1] + self.mean) / self.count / 10


class CountingAdam(optim.Adam):
    steps = 0

    def step(self, closure=None):
        self.steps += 1
        self.lr = 0.1 / self.steps
        super().step()


class LookaheadWithMomentum(Lookahead):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.param_groups[0]["momentum"] = 0.9


@pytest.mark.parametrize("kind", [Forgetful, CountingAdam, LookaheadWithMomentum])
def test_an_optimizers_other_attributes_are_saved(kind, tmp_path):
    def make():
        p = parameter([1.0, 2.0])
        return {"p": p, "optimizer": kind([p], 0.1)}

    def train(p, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            (p * p).sum().backward()
            optimizer.step()
        return p.tolist()

    train(**(unbroken := make()))
    plait.save_checkpoint(tmp_path / "run", **unbroken)
    plait.load_checkpoint(tmp_path / "run", **(resumed := make()))
    assert train(**resumed) == train(**unbroken)
