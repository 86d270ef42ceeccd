"""The layers beyond those of test_layers.py: their state, and the settings that they pass on."""

import pickle

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F
from support.devices import ACCELERATOR, DEVICES
from support.twins import as_arrays, assert_compiled_as_eager

SEQUENCES, IMAGES, VOLUMES = (2, 4, 6), (2, 4, 6, 6), (2, 4, 5, 6, 5)
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
SPACING = {"stride": 2, "padding": 1, "dilation": 3, "groups": 2}
AFFINE = {"weight": (4,), "bias": (4,)}
STATISTICS = {"running_mean": (4,), "running_var": (4,), "num_batches_tracked": ()}


def assert_same(actual, expected):
    for own, other in zip(as_arrays(actual), as_arrays(expected), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.parametrize(
    ("layer", "function", "shapes", "settings"),
    [
        (nn.MaxPool1d, F.max_pool1d, [SEQUENCES], {**WINDOW, "dilation": 2}),
        (nn.MaxPool3d, F.max_pool3d, [VOLUMES], {**WINDOW, "return_indices": True}),
        (nn.AvgPool1d, F.avg_pool1d, [SEQUENCES], {**WINDOW, "count_include_pad": False}),
        (nn.AvgPool3d, F.avg_pool3d, [VOLUMES], {**WINDOW, "divisor_override": 5}),
        (nn.AdaptiveAvgPool1d, F.adaptive_avg_pool1d, [SEQUENCES], {"output_size": 4}),
        (nn.AdaptiveAvgPool3d, F.adaptive_avg_pool3d, [VOLUMES], {"output_size": (2, None, 1)}),
        (nn.AdaptiveMaxPool1d, F.adaptive_max_pool1d, [SEQUENCES], {"output_size": 4}),
        (
            nn.AdaptiveMaxPool3d,
            F.adaptive_max_pool3d,
            [VOLUMES],
            {"output_size": 2, "return_indices": True},
        ),
        (nn.Upsample, F.interpolate, [IMAGES], {"size": 9, "mode": "bicubic", "align_corners": 1}),
        (nn.Upsample, F.interpolate, [IMAGES], {"scale_factor": 1.8, "recompute_scale_factor": 1}),
        (nn.PixelShuffle, F.pixel_shuffle, [IMAGES], {"upscale_factor": 2}),
        (nn.PixelUnshuffle, F.pixel_unshuffle, [IMAGES], {"downscale_factor": 3}),
        (nn.Dropout1d, F.dropout1d, [SEQUENCES], {"p": 0.3}),
        (nn.Dropout2d, F.dropout2d, [IMAGES], {}),
        (nn.Dropout3d, F.dropout3d, [IMAGES], {}),
        (nn.Hardtanh, F.hardtanh, [IMAGES], {"min_val": -0.5, "max_val": 0.2}),
        (nn.ELU, F.elu, [IMAGES], {"alpha": 2}),
        (nn.CELU, F.celu, [IMAGES], {"alpha": 2}),
        (nn.GLU, F.glu, [IMAGES], {"dim": 1}),
        *[
            (layer, getattr(F, layer.__name__.lower()), [IMAGES], {})
            for layer in (nn.ReLU6, nn.Hardsigmoid, nn.Hardswish, nn.SELU, nn.Mish, nn.LogSigmoid)
        ],
        (nn.Softsign, F.softsign, [IMAGES], {}),
        (nn.CosineSimilarity, F.cosine_similarity, [IMAGES] * 2, {"dim": 2, "eps": 9}),
        (nn.PairwiseDistance, F.pairwise_distance, [IMAGES] * 2, {"p": 1, "keepdim": True}),
        (nn.HuberLoss, F.huber_loss, [IMAGES] * 2, {"reduction": "sum", "delta": 0.4}),
        (nn.SmoothL1Loss, F.smooth_l1_loss, [IMAGES] * 2, {"reduction": "none", "beta": 0.4}),
        (nn.KLDivLoss, F.kl_div, [IMAGES] * 2, {"reduction": "batchmean", "log_target": True}),
        (nn.MarginRankingLoss, F.margin_ranking_loss, [IMAGES] * 3, {"margin": 0.4}),
        (
            nn.TripletMarginLoss,
            F.triplet_margin_loss,
            [IMAGES] * 3,
            {"margin": 2, "p": 3, "eps": 0.1, "swap": True, "reduction": "none"},
        ),
    ],
)
def test_a_layer_without_state_is_its_function(layer, function, shapes, settings):
    inputs = [4 * plait.randn(shape) for shape in shapes]
    made = pickle.loads(pickle.dumps(layer(**settings)))
    plait.manual_seed(1)
    actual = made(*inputs)
    plait.manual_seed(1)
    assert_same(actual, function(*inputs, **settings))
    assert repr(made).startswith(layer.__name__)


def test_the_losses_of_labels_pass_on_their_settings():
    x, y, weight, signs = plait.rand((2, 3)), plait.rand((2, 3)), plait.rand(3), np.array([1, -1])
    bce = nn.BCELoss(weight, reduction="sum")
    assert_same(bce(x, y), F.binary_cross_entropy(x, y, weight, "sum"))
    assert list(bce.state_dict()) == ["weight"]
    assert_same(
        nn.CosineEmbeddingLoss(0.3, reduction="none")(x, y, signs),
        F.cosine_embedding_loss(x, y, signs, 0.3, "none"),
    )
    arguments = (plait.randn((2, 2, 3)), np.array([[0, 1], [1, 1]]), (2, 2), (2, 2))
    assert_same(nn.CTCLoss(2, "none", True)(*arguments), F.ctc_loss(*arguments, 2, "none", True))


@pytest.mark.parametrize(
    ("layer", "function", "shape", "channels", "settings"),
    [
        (nn.Conv1d, F.conv1d, SEQUENCES, (6, 2), SPACING),
        (nn.Conv3d, F.conv3d, VOLUMES, (6, 4), {"padding": "same"}),
        (nn.ConvTranspose1d, F.conv_transpose1d, SEQUENCES, (4, 6), {}),
        (nn.ConvTranspose2d, F.conv_transpose2d, IMAGES, (4, 3), {**SPACING, "output_padding": 1}),
        (nn.ConvTranspose3d, F.conv_transpose3d, VOLUMES, (4, 3), SPACING),
    ],
)
def test_convolutions(layer, function, shape, channels, settings):
    made, x = layer(4, 6, 2, **settings), plait.randn(shape)
    assert made.weight.shape == (*channels, *[2] * (len(shape) - 2))
    bound = made.weight[0].size ** -0.5
    assert 0.8 * bound < abs(made.weight).max().item() <= bound
    with plait.no_grad():
        assert_same(made(x), function(x, made.weight, made.bias, **settings))
    assert list(layer(4, 6, 2, bias=False).state_dict()) == ["weight"]
    with pytest.raises(ValueError, match=f"{layer.__name__}: groups=4"):
        layer(4, 6, 2, groups=4)


@pytest.mark.parametrize(
    ("mode", "numpy_mode", "padding_layer"),
    [
        ("reflect", "reflect", nn.ReflectionPad2d),
        ("replicate", "edge", nn.ReplicationPad2d),
        ("circular", "wrap", nn.CircularPad2d),
        ("zeros", "constant", nn.ZeroPad2d),
    ],
)
def test_padding_modes_and_layers(mode, numpy_mode, padding_layer):
    x = plait.randn((2, 3, 4, 5))
    padded = np.pad(x.numpy(), [(0, 0), (0, 0), (0, 1), (2, 2)], numpy_mode)
    assert padding_layer((2, 2, 0, 1))(x).tolist() == padded.tolist()
    layer = nn.Conv2d(3, 2, (2, 3), padding="same", dilation=(1, 2), padding_mode=mode)
    assert plait.allclose(layer(x), F.conv2d(padded, layer.weight, layer.bias, dilation=(1, 2)))


def test_output_size_chooses_the_output_padding():
    layer, x = nn.ConvTranspose2d(4, 1, 3, stride=(2, 3), padding=1), plait.ones(IMAGES)
    assert layer(x).shape == (2, 1, 11, 16)
    assert layer(x, output_size=(12, 17)).shape == (2, 1, 12, 17)
    assert layer(x[0], output_size=(1, 11, 18)).shape == (1, 11, 18)
    with pytest.raises(ValueError, match="from 11 to 12"):
        layer(x, output_size=(13, 16))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda **to: nn.BatchNorm3d(4, **to), AFFINE | STATISTICS),
        (lambda **to: nn.GroupNorm(2, 4, **to), AFFINE),
        (lambda **to: nn.GroupNorm(2, 4, affine=False, **to), {}),
        (lambda **to: nn.InstanceNorm3d(4, **to), {}),
        (lambda **to: nn.InstanceNorm3d(4, 1e-5, 0.1, True, True, **to), AFFINE | STATISTICS),
        (lambda **to: nn.RMSNorm((6, 5), **to), {"weight": (6, 5)}),
        (lambda **to: nn.PReLU(4, **to), {"weight": (4,)}),
    ],
)
def test_state_has_pytorchs_keys_and_is_trained(make, shapes):
    layer = make(device=ACCELERATOR, dtype=plait.float64)
    assert [(key, each.shape) for key, each in layer.state_dict().items()] == list(shapes.items())
    x = plait.randn(VOLUMES, dtype=plait.float64, device=ACCELERATOR, requires_grad=True)
    (layer(x) * x).sum().backward()
    assert all(abs(each.grad).min().item() > 0 for each in (x, *layer.parameters()))


