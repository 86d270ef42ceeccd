"""Arguments and results of compiled functions, by default and with `static=True`."""

import functools
import gc
import math
import traceback
import weakref

import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES
from support.twins import assert_compiled_as_eager

on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(params=[False, True], ids=["default", "static"])
def compile(request):
    return functools.partial(plait.compile, static=request.param)


@on_each_device
def test_results_outlive_later_calls(device, compile):
    double = compile(lambda x: plait.abs(plait.sum(x[None], axis=0).max()) * 2)
    results = [double(plait.full(3, value, device=device)) for value in (1.0, 2.0, 3.0)]
    results.append(double(plait.broadcast_to(results[-1], 3)))
    assert [each.item() for each in results] == [2, 4, 6, 12]


@on_each_device
def test_gradients_that_are_kept_outlive_later_calls(device, compile):
    w = plait.ones(3, device=device, requires_grad=True)

    @compile
    def slope(x):
        w.grad = None
        (plait.sin(w * x).sum() ** 2).backward()

    kept = []
    for value in range(12):
        slope(plait.full(3, value / 10, device=device))
        kept.append(w.grad[:1])
    expected = [6 * math.sin(v / 10) * math.cos(v / 10) * v / 10 for v in range(12)]
    assert [each.item() for each in kept] == pytest.approx(expected, abs=1e-5)


@on_each_device
def test_dropout_draws_as_eager_does(device):
    def scenario(wrap):
        @wrap
        def drop(x):
            F.dropout(x)  # Unused, but it takes a draw.
            first, second = F.dropout(x), F.dropout(x)
            return first, second, plait.grad(first.sum(), x)[0]

        x = plait.ones(1000, device=device, requires_grad=True)
        masks = [drop(x) for _ in range(3)]
        plait.manual_seed(0)
        masks.append(drop(x))
        assert len({mask.numpy().tobytes() for call in masks for mask in call}) == 6
        return masks

    assert_compiled_as_eager(scenario, 0)


@on_each_device
def test_slices_of_one_array_share_a_trace(device, compile):
    data = plait.arange(40.0, device=device).reshape(10, 4)
    score = compile(lambda x, y: (x * y[::-1]).sum() + x.max())
    for i in range(7):
        x, y = data[i : i + 2, 1:], data[i + 1 : i + 3, :3]
        assert score(x, y).item() == ((x * y[::-1]).sum() + x.max()).item()
    assert score.compile_count == 1


@on_each_device
def test_aliasing_among_arguments_and_captured_tensors(device):
    def scenario(wrap):
        state, free = plait.arange(6.0, device=device), plait.arange(6.0, device=device)

        @wrap
        def bump(a, b):
            doubled = b * 2
            a += 1
            state[:2] *= 2
            return doubled + b + a, a, b[1:]

        calls = [
            (free[:3], free[3:]),
            (free[:3], free[1:4]),
            (free[:3], free[:3]),
            (free[:3], state[:3]),
            (state[1:4], free[:3]),
        ]
        results = [bump(*arguments) for arguments in calls * 2]
        assert results[0][1] is calls[0][0]
        return results, state, free

    assert_compiled_as_eager(scenario)


def test_constants_made_inside_start_afresh(compile):
    @compile
    def count():
        total = plait.asarray([1.0])
        total += 1
        return total, plait.asarray([5])

    for _ in range(2):
        total, constant = count()
        assert (total.item(), constant.item()) == (2, 5)
        constant += 1


def test_gradients_of_arguments_and_of_unused_results():
    def scenario(wrap):
        a, b, x = (plait.randn(3, requires_grad=True) for _ in range(3))
        wrap(lambda x: (x * x).sum().backward())(x)
        first, *_ = wrap(lambda: (plait.sin(a), plait.sqrt(a * 0), plait.round(b)))()
        first.sum().backward()
        return x.grad, a.grad, b.grad

    assert_compiled_as_eager(scenario)


def test_a_saved_value_changed_after_a_compiled_forward_raises(compile):
    w, x = plait.ones(2, requires_grad=True), plait.asarray([1.0, 2.0])
    loss = compile(lambda x: (w * x).sum())(x)
    x[:1] += 10
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_a_compiled_write_spoils_an_eager_tape_but_tracing_does_not(compile):
    w, x = plait.ones(2, requires_grad=True), plait.asarray([1.0, 2.0])
    loss = (w * x).sum()
    bump = compile(lambda: x.__iadd__(1))
    bump.memory()
    loss.backward(retain_graph=True)
    bump()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_backward_twice_raises_as_in_eager_mode(compile):
    w = plait.ones(2, requires_grad=True)

    @compile
    def step():
        loss = (w * w).sum()
        loss.backward()
        return loss

    with pytest.raises(RuntimeError, match="retain_graph"):
        step().backward()


def test_reading_a_value_points_at_the_line(compile):
    def magnitude(x):
        return x if x > 0 else -x

    with pytest.raises(RuntimeError, match="reading a tensor's value") as caught:
        compile(magnitude)(plait.ones(()))
    assert traceback.extract_tb(caught.tb)[-1].line == "return x if x > 0 else -x"


def test_an_error_while_tracing_can_be_shown_with_its_locals(compile):
    with pytest.raises(ZeroDivisionError) as caught:
        compile(lambda x: 1 / 0)(plait.ones(1))
    report = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    assert "ZeroDivisionError" in list(report.format())[-1]


def test_debug_print_shows_each_call(capsys, compile):
    @compile
    def show(x):
        y = x + 1
        plait.debug_print("y is", y)
        y += 1
        return y

    assert [show(plait.full((), value)).item() for value in (1, 5)] == [3, 7]
    assert capsys.readouterr().out == "y is Tensor(2, dtype=int64)\ny is Tensor(6, dtype=int64)\n"


def test_compiled_functions_nest(compile):
    inner = compile(lambda x: x * 2)
    outer = compile(lambda x: inner(x) + 1)
    assert (outer(plait.ones(())).item(), inner.compile_count) == (3, 0)
    assert "multiply+add" in outer.plan(plait.ones(()))


def test_a_float_that_only_a_custom_backward_reads(compile):
    class Scaled(plait.autograd.Function):
        @staticmethod
        def forward(ctx, x, power):
            ctx.power = power
            return x + 0

        @staticmethod
        def backward(ctx, grad):
            return grad * math.exp(ctx.power), None

    apply, x = compile(Scaled.apply), plait.ones((), requires_grad=True)
    assert [plait.grad(apply(x, p), x)[0].item() for p in (0.0, 1.0)] == pytest.approx([1, math.e])


def test_the_cache_keeps_no_cycle_alive(compile):
    class Owner:
        def __init__(self):
            self.relatives = [self]
            self.run = compile(self.compute)

        def compute(self, x):
            return x * len(self.relatives), self

    owner = Owner()
    assert owner.run(plait.ones(()))[1] is owner
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None
