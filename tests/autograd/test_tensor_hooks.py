"""`register_hook`, `retain_grad` and `gradcheck`."""

import gc
import weakref

import pytest

import plait
from plait.autograd import Function, GradcheckError, gradcheck, gradgradcheck

WRAPS = {
    "eager": lambda f: f,
    "compiled": plait.compile,
    "static": lambda f: plait.compile(f, static=True),
}
in_each_mode = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


def leaf(*values):
    return plait.asarray(values, "float64", requires_grad=True)


@in_each_mode
@pytest.mark.parametrize("is_inside", [False, True])
def test_hooks_run_once_in_order_on_the_whole_gradient(wrap, is_inside):
    seen, kept, x = [], [], leaf(1, 2)

    @wrap
    def run():
        y = x * x
        y.register_hook(lambda grad: grad * 10)
        y.register_hook(seen.append)
        y.retain_grad()
        kept.append(y)
        loss = (y + 2 * y).sum()
        return loss.backward() if is_inside else loss

    for count in (1, 2, 3):
        if (loss := run()) is not None:
            loss.backward()
        assert [each.tolist() for each in seen] == [[30, 30]] * count
        assert kept[-1].grad.tolist() == [30, 30]
        assert x.grad.tolist() == [60 * count, 120 * count]


@in_each_mode
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_leafs_hook_can_come_and_go_between_calls(wrap, is_inside):
    x = leaf(1, 2)
    run = wrap(lambda: (x * x).sum().backward() if is_inside else (x * x).sum())

    def gradient():
        x.grad = None
        if (loss := run()) is not None:
            loss.backward()
        return x.grad.tolist()

    assert gradient() == [2, 4]
    with x.register_hook(lambda grad: grad + 1):
        assert gradient() == gradient() == [3, 5]
    assert gradient() == [2, 4]


def test_a_hook_may_read_values_after_a_compiled_forward_and_write_in_place():
    x, other, seen = leaf(1, 2), leaf(3, 4), []
    x.register_hook(lambda grad: seen.append(grad.mul_(5).tolist()))
    plait.compile(lambda: (x + other) * 2)().sum().backward()
    assert (seen, x.grad.tolist(), other.grad.tolist()) == ([[10, 10]], [10, 10], [2, 2])


def test_grad_runs_hooks_and_changes_no_grad():
    x = leaf(3)
    y = x * x
    y.retain_grad()
    x.register_hook(lambda grad: grad * grad)
    (first,) = plait.grad(y.sum(), x, create_graph=True)
    assert (first.item(), x.grad, y.grad, y.retains_grad, x.retains_grad) == (
        36,
        None,
        None,
        True,
        False,
    )


def test_after_a_write_the_hook_stays_with_the_old_values_and_the_grad_follows():
    seen, y = [], leaf(1) * 1
    y.register_hook(seen.append)
    y.retain_grad()
    y *= 3
    y.sum().backward()
    assert (seen[0].item(), y.grad.item()) == (3, 1)


def test_a_hook_is_freed_with_its_tensor():
    def hook(grad):
        return grad

    handle, reference = (leaf(1) * 2).register_hook(hook), weakref.ref(hook)
    del hook
    gc.collect()
    assert reference() is None
    handle.remove()


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [
        (lambda grad: grad[:1], ValueError, r"returned float64 \(1,\)"),
        (lambda grad: 1.0, TypeError, "must return a tensor or None"),
        (lambda grad: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_bad_hook(hook, error, message):
    x = leaf(1, 2)
    x.register_hook(hook)
    with pytest.raises(error, match=message):
        (x * x).sum().backward()


def test_what_can_have_no_hook():
    with pytest.raises(RuntimeError, match="does not require a gradient"):
        plait.ones(2).register_hook(print)
    with pytest.raises(RuntimeError, match="retain_grad"):
        plait.trace(lambda x: x.retain_grad(), leaf(1))


class Cube(Function):
    @staticmethod
    def forward(ctx, x, slope, keeps_history):
        ctx.save_for_backward(x)
        ctx.slope, ctx.keeps_history = slope, keeps_history
        return x**3

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * ctx.slope * x * (x if ctx.keeps_history else x.detach()), None, None


def test_gradcheck_tells_right_derivatives_from_wrong_ones():
    x = leaf(1, -2)
    assert gradcheck(Cube.apply, (x, 3, False))
    assert gradgradcheck(Cube.apply, (x, 3, True))
    assert gradcheck(lambda a, b: (a.T @ b, a.argmax(), b), (leaf([1, 2], [5, 3]), x))
    assert not gradcheck(Cube.apply, (x, 2, True), raise_exception=False)
    with pytest.raises(GradcheckError, match="element 0 is 3, but finite differences give 6"):
        gradgradcheck(Cube.apply, (x, 3, False), plait.ones(2, dtype="float64"))
    assert (x.tolist(), x.grad) == ([1, -2], None)
