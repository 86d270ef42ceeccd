"""What the harness's cases leave open: each float32 algorithm over many geometries, and errors."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support import convolution
from support.devices import DEVICES


def run(x, weight, grad, device="cpu", **settings):
    """The result and both gradients."""
    x, weight = (plait.asarray(each, "float32", device, requires_grad=True) for each in (x, weight))
    result = F.conv2d(x, weight, **settings)
    grads = plait.grad(result, [x, weight], plait.asarray(grad, "float32", device))
    return [each.numpy() for each in (result.detach(), *grads)]


def check_exactly(rng, input_shape, weight_shape, **settings):
    """On small integers no algorithm rounds, so any wrong or missing term shows."""
    x, weight = rng.integers(-3, 4, input_shape), rng.integers(-3, 4, weight_shape)
    expected, gradients = convolution.conv2d_with_gradients(x, weight, **settings)
    grad = rng.integers(-3, 4, expected.shape)
    results = run(x, weight, grad, **settings)
    for actual, wanted in zip(results, (expected, *gradients(grad)), strict=True):
        np.testing.assert_array_equal(actual, wanted, f"{input_shape} {weight_shape} {settings}")


def check_a_random_geometry(rng, channels, groups):
    def draw(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    kernel, stride, padding, dilation = draw(1, 4), draw(1, 3), draw(0, 3), draw(1, 2)
    sizes = [
        max((k - 1) * d + 1 - 2 * p, 1) + extra
        for k, d, p, extra in zip(kernel, dilation, padding, draw(0, 12), strict=True)
    ]
    inputs, outputs = rng.choice(channels, 2).tolist()
    check_exactly(
        rng,
        (rng.integers(1, 4), groups * inputs, *sizes),
        (groups * outputs, inputs, *kernel),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@pytest.mark.parametrize(
    ("channels", "groups"),
    [([1, 3, 8, 21], 1), ([3, 16, 32, 48], 1), ([1, 2, 8], 3), ([1], 16)],
    ids=["narrow", "wide", "grouped", "depthwise"],
)
def test_random_geometries(channels, groups):
    rng = np.random.default_rng(0)
    for _ in range(60):
        check_a_random_geometry(rng, channels, groups)


@pytest.mark.parametrize("padding", [0, 1, (2, 0), 3])
@pytest.mark.parametrize(
    ("input_shape", "outputs"),
    [((2, 32, 9, 12), 48), ((5, 64, 21, 19), 32), ((33, 32, 3, 4), 160)],
)
def test_wide_3x3_kernels(input_shape, outputs, padding):
    weight_shape = (outputs, input_shape[1], 3, 3)
    check_exactly(np.random.default_rng(0), input_shape, weight_shape, padding=padding)


def test_a_deep_3x3_kernel_rounds_little():
    rng = np.random.default_rng(0)
    x, weight, grad = (
        rng.standard_normal(shape, np.float32).astype(np.float64)
        for shape in [(4, 256, 8, 8), (256, 256, 3, 3), (4, 256, 8, 8)]
    )
    expected, gradients = convolution.conv2d_with_gradients(x, weight, padding=1)
    results = run(x, weight, grad, padding=1)
    for actual, wanted in zip(results, (expected, *gradients(grad)), strict=True):
        assert np.std(actual - wanted) < 1e-6 * np.std(wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_non_finite_value_reaches_just_the_sums_that_hold_it(value, channels, device):
    x, grad = np.ones((2, channels, 12, 12)), np.ones((2, channels, 10, 10))
    weight = np.ones((channels, channels, 3, 3))
    x[1, 2, 5, 6] = grad[0, 1, 3, 4] = value
    with np.errstate(invalid="ignore"):
        expected, gradients = convolution.conv2d_with_gradients(x, weight)
        expected = (expected, *gradients(grad))
    for actual, wanted in zip(run(x, weight, grad, device), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("channels", [3, 32])
def test_reruns_are_bit_identical(channels):
    rng = np.random.default_rng(0)
    shapes = [(8, channels, 20, 20), (32, channels, 3, 3), (8, 32, 18, 18)]
    arrays = [rng.standard_normal(shape) for shape in shapes]
    for first, second in zip(run(*arrays), run(*arrays), strict=True):
        np.testing.assert_array_equal(first, second)


def test_the_gradient_of_the_bias_is_a_wide_sum():
    # Each addend is too small to change a float32 total that has taken the first.
    grad = np.ones((1, 2, 1000, 1000), np.float32)
    grad[:, :, 0, 0] = 2**25 + 4
    bias = plait.zeros(2, requires_grad=True)
    F.conv2d(plait.zeros((1, 1, 1000, 1000)), plait.zeros((2, 1, 1, 1)), bias).backward(grad)
    np.testing.assert_array_equal(bias.grad.numpy(), grad.sum((0, 2, 3), float).astype("f"))


@pytest.mark.parametrize("images", [(32, 130, 130), (1, 514, 1026)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (1, 32), (16, 16)])
def test_the_gradient_of_the_weight_stays_accurate_over_many_pixels(inputs, outputs, images):
    # Adding these one by one in float32 ends 0.4% off.
    weight = plait.zeros((outputs, inputs, 3, 3), requires_grad=True)
    F.conv2d(plait.full((images[0], inputs, *images[1:]), 0.1), weight).sum().backward()
    np.testing.assert_allclose(weight.grad.numpy(), 0.1 * 2**19, rtol=5e-4)


@pytest.mark.parametrize(
    ("input_shape", "settings"),
    [
        ((45, 2, 30, 30), {"padding": 1}),
        ((2, 2, 301, 200), {"padding": 2, "dilation": 2}),
        ((2, 2, 500, 301), {"padding": 1, "stride": 2}),
        ((1, 2, 3, 20000), {"padding": 2}),
    ],
)
def test_many_pixels_of_few_channels(input_shape, settings):
    check_exactly(np.random.default_rng(0), input_shape, (3, 2, 3, 3), **settings)


@pytest.mark.parametrize("stride", [2, (1, 2), (2, 1)])
@pytest.mark.parametrize("channels", [1, 3, 12])
def test_strided_pointwise_kernels(channels, stride):
    check_exactly(
        np.random.default_rng(0), (3, channels, 20, 8), (24, channels, 1, 1), stride=stride
    )


def test_only_needed_gradients_are_computed():
    def gradient_calls(tracks_input, tracks_weight):
        x = plait.ones((1, 2, 4, 4), requires_grad=tracks_input)
        weight = plait.ones((2, 2, 3, 3), requires_grad=tracks_weight)
        before = plait._C.testing.operator_calls()
        F.conv2d(x, weight).sum().backward()
        after = plait._C.testing.operator_calls()
        return [name for name in after if name.startswith("conv2d_") and after[name] > before[name]]

    assert gradient_calls(False, True) == ["conv2d_weight_gradient"]
    assert gradient_calls(True, False) == ["conv2d_input_gradient"]


def test_more_shapes_than_the_cache_of_plans_holds():
    weight = plait.ones((1, 1, 1, 2))
    for width in [*range(2, 530), 2, 3]:
        assert F.conv2d(plait.ones((1, 1, 1, width)), weight).sum().item() == 2 * (width - 1)


@pytest.mark.parametrize("channels", [2, 16])
def test_settings_far_larger_than_the_images(channels):
    far = 2**31 - 1
    x, weight = np.ones((1, channels, 2, 2)), np.ones((channels, channels, 1, 1))
    result, x_grad, weight_grad = run(
        x, weight, np.ones((1, channels, 3, 3)), stride=far, padding=far, dilation=far
    )
    np.testing.assert_array_equal(result[0, 0], [[0, 0, 0], [0, channels, 0], [0, 0, 0]])
    np.testing.assert_array_equal(x_grad[0, 0], [[channels, 0], [0, 0]])
    np.testing.assert_array_equal(weight_grad, weight)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "settings", "message"),
    [
        ((5, 5), (2, 3, 3, 3), {}, r"has shape \(5, 5\)"),
        ((1, 3, 5, 5), (2, 3, 3), {"padding": "same"}, r"weight must be .*\(2, 3, 3\)"),
        ((1, 4, 5, 5), (2, 3, 3, 3), {}, "takes 3 channels, but the input has 4"),
        ((1, 6, 5, 5), (3, 3, 3, 3), {"groups": 2}, "3 output channels do not divide into 2"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"groups": 0}, "groups must be positive, got 0"),
        ((1, 3, 5, 2), (2, 3, 3, 3), {}, "spans 3 .* only 2"),
        ((1, 3, 5, 5), (2, 3, 0, 3), {}, r"size must be .* got \(0, 3\)"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"stride": (1, 0)}, r"stride .* got \(1, 0\)"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"stride": (1, 1, 1)}, "stride must be one integer or two"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"dilation": 2**62}, "dilation must be from 1 to"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"padding": -1}, r"padding .* got \(-1, -1\)"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"padding": 2**31 - 1}, "too (large|many)|overflow"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"padding": "full"}, "got 'full'"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"padding": "same", "stride": 2}, "needs a stride of 1"),
        ((1, 3, 5, 5), (2, 3, 3, 3), {"bias": np.ones(3, "f")}, r"bias must have shape \(2,\)"),
    ],
)
def test_bad_arguments(input_shape, weight_shape, settings, message):
    with pytest.raises(ValueError, match=f"^conv2d: .*({message})"):
        F.conv2d(plait.ones(input_shape), plait.ones(weight_shape), **settings)


@pytest.mark.parametrize("dtypes", [("int32", "int32"), ("float32", "float64")])
def test_bad_dtypes(dtypes):
    with pytest.raises(TypeError, match=f"^conv2d: .*{dtypes[1]}"):
        F.conv2d(*(plait.ones((1, 1, 1, 1), dtype=dtype) for dtype in dtypes))
