import gc
import threading

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES
from support.processes import IS_STRESS


def leaf(values, **options):
    return plait.asarray(values, requires_grad=True, **options)


def test_gradients_accumulate_and_do_not_alias():
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    seed = plait.asarray([1.0, 10.0])
    (a + b).backward(seed)
    (a * 2).backward(seed)
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([3, 30], [1, 10], [1, 10])


def test_grad_returns_a_tuple_and_leaves_grad_alone():
    x, unused = leaf(3.0), leaf(1.0)
    inner = x * x
    assert [g.item() for g in plait.grad(inner * x, [x, inner])] == [27, 3]
    assert x.grad is None
    assert plait.grad(x * 2, [unused], allow_unused=True) == (None,)
    with pytest.raises(RuntimeError, match="do not depend on input 0"):
        plait.grad(x * 2, unused)


def test_a_third_derivative():
    x = leaf(0.5, dtype="float64")
    y = plait.sin(x) * x
    for _ in range(3):
        (y,) = plait.grad(y, x, create_graph=True)
    assert y.item() == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5))


def test_a_second_pass_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_no_grad_as_a_block_and_as_a_decorator():
    x = leaf(1.0)

    @plait.no_grad()
    def doubled(fail):
        if fail:
            raise KeyError
        with plait.enable_grad():
            assert (x * 2).requires_grad
        return x * 2

    assert not doubled(False).requires_grad
    with pytest.raises(KeyError):
        doubled(True)
    assert plait.is_grad_enabled()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: (leaf([1.0, 2.0]) * 2).backward(), ValueError, "needs a gradient"),
        (lambda: plait.ones(()).backward(), RuntimeError, "does not require"),
        (lambda: leaf([1, 2]), TypeError, "only floating"),
        (lambda: leaf([1.0]).__iadd__(1), RuntimeError, "leaf"),
        (lambda: leaf([1.0]).__setitem__(0, 1), RuntimeError, "leaf"),
        (lambda: setattr(leaf([1.0]), "grad", plait.ones(2)), ValueError, "must match"),
    ],
)
def test_misuse_raises(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(
    "alias", [lambda x: x[:, :1], lambda x: x.T, lambda x: x.detach(), plait.from_dlpack]
)
def test_a_saved_value_changed_through_an_alias_raises(alias):
    w, x = leaf([[1.0, 1.0]]), plait.asarray([[1.0, 2.0]])
    loss = (w * x).sum()
    changed = alias(x)
    changed += 10
    with pytest.raises(RuntimeError, match=r"multiply.*changed in place"):
        loss.backward()


def test_a_saved_value_in_another_librarys_memory_keeps_its_value():
    array = np.array([1.0, 2.0], np.float32)
    w = leaf([1.0, 1.0])
    loss = (w * plait.from_dlpack(array)).sum()
    array += 10
    loss.backward()
    assert w.grad.tolist() == [1, 2]


def add_one(y):
    return y + 1


def multiply_by_saved(y):
    return y * (y.detach() * 0 + 1)


def assign_slice(y):
    y[:1] = y[:1] + 1
    return y


@pytest.mark.parametrize("step", [add_one, multiply_by_saved, assign_slice])
@pytest.mark.parametrize("differentiate", [False, True])
def test_a_deep_graph_on_a_small_stack(step, differentiate):
    x = leaf([0.0])

    def run():
        y = x.copy()
        for _ in range(1_000_000 if IS_STRESS else 20_000):
            y = step(y)
        if differentiate:
            y.backward()

    gc.collect()
    before = plait.memory_stats().allocated_bytes
    previous = threading.stack_size(256 << 10)
    thread = threading.Thread(target=run)
    thread.start()
    threading.stack_size(previous)
    thread.join()
    assert (x.grad.item() if differentiate else x.grad) == (1 if differentiate else None)
    x.grad = None
    assert plait.memory_stats().allocated_bytes == before


@pytest.mark.parametrize("device", DEVICES)
def test_ties_share_the_gradient(device):
    x = leaf([5.0, 5.0, 1.0], device=device)
    assert plait.grad(x.max(), x)[0].tolist() == [0.5, 0.5, 0]
    assert plait.grad(plait.maximum(x, x).sum(), x)[0].tolist() == [1, 1, 1]
    flat = plait.ones((1, 1, 2, 2), device=device, requires_grad=True)
    assert plait.grad(F.max_pool2d(flat, 2).sum(), flat)[0].flatten().tolist() == [1, 0, 0, 0]


def test_gradients_cross_devices_and_dtypes():
    x = leaf([1.0, 2.0], dtype="float16")
    (x.to(DEVICES[1]).astype("float64") ** 2).sum().backward()
    assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (plait.float16, "cpu", [2, 4])


@pytest.mark.parametrize("compiled", [False, True])
def test_slices_add_their_gradients_to_their_own_parts(compiled):
    rng = np.random.default_rng(0)
    places = [np.s_[:, 2], np.s_[1:, ::2], np.s_[::-1, 1:4], np.s_[:, 2], np.s_[2], np.s_[:, :0]]
    weights = [rng.standard_normal(np.empty((4, 5))[place].shape) for place in places]
    expected = np.ones((4, 5))
    for place, weight in zip(places, weights, strict=True):
        expected[place] += weight

    def loss(x, weights):
        y = x.T
        return sum((y[p] * w).sum() for p, w in zip(places, weights, strict=True)) + y.sum()

    x = plait.zeros((5, 4), dtype=plait.float64, requires_grad=True)
    (plait.compile(loss) if compiled else loss)(x, list(map(plait.asarray, weights))).backward()
    np.testing.assert_allclose(x.grad.numpy().T, expected)


def test_a_slices_gradient_leaves_the_callers_gradient_alone():
    x, given = plait.zeros(3, requires_grad=True), plait.ones(3)
    part = x[:1]
    (gradient,) = plait.grad([part, x + 0], [x], grad_outputs=[plait.ones(1), given])
    assert gradient.tolist() == [2, 1, 1]
    assert given.tolist() == [1, 1, 1]


def test_values_that_were_overwritten_have_a_gradient_of_zeros():
    old, new = plait.ones(2, requires_grad=True), plait.ones(2, requires_grad=True)
    y = old * 3
    y.assign(new * 2)
    y.sum().backward()
    assert (old.grad.tolist(), new.grad.tolist()) == ([0, 0], [2, 2])
