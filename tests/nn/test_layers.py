import copy
import math
import pickle

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F
from support.devices import ACCELERATOR


def array(tensor):
    return tensor.detach().numpy()


STATISTICS = {"running_mean": (3,), "running_var": (3,), "num_batches_tracked": ()}


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda **to: nn.Linear(2, 3, **to), {"weight": (3, 2), "bias": (3,)}),
        (lambda **to: nn.Linear(0, 3, False, **to), {"weight": (3, 0)}),
        (
            lambda **to: nn.Conv2d(4, 6, (1, 3), groups=2, **to),
            {"weight": (6, 2, 1, 3), "bias": (6,)},
        ),
        (lambda **to: nn.BatchNorm2d(3, **to), {"weight": (3,), "bias": (3,), **STATISTICS}),
        (lambda **to: nn.BatchNorm1d(3, affine=False, **to), STATISTICS),
        (
            lambda **to: nn.BatchNorm1d(3, track_running_stats=False, **to),
            {"weight": (3,), "bias": (3,)},
        ),
        (lambda **to: nn.LayerNorm([2, 3], bias=False, **to), {"weight": (2, 3)}),
        (lambda **to: nn.LayerNorm(3, elementwise_affine=False, **to), {}),
        (lambda **to: nn.Embedding(5, 2, **to), {"weight": (5, 2)}),
    ],
)
def test_state_has_pytorchs_keys_and_shapes(make, shapes):
    layer = make(device=ACCELERATOR, dtype=plait.float64)
    state = layer.state_dict()
    assert [(key, tensor.shape) for key, tensor in state.items()] == list(shapes.items())
    for key, tensor in state.items():
        assert tensor.device == ACCELERATOR
        assert tensor.dtype == (plait.int64 if key == "num_batches_tracked" else plait.float64)
    assert repr(layer).startswith(type(layer).__name__)


@pytest.mark.parametrize(
    "make", [lambda: nn.Linear(36, 400), lambda: nn.Conv2d(8, 400, 3, groups=2)]
)
def test_weights_start_uniform_within_the_root_of_their_fan_in(make):
    for parameter in make().parameters():
        assert -1 / 6 <= array(parameter).min() < -0.16
        assert 0.16 < array(parameter).max() <= 1 / 6


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.Identity(1, unused=2), lambda x: x),
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.LeakyReLU(0.3), lambda x: np.where(x > 0, x, 0.3 * x)),
        (nn.GELU(), lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (
            nn.GELU("tanh"),
            lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        ),
        (nn.SiLU(), lambda x: x / (1 + np.exp(-x))),
        (nn.Sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
        (nn.Tanh(), np.tanh),
        (nn.Softplus(2, 1), lambda x: np.where(2 * x > 1, x, np.log1p(np.exp(2 * x)) / 2)),
        (nn.Softmax(1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (nn.LogSoftmax(-1), lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True))),
        (nn.Flatten(), lambda x: x.reshape(2, 72)),
        (nn.Flatten(0, -2), lambda x: x.reshape(24, 6)),
        (nn.Unflatten(-2, (-1, 2)), lambda x: x.reshape(2, 3, 2, 2, 6)),
        (nn.MaxPool2d(2), lambda x: x.reshape(2, 3, 2, 2, 3, 2).max((3, 5))),
        (nn.AvgPool2d((2, 3)), lambda x: x.reshape(2, 3, 2, 2, 2, 3).mean((3, 5))),
        (nn.AdaptiveAvgPool2d(1), lambda x: x.mean((2, 3), keepdims=True)),
        (nn.AdaptiveMaxPool2d((4, 1)), lambda x: x.max(3, keepdims=True)),
        (
            nn.LayerNorm(6, eps=0.5, dtype=plait.float64),
            lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5),
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, nn.Module) else "",
)
def test_layers_match_numpy(layer, function):
    x = plait.randn((2, 3, 4, 6), dtype=plait.float64)
    original = array(x).copy()
    np.testing.assert_allclose(array(layer(x)), function(original), rtol=1e-10, atol=1e-12)
    np.testing.assert_array_equal(array(x), original)


