"""What a function that is compiled with `static=True` depends on, and what it refuses."""

import collections
import dataclasses
import functools
import math
import types

import numpy as np
import pytest

import plait
from plait import nn, optim
from support.processes import IS_STRESS

compile_static = functools.partial(plait.compile, static=True)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    values: plait.Tensor
    name: str


def test_nested_arguments_and_results():
    @compile_static
    def mix(pair, batch, *, extra):
        total = pair.left + pair.right[0] + batch.values * extra["weight"]
        return {
            "total": total,
            "parts": [Pair(total, None), Batch(-total, batch.name)],
            "w": extra["weight"] / 2,
        }

    for weight in (2.0, 4.0):
        one = plait.ones(())
        result = mix(
            Pair(one, [np.array(2, np.float32)]), Batch(one * 5, "b"), extra={"weight": weight}
        )
        pair, batch = result["parts"]
        assert (result["total"].item(), result["w"]) == (3 + 5 * weight, weight / 2)
        assert (pair.left is result["total"], pair.right, batch.name) == (True, None, "b")
    assert mix.compile_count == 1


def test_float_arguments_are_inputs_until_their_value_is_needed():
    scale = compile_static(lambda x, w: (x * (1 - w) + w**2, x > w))
    for dtype, w in [("float16", 0.1), ("float16", 0.7), ("float64", 0.1), ("float64", 0.3)]:
        x = plait.asarray([0.1, 0.7], dtype)
        value, is_above = scale(x, w)
        assert value.dtype is x.dtype
        assert value.tolist() == pytest.approx(
            (x * (1 - w) + w**2).tolist(), 2e-3 if dtype == "float16" else 1e-15
        )
        assert is_above.tolist() == (x > w).tolist()
    assert scale.compile_count == 2

    branch = compile_static(lambda x, w: x * math.exp(w) if isinstance(w, float) and w > 0 else -x)
    assert [branch(plait.ones(()), w).item() for w in (1.0, -1.0, 2.0, 1.0)] == pytest.approx(
        [math.e, -1, math.e**2, math.e]
    )
    assert branch.compile_count == 3


def test_the_cache_is_bounded_and_warns_with_the_cause():
    total = compile_static(lambda x, mode: x.sum())
    for _ in range(1000):
        total(plait.ones(1), "".join(["su", "m"]))
    assert total.compile_count == 1
    lengths = 2000 if IS_STRESS else 300
    with pytest.warns(RuntimeWarning, match=r"argument 0 changed from float32 \(\d+,\)"):
        for length in range(2, lengths + 1):
            assert total(plait.ones(length), "sum").item() == length
    total(plait.ones(lengths), "sum")
    assert total.compile_count == lengths
    total(plait.ones(1), "sum")
    assert total.compile_count == lengths + 1


def test_an_escaped_tensor_raises_on_use():
    kept = []
    compile_static(lambda x: kept.append(x + 1))(plait.ones(2))
    for use in (
        lambda x: x + 1,
        lambda x: x.numpy(),
        compile_static(lambda x: x + 1),
        lambda x: compile_static(lambda: x + 1)(),
    ):
        with pytest.raises(RuntimeError, match="has no values"):
            use(kept[0])
    assert "traced" in repr(kept[0])


W = plait.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: x.sum().backward(), W * 2, "computed outside"),
        (lambda _, outer=W * 2: outer.sum().backward(), None, "computed outside"),
        (lambda x: x.__iadd__(W), plait.ones(2), "tracked write"),
        (lambda x: x.requires_grad_(), plait.ones(2), "changes requires_grad"),
        (lambda x: x[x > 0], plait.ones(2), "reading a tensor's value"),
        (lambda _: plait.manual_seed(1), None, "seeding"),
        (lambda _: W.set_data(W * 2), None, "replacing"),
        (lambda values: values["x"], collections.UserDict(x=W), "inside a UserDict"),
        (lambda norm: setattr(norm, "running_var", W * 2), nn.BatchNorm1d(2), "'running_var'"),
        (lambda values: values.append(1), [], "changes an argument"),
        (lambda state: state.update(h=state["h"] + 1), {"h": plait.ones(2)}, "changes an argument"),
        (lambda state: setattr(state, "n", 2), types.SimpleNamespace(n=1), "changes an argument"),
        (lambda x: types.SimpleNamespace(x=x + 1), plait.ones(2), "inside a SimpleNamespace"),
    ],
)
def test_what_cannot_be_followed_raises(function, argument, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        compile_static(function)(argument)
    assert W.grad is None
    assert (W * 2).tolist() == [2, 2]


def test_long_arithmetic_on_a_float():
    @compile_static
    def compound(x, amount):
        for _ in range(2000):
            amount = amount + amount * 0.001
        return x * amount

    assert [compound(plait.ones(()), a).item() for a in (1.0, 2.0)] == pytest.approx(
        [1.001**2000, 2 * 1.001**2000]
    )


def test_tracked_results_share_memory_and_refuse_tracked_writes():
    whole, part = compile_static(lambda: (h := W * 2, h[:1]))()
    with pytest.raises(RuntimeError, match="compiled function"):
        part *= 5
    part.detach()[...] = 7
    assert whole.tolist() == [7, 2]


def test_the_python_runs_once_for_each_signature():
    runs, model = [], nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5))
    optimizer = optim.SGD(model.parameters())

    @compile_static
    def step(x):
        runs.append(model.training)
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    for training in (True, True, False, True, False):
        model.train(training)
        step(plait.ones((1, 2)))
    assert runs == [True, False]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda m: setattr(m[0], "negative_slope", 0.25), -1),
        (lambda m: m.append(nn.ReLU()), 0),
        (lambda m: m[0].register_forward_hook(lambda _, __, y: y * 3), -6),
    ],
)
def test_a_trace_follows_the_modules_that_it_called_and_no_others(change, expected):
    model, other = nn.Sequential(nn.LeakyReLU(0.5)), nn.Linear(1, 1)
    apply, x = compile_static(lambda x: model(x)), plait.full((), -4.0)
    for count in range(5):
        other.count = count
        other.train(count % 2 == 0)
        assert apply(x).item() == -2
    assert apply.compile_count == 1
    change(model)
    assert (apply(x).item(), apply.compile_count) == (expected, 2)


def test_a_trace_follows_an_optimizers_groups():
    a, b = (plait.zeros((), requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([a], lr=1.0)

    @compile_static
    def step():
        a.grad = b.grad = None
        (a + b).backward()
        optimizer.step()

    step()
    optimizer.add_param_group({"params": [b]})
    step()
    assert (a.item(), b.item()) == (-2, -1)


def test_two_tensors_over_one_array_are_refused_if_one_is_written():
    array = np.ones(2, np.float32)
    with pytest.raises(RuntimeError, match="another from_dlpack"):
        compile_static(lambda a, b: a.__iadd__(1) * b)(*map(plait.from_dlpack, [array] * 2))
    assert array.tolist() == [1, 1]
