"""By default a compiled function's Python runs on every call, so nothing can differ from eager."""

import random
import threading
import types

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import DEVICES
from support.processes import IS_STRESS
from support.stateful_program import StatefulProgram
from support.twins import assert_compiled_as_eager

on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.filterwarnings("ignore:.*has been compiled")
@on_each_device
@pytest.mark.parametrize("seed", range(2000 if IS_STRESS else 60))
def test_random_programs_that_change_python_state(seed, device):
    assert_compiled_as_eager(
        lambda wrap: StatefulProgram(seed, device).run(wrap), 1e-9, is_pure=False
    )


def test_a_list_serves_as_a_key_value_cache():
    @plait.compile
    def decode(value, cache):
        cache[0] = plait.concat([cache[0], value], axis=2)
        return F.scaled_dot_product_attention(value * 0, cache[0], cache[0])

    cache = [plait.zeros((1, 1, 0, 1))]
    results = [decode(plait.full((1, 1, 1, 1), v), cache).item() for v in (1.0, 2.0, 3.0)]
    assert (results, cache[0].flatten().tolist()) == ([1, 1.5, 2], [1, 2, 3])


def test_arguments_and_results_are_the_callers_own_objects():
    array, box = np.zeros(2), types.SimpleNamespace()

    @plait.compile
    def fill(array, box):
        array += 1
        box.total = plait.asarray(array).sum()
        return box

    assert [fill(array, box).total.item() for _ in range(3)] == [2, 4, 6]
    assert fill(array, box) is box


VARYING = {
    "factor": lambda x, i: x * (0.999**i),
    "integer": lambda x, i: x.astype("int64") * (2**40 + i),
    "bounds": lambda x, i: plait.clip(x, -i / 50, i / 40) > i / 100,
    "fill": lambda x, i: x + plait.full((), i / 3, device=x.device),
    "array": lambda x, i: x + plait.asarray(np.full(4, i, np.float32), device=x.device),
    "indices": lambda x, i: x[[i % 8, i * 3 % 8]],
    "row": lambda x, i: plait.exp(x)[i % 8] + x[i % 7],
    "written row": lambda x, i: (x.__setitem__(i % 8, i), x.sum())[1],
    "dropout": lambda x, i: F.dropout(x, 0.1 + i / 2000),
    "epsilon": lambda x, i: F.layer_norm(x, (4,), eps=1 / (1 + i)),
    "half": lambda x, i: x.astype("bfloat16") * (1 + i / 7),
    "later": lambda x, i: x * min(i, 5) + max(i, 10) - max(i, 20) / 3 + max(i, 30) * x,
}


@on_each_device
@pytest.mark.parametrize("name", VARYING)
def test_what_changes_on_each_call_costs_at_most_three_compilations(name, device):
    def scenario(wrap):
        x, apply = plait.randn((8, 4), device=device), wrap(VARYING[name])
        return [apply(x, i) for i in range(100)]

    (compiled,) = assert_compiled_as_eager(scenario, 1e-6, is_pure=False)
    assert compiled.compile_count <= 3


def hand_written_step(weight, state):
    def step(x, labels):
        weight.grad = None
        F.cross_entropy(x @ weight, labels).backward()
        with plait.no_grad():
            if "momentum" not in state:
                state["momentum"] = plait.zeros_like(weight)
            state["count"] = state.get("count", 0) + 1
            state["momentum"] *= 0.9
            state["momentum"] += weight.grad
            weight.__isub__(state["momentum"] / state["count"] ** 0.5)

    return step


@on_each_device
def test_a_hand_written_optimizer_and_schedule(device):
    def scenario(wrap):
        weight, state = plait.randn((4, 3), device=device, requires_grad=True), {}
        step = wrap(hand_written_step(weight, state))
        for _ in range(100):
            step(plait.randn((5, 4), device=device), plait.randint(0, 3, (5,), device=device))
        return weight, state

    (compiled,) = assert_compiled_as_eager(scenario, is_pure=False)
    assert compiled.compile_count <= 3


def test_a_varying_number_gives_the_bits_of_a_constant_one():
    """A resumed run has the number built in at first, where the unbroken run has it as an input."""
    x, w = plait.randn((33, 17)), plait.randn((9, 17))

    def apply(rate):
        mixed = F.linear(x * rate, w) + (2 * rate) * F.linear(x * x, w)
        return (F.gelu(mixed / (rate + 1)) + rate).sum(axis=1)

    varying = plait.compile(apply)
    for rate in (0.1, 0.2, 0.3):
        assert varying(rate).tolist() == plait.compile(apply)(rate).tolist()