@pytest.mark.parametrize("device", DEVICES)
def test_instance_norm_follows_the_average_of_its_samples(device):
    layer = nn.InstanceNorm1d(4, momentum=0.25, track_running_stats=True, device=device)
    x = 3 + 2 * plait.randn(SEQUENCES, device=device)
    values = x.numpy()
    layer(x[:0])
    layer(x)
    mean, variance = 0.25 * values.mean((0, 2)), 0.75 + 0.25 * values.var(2, ddof=1).mean(0)
    np.testing.assert_allclose(layer.running_mean.numpy(), mean, rtol=1e-5)
    np.testing.assert_allclose(layer.running_var.numpy(), variance, rtol=1e-5)
    expected = (values[0] - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    np.testing.assert_allclose(layer.eval()(x[0]).numpy(), expected, rtol=1e-5, atol=1e-6)


def test_errors_name_the_layer():
    with pytest.raises(ValueError, match=r"BatchNorm3d: .*\(N, C, D, H, W\)"):
        nn.BatchNorm3d(4)(plait.ones(IMAGES))
    with pytest.raises(ValueError, match=r"InstanceNorm1d: .*3 axes"):
        nn.InstanceNorm1d(4)(plait.ones(IMAGES))
    with pytest.raises(ValueError, match="GroupNorm: num_groups=3"):
        nn.GroupNorm(3, 4)


def volume_model():
    return nn.Sequential(
        nn.Conv3d(4, 4, 3, padding=1), nn.BatchNorm3d(4), nn.Mish(), nn.MaxPool3d(2),
        nn.Dropout3d(0.2), nn.ConvTranspose3d(4, 8, 2, stride=2), nn.GroupNorm(2, 8), nn.PReLU(8),
        nn.AvgPool3d((4, 1, 1)), nn.Flatten(1, 2), nn.ConvTranspose2d(8, 4, 3, 2), nn.Hardswish(),
        nn.InstanceNorm2d(4, track_running_stats=True), nn.PixelShuffle(2),
        nn.Upsample(size=(5, 20), mode="bicubic"), nn.Flatten(1, 2), nn.Conv1d(5, 6, 3, 2),
        nn.GLU(1), nn.RMSNorm(9),
    )  # fmt: skip


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_step_trains_as_an_eager_one(device):
    def scenario(wrap):
        model = volume_model().to(device)
        optimizer = plait.optim.SGD(model.parameters(), lr=0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            output = model(x)
            loss = F.huber_loss(output, plait.ones_like(output))
            loss.backward()
            optimizer.step()
            return loss.detach()

        losses = [step(plait.randn(VOLUMES, device=device)) for _ in range(3)]
        return losses, model.state_dict()

    assert_compiled_as_eager(scenario, 1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_a_saved_graph_runs_as_the_model_does(training, tmp_path):
    model, x = volume_model(), plait.randn((3, *VOLUMES[1:]))
    plait.trace(model, x[:2], free_dims=[{0: "batch"}]).save(tmp_path / "model.plait")
    outcomes = []
    for each in (model, plait.Graph.load(tmp_path / "model.plait")):
        plait.manual_seed(1)
        outcomes.append([each.train(training)(x).detach(), each.eval()(x).detach()])
    assert_same(*outcomes)