def test_layers_pass_each_option_to_its_function():
    x = plait.randn((2, 4, 9, 9))
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    maximum = {**window, "dilation": 2, "ceil_mode": True, "return_indices": True}
    average = {**window, "ceil_mode": True, "count_include_pad": False}
    conv = nn.Conv2d(4, 6, 3, stride=(2, 1), padding=(1, 2), dilation=3, groups=2)
    for actual, expected in [
        *zip(nn.MaxPool2d(**maximum)(x), F.max_pool2d(x, **maximum), strict=True),
        (nn.AvgPool2d(**average)(x), F.avg_pool2d(x, **average)),
        (nn.AvgPool2d(2, divisor_override=1)(x), F.avg_pool2d(x, 2) * 4),
        (conv(x), F.conv2d(x, conv.weight, conv.bias, (2, 1), (1, 2), dilation=3, groups=2)),
    ]:
        np.testing.assert_allclose(array(actual), array(expected), rtol=1e-6)


def test_losses_pass_each_option_to_its_function():
    x, goal, classes = plait.randn((4, 3)), plait.rand((4, 3)), plait.asarray([0, 2, 1, 1])
    weight = plait.rand((3,))
    by_class = {"weight": weight, "ignore_index": 2}
    for loss, function, target, options in [
        (nn.CrossEntropyLoss, F.cross_entropy, classes, {**by_class, "label_smoothing": 0.2}),
        (nn.NLLLoss, F.nll_loss, classes, by_class),
        (nn.MSELoss, F.mse_loss, goal, {}),
        (nn.L1Loss, F.l1_loss, goal, {}),
        (
            nn.BCEWithLogitsLoss,
            F.binary_cross_entropy_with_logits,
            goal,
            {"weight": weight, "pos_weight": weight + 1},
        ),
    ]:
        for chosen in ({}, {**options, "reduction": "none"}):
            expected = function(x, target, **chosen)
            np.testing.assert_array_equal(array(loss(**chosen)(x, target)), array(expected))


def test_a_loss_moves_its_weight_and_not_the_callers():
    weight = plait.ones((3,))
    loss = nn.CrossEntropyLoss(weight).to(plait.float64)
    assert (loss.state_dict()["weight"].dtype, weight.dtype) == (plait.float64, plait.float32)


@pytest.mark.parametrize(
    "transform", [lambda m: m, lambda m: m.to(ACCELERATOR, plait.float64), copy.deepcopy]
)
def test_conv_weight_stays_channels_last(transform):
    layer = nn.Conv2d(3, 4, (2, 5), bias=False)
    weight = np.arange(120.0).reshape(4, 3, 2, 5)
    layer.load_state_dict({"weight": weight})
    layer = transform(layer)
    assert layer.weight.strides == (30, 1, 15, 3)
    np.testing.assert_array_equal(array(layer.weight), weight)


@pytest.mark.parametrize(
    ("momentum", "shares"), [(0.25, (9 / 16, 3 / 16, 1 / 4)), (None, (0, 0.5, 0.5))]
)
def test_batch_norm_tracks_statistics_in_training_and_uses_them_in_evaluation(momentum, shares):
    layer = nn.BatchNorm1d(3, momentum=momentum, dtype=plait.float64)
    first, second = np.random.default_rng(0).normal(2, 3, (2, 8, 3))
    for batch in (first, first[:0], second):
        output = layer(plait.asarray(batch))
    np.testing.assert_allclose(
        array(output), (second - second.mean(0)) / np.sqrt(second.var(0) + 1e-5)
    )

    mean = shares[1] * first.mean(0) + shares[2] * second.mean(0)
    variance = shares[0] + shares[1] * first.var(0, ddof=1) + shares[2] * second.var(0, ddof=1)
    output = layer.eval()(plait.asarray(first))
    np.testing.assert_allclose(array(output), (first - mean) / np.sqrt(variance + 1e-5))
    assert layer.num_batches_tracked.item() == 2

    layer.reset_running_stats()
    assert (layer.num_batches_tracked.item(), array(layer.running_var).tolist()) == (0, [1, 1, 1])


def test_batch_norm_without_tracking_uses_the_batch():
    x = plait.randn((4, 2, 3, 3)) + 5
    untracked = nn.BatchNorm2d(2, track_running_stats=False).eval()
    frozen = nn.BatchNorm2d(2)
    frozen.track_running_stats = False
    for layer in (untracked, frozen):
        assert abs(layer(x).mean().item()) < 1e-5
    assert (frozen.num_batches_tracked.item(), array(frozen.running_mean).tolist()) == (0, [0, 0])


def test_batch_norm_does_not_count_a_refused_batch():
    layer = nn.BatchNorm2d(3)
    with pytest.raises(ValueError, match=r"BatchNorm2d: .*\(N, C, H, W\).*\(2, 3\)"):
        layer(plait.zeros((2, 3)))
    with pytest.raises(ValueError, match="batch_norm"):
        layer(plait.zeros((2, 4, 2, 2)))
    assert layer.num_batches_tracked.item() == 0