@pytest.mark.parametrize("dtype", [plait.float32, plait.bfloat16])
@pytest.mark.parametrize(
    "function",
    [lambda a, b, k: a * k + a * 0.5 * k + b, lambda a, b, k: a @ b + a * k + (b @ a) * k],
)
def test_a_varying_number_used_twice_gives_the_bits_of_a_constant_one(function, dtype):
    a, b = (plait.randn((32, 32), dtype=dtype, requires_grad=True) for _ in range(2))

    def gradients(k):
        y = function(a, b, k)
        return plait.stack(plait.grad(y, [a, b], y.detach()))

    varying = plait.compile(gradients)
    for k in (0.3, 0.6, 0.9, 1.1):
        assert varying(k).tolist() == plait.compile(gradients)(k).tolist()


@pytest.mark.parametrize("ending", ["forecast", "bad label"])
def test_state_that_starts_as_zeros_outlives_a_call_that_never_ran(ending):
    def trained(disturb):
        plait.manual_seed(0)
        weight, state, x = plait.randn((4, 3), requires_grad=True), {}, plait.randn((2, 4))
        step = plait.compile(hand_written_step(weight, state))
        if disturb and ending == "forecast":
            step.memory(x, plait.asarray([0, 1]))
        elif disturb:
            with pytest.raises(IndexError):
                step(x, plait.asarray([0, 7]))
            assert weight.grad is None
        state["count"] = 0
        step(x, plait.asarray([0, 1]))
        return weight.tolist()

    assert trained(disturb=True) == trained(disturb=False)


def test_a_tensor_kept_from_a_failed_call_raises_on_use():
    kept = []
    step = plait.compile(lambda x, index: kept.append(x[index + 1] + 1))
    with pytest.raises(IndexError):
        step(plait.ones(2), plait.asarray([5]))
    with pytest.raises(RuntimeError, match="has no values: the call failed"):
        kept[0].item()


def test_what_came_before_an_exception_has_happened():
    total, kept = plait.zeros(()), []

    @plait.compile
    def stumble():
        total.__iadd__(2)
        kept.append(total * 3)
        raise KeyError

    with pytest.raises(KeyError):
        stumble()
    assert (total.item(), kept[0].item(), stumble.compile_count) == (2, 6, 0)


def test_what_a_static_function_refuses_works():
    def scenario(wrap):
        w, norm = plait.randn(2, requires_grad=True), nn.BatchNorm1d(2)

        @wrap
        def step(outer, target, seed):
            noise = plait.randn(2)
            plait.manual_seed(seed)
            target += w * plait.randn(2) + noise
            (outer * target).sum().backward()
            norm.running_var = norm.running_var * 2
            optim.SGD([w], lr=0.1).step()

        for seed in range(3):
            step(plait.sin(w), plait.zeros(2), seed)
        return w, w.grad, norm.running_var

    assert_compiled_as_eager(scenario, is_pure=False)


def test_two_steps_at_different_rates_in_one_call():
    w = plait.zeros((), requires_grad=True)
    optimizer = optim.SGD([w])

    @plait.compile
    def steps(rates):
        for optimizer.lr in rates:
            optimizer.zero_grad()
            w.sum().backward()
            optimizer.step()

    steps([1.0, 2.0])
    steps([4.0, 8.0])
    assert w.item() == -15


def test_memory_shared_with_numpy_is_read_and_written_in_program_order():
    def scenario(wrap):
        array = np.ones(4, np.float32)

        @wrap
        def mix(a, b):
            before = b[::-2] * 2
            array[:] += 1
            a += b
            return before, b * 3, array.copy()

        return [mix(plait.from_dlpack(array), plait.from_dlpack(array)) for _ in range(2)]

    assert_compiled_as_eager(scenario, is_pure=False)


