import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support import references
from support.devices import DEVICES

INF, NAN = np.inf, np.nan
on_devices = pytest.mark.parametrize("device", DEVICES)
class_losses = pytest.mark.parametrize("function", [F.cross_entropy, F.nll_loss])
fused_and_composed = pytest.mark.parametrize("create_graph", [False, True])


def loss_and_gradient(function, x, target, device, create_graph=False, **options):
    x = plait.asarray(x, "float32", device, requires_grad=True)
    loss = function(x, plait.asarray(target, device=device), **options)
    (gradient,) = plait.grad(loss.sum(), [x], create_graph=create_graph)
    return loss.numpy(), gradient.numpy()


@on_devices
@fused_and_composed
@pytest.mark.parametrize("target", [[0], [[1.0, 0.0, 0.0]]])
@pytest.mark.parametrize(
    ("logits", "loss", "gradient"),
    [
        ([1e9, 1e9, 1e9], 1.0986123, [-2 / 3, 1 / 3, 1 / 3]),
        ([0, -INF, 0], 0.6931472, [-0.5, 0, 0.5]),
        ([-500, 500, 0], 1000, [-1, 1, 0]),
    ],
)
def test_cross_entropy_at_extremes(logits, loss, gradient, target, create_graph, device):
    results = loss_and_gradient(F.cross_entropy, [logits], target, device, create_graph)
    np.testing.assert_allclose(results[0], loss, rtol=1e-6)
    np.testing.assert_allclose(results[1], [gradient], atol=1e-6)


@on_devices
def test_smoothing_of_huge_logits(device):
    loss, _ = loss_and_gradient(F.cross_entropy, [[1e9] * 3], [0], device, label_smoothing=0.5)
    assert loss == pytest.approx(1.0986123)


@on_devices
@class_losses
@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_label_out_of_range_raises_and_the_device_carries_on(function, label, device):
    with pytest.raises(IndexError, match=rf"{function.__name__}.* {label} .*\[0, 3\)"):
        loss_and_gradient(function, np.zeros((2, 3)), [0, label], device)
    loss, _ = loss_and_gradient(F.nll_loss, [[-1, -2, -3]], [2], device)
    assert loss == 3


@on_devices
@class_losses
@fused_and_composed
def test_ignored_rows_count_for_nothing_whatever_they_hold(function, create_graph, device):
    x = [[NAN, INF, 0], [1, 2, 3], [-INF] * 3]
    loss, gradient = loss_and_gradient(function, x, [-100, 1, -100], device, create_graph)
    alone = loss_and_gradient(function, x[1:2], [1], device)
    assert loss == alone[0]
    np.testing.assert_allclose(gradient, np.pad(alone[1], [(1, 1), (0, 0)]), rtol=1e-6)


@on_devices
@class_losses
@fused_and_composed
def test_a_wholly_ignored_batch_has_no_gradient(function, create_graph, device):
    loss, gradient = loss_and_gradient(function, np.ones((2, 3)), [-100] * 2, device, create_graph)
    assert np.isnan(loss)
    assert not gradient.any()


@on_devices
def test_nan_in_any_logit_reaches_its_own_loss(device):
    x = np.where(np.eye(20, 19), NAN, 0)
    losses, _ = loss_and_gradient(F.cross_entropy, x, [0] * 20, device, reduction="none")
    assert np.isnan(losses).tolist() == [True] * 19 + [False]


@on_devices
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_logits_give_a_float32_loss(dtype, device):
    rng = np.random.default_rng(0)
    x, target = rng.integers(-100, 100, (20_000, 10)) / 8, rng.integers(0, 10, 20_000)
    tensors = plait.asarray(x, dtype, device), plait.asarray(target, device=device)
    expected = references.cross_entropy(x, target, reduction="sum")
    assert expected > np.finfo(np.float16).max.item()
    assert F.cross_entropy(*tensors, reduction="sum").item() == pytest.approx(expected, rel=1e-6)


@on_devices
def test_the_mean_of_many_losses_is_exact(device):
    x = plait.zeros((2_000_000, 2), device=device)
    target = plait.zeros(2_000_000, dtype="int8", device=device)
    assert F.cross_entropy(x, target).item() == pytest.approx(np.log(2), rel=1e-7)


def test_plain_cross_entropy_is_one_operator_each_way():
    x, target, seed = plait.zeros((4, 3), requires_grad=True), plait.arange(4) % 3, plait.ones(())
    before = plait._C.testing.operator_calls()
    plait.grad([F.cross_entropy(x, target)], [x], [seed])
    calls = {
        name: count - before[name] for name, count in plait._C.testing.operator_calls().items()
    }
    assert {name: count for name, count in calls.items() if count} == {
        "cross_entropy": 1,
        "cross_entropy_backward": 1,
    }


@on_devices
def test_binary_cross_entropy_at_extremes(device):
    losses, gradient = loss_and_gradient(
        F.binary_cross_entropy_with_logits,
        [1e9, -1e9, 1e9, 30, -30],
        [1.0, 1.0, 0.0, 1.0, 0.0],
        device,
        reduction="none",
    )
    tiny = np.exp(-30)
    np.testing.assert_allclose(losses, [0, 1e9, 1e9, tiny, tiny], rtol=1e-6)
    np.testing.assert_allclose(gradient, [0, -1, 1, -tiny, tiny], rtol=1e-6)


def test_binary_cross_entropy_is_smooth_at_zero():
    x = plait.zeros(1, requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(x, plait.ones(1))
    (slope,) = plait.grad(loss, [x], create_graph=True)
    assert (slope.item(), plait.grad(slope, [x])[0].item()) == (-0.5, 0.25)


@pytest.mark.parametrize("function", [F.mse_loss, F.l1_loss, F.binary_cross_entropy_with_logits])
def test_shapes_that_differ_are_not_broadcast(function):
    with pytest.raises(ValueError, match=rf"{function.__name__}: .*\(4, 1\).*\(4,?\)"):
        function(plait.zeros((4, 1)), plait.zeros(4))


X, T = plait.zeros((2, 3)), plait.arange(2)
TRACKED = plait.ones(3, requires_grad=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.cross_entropy(X[0, 0], T[0]), ValueError, "axis of classes"),
        (lambda: F.cross_entropy(X.astype("int64"), T), TypeError, "floating dtype, not int64"),
        (lambda: F.cross_entropy(X, T[:, None]), ValueError, "a class for each sample"),
        (lambda: F.cross_entropy(X, T > 0), TypeError, "integer dtype, not bool"),
        (lambda: F.cross_entropy(X, T * 1.0), ValueError, "classes need an integer dtype"),
        (lambda: F.cross_entropy(X, T, plait.ones(2)), ValueError, "one for each class"),
        (lambda: F.cross_entropy(X, X, plait.ones(1)), ValueError, "one for each class"),
        (lambda: F.cross_entropy(X, T, TRACKED), ValueError, "no gradient"),
        (lambda: F.cross_entropy(X, X, ignore_index=0), ValueError, "ignore_index is 0"),
        (lambda: F.cross_entropy(X, T, label_smoothing=1.5), ValueError, "label_smoothing.* 1.5"),
        (lambda: F.cross_entropy(X[:, :0], T).item(), IndexError, "0 classes"),
        (lambda: F.nll_loss(X, T * 1.0), TypeError, "integer dtype, not float32"),
        (lambda: F.mse_loss(X, X, "max"), ValueError, "reduction must be .* not 'max'"),
        (lambda: F.binary_cross_entropy_with_logits(X[0], X[0], X), ValueError, "broadcast"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"^(cross_entropy|nll_loss|mse_loss|binary).*{message}"):
        call()