def test_weights_from_before_the_batch_counter_load():
    model = nn.Sequential(nn.BatchNorm2d(3))
    state = {key: value for key, value in model.state_dict().items() if "tracked" not in key}
    assert model.load_state_dict(state) == ([], [])


def test_embedding_padding_row_is_zero_and_gets_no_gradient():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    rows = layer(plait.asarray([2, 0, 0]))
    rows.sum().backward()
    assert layer.padding_idx == 2
    assert array(rows)[0].tolist() == [0, 0] and array(rows)[1].all()
    assert array(layer.weight.grad)[:, 0].tolist() == [2, 0, 0]


def test_pretrained_tables_keep_their_values_and_are_frozen():
    table = plait.asarray([[1.0, 2], [3, 4], [5, 9]])
    layer = nn.Embedding.from_pretrained(table, padding_idx=0)
    assert (layer(plait.asarray([0, 2])).tolist(), layer.weight.requires_grad) == (
        [[1, 2], [5, 9]],
        False,
    )
    bags = nn.EmbeddingBag.from_pretrained(table, freeze=False)
    means = bags(plait.asarray([0, 1, 2]), plait.asarray([0, 2]))
    assert (means.tolist(), means.requires_grad) == ([[2, 3], [5, 9]], True)


def test_dropout_acts_in_training_only():
    layer, x = nn.Dropout(0.75), plait.ones((200,))
    assert set(array(layer(x))) == {0, 4}
    assert set(array(layer.eval()(x))) == {1}


def test_unflatten_takes_an_empty_batch():
    assert nn.Unflatten(1, (2, -1))(plait.zeros((0, 6))).shape == (0, 2, 3)


def test_a_pickled_model_computes_the_same():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 1))
    x = plait.randn((2, 2, 3, 3))
    np.testing.assert_allclose(array(pickle.loads(pickle.dumps(model))(x)), array(model(x)), 1e-5)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Linear(-1, 2), ValueError, r"Linear: the shape \(2, -1\)"),
        (lambda: nn.Linear(2**40, 2**40), ValueError, "Linear: .*too large"),
        (lambda: nn.Linear(2.5, 2), TypeError, r"Linear: .*2\.5"),
        (lambda: nn.Linear(2, 2, dtype=plait.int64), TypeError, "Linear: .*int64"),
        (lambda: nn.Conv2d(4, 4, 3, groups=0), ValueError, "groups"),
        (lambda: nn.Conv2d(4, 6, 3, groups=4), ValueError, "4 and 6 channels"),
        (lambda: nn.Conv2d(4, 4, 0), ValueError, "kernel_size"),
        (lambda: nn.Conv2d(4, 4, (1, 2, 3)), ValueError, r"\(1, 2, 3\)"),
        (lambda: nn.Conv2d(4, 4, 3, padding_mode="mirror"), ValueError, "'mirror'"),
        (lambda: nn.ConvTranspose2d(4, 4, 3, padding_mode="reflect"), ValueError, "'reflect'"),
        (lambda: nn.Embedding(3, 2, padding_idx=-4), IndexError, "padding_idx -4"),
        (lambda: nn.Dropout(math.nan), ValueError, "Dropout"),
        (lambda: nn.Unflatten(0, (4, -1))(plait.zeros((6,))), ValueError, r"into \(4, -1\)"),
        (lambda: nn.Unflatten(0, (-2, -3))(plait.zeros((6,))), ValueError, "Unflatten"),
    ],
)
def test_bad_options_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("wrap", [lambda f: f, plait.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "name",
    [
        *("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "CELU", "SiLU", "Mish"),
        *("Hardtanh", "Hardsigmoid", "Hardswish", "Dropout", "Dropout1d"),
    ],
)
def test_a_layer_with_inplace_changes_its_input(name, wrap):
    def run(inplace):
        plait.manual_seed(0)
        leaf, layer = plait.randn((2, 3, 4), requires_grad=True), getattr(nn, name)(inplace=inplace)

        def residual(x):
            y = layer(x := x * 3)
            total = y * y + (x if inplace else y)
            total.sum().backward()
            return total

        return array(wrap(residual)(leaf)), array(leaf.grad)

    np.testing.assert_allclose(run(True), run(False), rtol=1e-5, atol=1e-6)