@on_each_device
def test_backward_outside_runs_hooks_and_gives_higher_derivatives(device):
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).to(device)
        forward, x = wrap(model), plait.randn((2, 3), device=device, requires_grad=True)
        forward(x).sum().backward()
        (slope,) = plait.grad(forward(x).sum(), x, create_graph=True)
        (slope**2).sum().backward()
        norms = []
        model[1].register_full_backward_hook(lambda _, g, __: norms.append(g[0].sum().item()))
        forward(x).sum().backward()
        return x.grad, model[0].weight.grad, norms

    assert_compiled_as_eager(scenario, is_pure=False)


def test_backward_outside_is_compiled_too(capsys):
    x = plait.randn(3, requires_grad=True)
    result = plait.compile(lambda: plait.sin(plait.exp(x)))()
    with plait.profile():
        result.sum().backward()
    assert "elementwise_derivative+elementwise_derivative" in capsys.readouterr().out


def test_editing_an_unrelated_module_compiles_nothing():
    model, meter = plait.compile(nn.Linear(2, 2)), nn.Linear(1, 1)
    for meter.count in range(20):
        model(plait.ones(2))
    assert model.compile_count == 1


def test_many_lengths_hold_the_memory_of_the_largest():
    weight = plait.randn((64, 64))
    step = plait.compile(lambda x: (F.softmax(x @ weight, -1) @ weight).sum(axis=0))
    data, lengths = plait.randn((8000, 64)), list(range(40, 8001, 40))
    largest = step.memory(data)
    plait.empty_cache()
    before = plait.memory_stats().allocated_bytes
    with pytest.warns(RuntimeWarning, match=r"operand of matmul changed from float32 \(\d+, 64\)"):
        for length in lengths:
            step(data[:length])
    for length in random.Random(0).sample(lengths, len(lengths)):
        step(data[:length])
    stats = plait.memory_stats()
    held = stats.allocated_bytes + stats.cached_bytes - before
    assert step.compile_count == len(lengths)
    assert held <= 1.25 * (largest.activation_bytes + largest.workspace_bytes)


def test_threads_share_one_compiled_function():
    apply, wrong = plait.compile(lambda x, k: (x * k + 1).sum()), []

    def work(length):
        wrong.extend(
            k for k in range(200) if apply(plait.ones(length), k).item() != length * (k + 1)
        )

    threads = [threading.Thread(target=work, args=(n,)) for n in (1, 70000, 70000, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_a_loader_may_start_its_workers_inside():
    samples = [np.full(2, number, "f") for number in range(4)]
    batches = iter(plait.data.DataLoader(samples, batch_size=2, num_workers=1))
    assert plait.compile(lambda: next(batches).sum())().item() == 2


def test_reading_a_little_of_a_large_shared_array_copies_little():
    table = plait.from_dlpack(np.ones((20000, 256), "f"))
    rows = plait.arange(32)
    total = plait.compile(lambda: sum(table[rows + k].sum() for k in range(20)), memory_limit="30M")
    assert total().item() == 20 * 32 * 256


def test_positions_that_start_to_move_in_turn_cost_three_compilations():
    x = plait.arange(32.0).reshape((8, 4))
    total = plait.compile(lambda positions: sum((x[i] for i in positions), x[0]))
    for call in range(13):
        positions = [1 + (i < call) for i in range(12)]
        assert total(positions).tolist() == x.numpy()[[0, *positions]].sum(0).tolist()
    assert total.compile_count <= 3


def test_batch_norm_with_a_plain_average_compiles():
    norm = plait.compile(nn.BatchNorm1d(1, momentum=None))
    for mean in (1.0, 2.0, 6.0):
        norm(plait.asarray([[mean - 1], [mean + 1]]))
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((3, 2))


def test_a_forecast_leaves_no_attribute_without_values():
    class Masked(nn.Module):
        mask = None

        def forward(self, x):
            if self.mask is None:
                self.mask = plait.tril(plait.ones((2, 2)))
            return x @ self.mask

    model = plait.compile(Masked())
    model.memory(plait.ones((1, 2)))
    assert model(plait.ones((1, 2))).tolist() == [[2, 1]]


def test_a_new_threads_first_call_may_be_a_compiled_lookup():
    table, ids, rows = plait.arange(6.0).reshape((3, 2)), plait.asarray([2]), []
    look_up = plait.compile(lambda ids: plait.nn.functional.embedding(ids, table))
    thread = threading.Thread(target=lambda: rows.append(look_up(ids).tolist()))
    thread.start()
    thread.join()
    assert rows == [[[4, 5]]]
