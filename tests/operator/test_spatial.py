"""The corners of the functions on sequences, images and volumes that the harness does not reach."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support import spatial
from support.devices import DEVICES

SEQUENCES, IMAGES, VOLUMES = (plait.ones((2, 4, 3, 3, 3)[:ndim]) for ndim in (3, 4, 5))
KERNEL = plait.ones((4, 4, 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.conv1d(IMAGES, plait.ones((4, 4, 2))), r"conv1d: .*3 axes.*\(2, 4, 3, 3\)"),
        (lambda: F.conv1d(SEQUENCES, KERNEL), "conv1d: the weight must have 3 axes"),
        (lambda: F.conv1d(SEQUENCES, KERNEL[:, :1, 0]), "takes 1 channels, but .* 4"),
        (lambda: F.conv1d(SEQUENCES, KERNEL[..., 0], padding="full"), "conv1d: .*'full'"),
        (lambda: F.conv3d(VOLUMES, plait.ones((1, 4, 4, 1, 1))), "conv3d: .*spans 4 .*only 3"),
        (lambda: F.conv3d(VOLUMES, VOLUMES, stride=(1, 2)), r"each of 3 axes, got \(1, 2\)"),
        (lambda: F.conv3d(VOLUMES, VOLUMES, None, (2, 1, 1), "same"), "stride of 1"),
        (lambda: F.conv_transpose2d(IMAGES, KERNEL, output_padding=1), "less than stride"),
        (lambda: F.conv_transpose2d(IMAGES, KERNEL, padding=2), "from 3 to 0"),
        (lambda: F.conv_transpose2d(IMAGES, KERNEL, groups=3), "groups"),
        (lambda: F.conv_transpose2d(IMAGES, KERNEL, stride=2**40), "stride must be from 1"),
        (lambda: F.conv_transpose2d(IMAGES, KERNEL, plait.ones(1)), r"bias .*\(4,\)"),
        (lambda: F.max_pool3d(VOLUMES, (4, 1, 1)), "max_pool3d: .*spans 4"),
        (lambda: F.avg_pool1d(SEQUENCES, 0), "avg_pool1d: kernel_size"),
        (lambda: F.interpolate(IMAGES), "interpolate: .*either size or scale_factor"),
        (lambda: F.interpolate(IMAGES, 2, 2), "either size or scale_factor"),
        (lambda: F.interpolate(IMAGES, (2, 2, 2)), "3 values for the 2 spatial axes"),
        (lambda: F.interpolate(IMAGES, scale_factor=0.1), "would become 0"),
        (lambda: F.interpolate(IMAGES, scale_factor=float("nan")), "scale_factor .*nan"),
        (lambda: F.interpolate(IMAGES, 2, mode="linear"), "'linear' takes an input with 3 axes"),
        (lambda: F.interpolate(IMAGES, 2, mode="lanczos"), "not 'lanczos'"),
        (lambda: F.interpolate(IMAGES, 2, align_corners=False), "align_corners"),
        (lambda: F.pixel_shuffle(IMAGES, 3), "pixel_shuffle: .*multiple of 9"),
        (lambda: F.pixel_unshuffle(IMAGES, 0), "pixel_unshuffle: .*positive factor"),
        (lambda: F.group_norm(IMAGES, 3), "group_norm: .*received 3"),
        (lambda: F.group_norm(IMAGES, 2, plait.ones(2)), r"weight .*\(4,\)"),
        (lambda: F.instance_norm(SEQUENCES[..., :1]), "more than one value"),
        (lambda: F.instance_norm(IMAGES, use_input_stats=False), "running_mean"),
        (lambda: F.rms_norm(IMAGES, 4), r"rms_norm: .*\(4,\)"),
        (lambda: F.normalize(IMAGES, eps=-1), "normalize: eps"),
        (lambda: F.dropout1d(IMAGES), "dropout1d: .*2 or 3 axes"),
        (lambda: F.dropout3d(VOLUMES, 1.5, training=False), "dropout3d: .*1.5"),
    ],
)
def test_errors_name_the_function_and_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_dtypes_are_checked_and_follow_autocast():
    with pytest.raises(TypeError, match=r"conv_transpose2d: .*float64"):
        F.conv_transpose2d(IMAGES, KERNEL, plait.ones(4, dtype="float64"))
    with pytest.raises(TypeError, match=r"interpolate: .*uint8"):
        F.interpolate(IMAGES.astype("uint8"), 5, mode="bilinear")
    with plait.autocast("bfloat16"):
        x = F.conv3d(VOLUMES, plait.ones((4, 4, 2, 2, 2)), plait.ones(4))
        x = F.conv_transpose3d(x, plait.ones((4, 2, 2, 2, 2)), plait.ones(2))
        x = F.prelu(F.group_norm(x, 2, plait.ones(2)), plait.ones(2))
        assert F.rms_norm(x, 3, plait.ones(3)).dtype == plait.bfloat16


@pytest.mark.parametrize("device", DEVICES)
def test_the_first_tie_or_nan_of_a_volume_wins(device):
    values = np.random.default_rng(0).integers(0, 3, (2, 3, 4, 5, 4)).astype(np.float32)
    values[0, 0, 1:3, 2:4, 1] = np.nan
    x = plait.asarray(values, device=device, requires_grad=True)
    pooled, indices = F.max_pool3d(x, 3, 2, 1, return_indices=True)
    expected = spatial.pool(values, 3, "max", 3, 2, 1, return_indices=True)
    np.testing.assert_array_equal(pooled.detach().numpy(), expected[0])
    np.testing.assert_array_equal(indices.numpy(), expected[1])
    pooled.sum().backward()
    wins = expected[1].reshape(2, 3, -1, 1) == np.arange(80)
    np.testing.assert_array_equal(x.grad.numpy(), wins.sum(2).reshape(values.shape))


@pytest.mark.parametrize("dilation", [(2, 1, 1), (1, 2, 1)])
def test_a_window_of_only_padding_has_no_winner(dilation):
    padding = [each - 1 for each in dilation]
    pooled, indices = F.max_pool3d(
        plait.ones((1, 1, 1, 1)), dilation, 1, padding, dilation, return_indices=True
    )
    assert (pooled.item(), indices.item()) == (-np.inf, -1)


def test_none_keeps_a_length_in_adaptive_pooling():
    assert F.adaptive_avg_pool3d(plait.ones((2, 3, 4, 5)), (None, 0, None)).shape == (2, 3, 0, 5)


@pytest.mark.parametrize("device", DEVICES)
def test_nearest_resizes_masks_of_any_dtype(device):
    mask = np.arange(6, dtype=np.uint8).reshape(1, 1, 2, 3)
    resized = F.interpolate(plait.asarray(mask, device=device), scale_factor=(3, 2))
    np.testing.assert_array_equal(resized.numpy(), mask.repeat(3, 2).repeat(2, 3), strict=True)


def test_nearest_stays_exact_on_a_long_axis():
    # Every sample is at an odd place, and float32 has none of those above 2^24.
    signal = plait.zeros((1, 1, 3000 * 8194), dtype="uint8")
    signal[..., 4097::8194] = 1
    assert F.interpolate(signal, 3000, mode="nearest-exact").min().item() == 1


def test_a_result_of_the_same_size_is_a_copy():
    x = plait.ones((1, 2, 3, 3))
    for result in (F.interpolate(x, 3), F.pixel_shuffle(x, 1), F.pixel_unshuffle(x, 1)):
        result[...] = 0
    assert x.min().item() == 1


def test_a_graph_resizes_to_the_free_size_of_another_input():
    def merge(coarse, fine):
        return F.interpolate(coarse, fine.shape[2:], mode="bilinear") + fine

    examples = plait.ones((1, 2, 2, 3)), plait.ones((1, 2, 4, 5))
    graph = plait.trace(merge, *examples, free_dims=[{2: "low"}, {2: "high"}])
    inputs = plait.randn((1, 2, 3, 3)), plait.randn((1, 2, 7, 5))
    np.testing.assert_array_equal(graph(*inputs).numpy(), merge(*inputs).numpy())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "shape", "leading"),
    [
        (F.dropout1d, (20, 30, 4), 2),
        (F.dropout1d, (600, 4), 1),
        (F.dropout2d, (20, 30, 2, 3), 2),
        (F.dropout2d, (20, 30, 4), 2),
        (F.dropout3d, (20, 30, 2, 2, 2), 2),
        (F.dropout3d, (600, 2, 2, 2), 1),
    ],
)
def test_channels_are_dropped_whole(device, function, shape, leading):
    plait.manual_seed(0)
    x = plait.ones(shape, device=device, requires_grad=True)
    result = function(x, 0.75)
    result.sum().backward()
    channels = result.detach().numpy().reshape(*shape[:leading], -1)
    assert (channels == channels[..., :1]).all()
    assert set(channels.flat) == {0, 4}
    assert 0.68 < np.mean(channels == 0) < 0.82
    assert (channels != channels[:1]).any()
    np.testing.assert_array_equal(x.grad.numpy(), result.detach().numpy())
    state = plait.get_random_state()
    assert function(x, 0.75, training=False) is x
    assert plait.get_random_state() == state
