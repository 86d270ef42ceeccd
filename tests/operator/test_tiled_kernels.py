"""The CPU's tiled kernels against float64, at seeded random sizes that cross their blocks' edges.

`make test` runs this file at several thread counts, and with each set of instructions.
"""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F

DTYPES = pytest.mark.parametrize("dtype", [plait.float32, plait.bfloat16], ids=str)


def check(function, shapes, dtype, roundings=1, arrange=lambda x: x, least_scale=0):
    """The result and all gradients, eager and compiled."""
    inputs = [arrange(plait.randn(shape).astype(dtype)) for shape in shapes]
    cotangent = plait.randn(function(*inputs).shape).astype(dtype)

    def results(dtype):
        leaves = [x.astype(dtype).detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        return [y.detach(), *plait.grad(y, leaves, cotangent.astype(y.dtype))]

    plait.manual_seed(1)
    expected = [x.numpy() for x in results(plait.float64)]
    tolerance = roundings * (2**-8 if dtype == plait.bfloat16 else 1e-5)
    for run in results, plait.compile(results):
        plait.manual_seed(1)
        for index, (got, exact) in enumerate(zip(run(dtype), expected, strict=True)):
            got, slack = (
                got.astype(plait.float64).numpy(),
                tolerance * max(abs(exact).max(), least_scale),
            )
            np.testing.assert_allclose(got, exact, 0, slack, err_msg=f"{index} of {shapes}")


@DTYPES
@pytest.mark.parametrize("seed", range(40))
def test_products(seed, dtype):
    choose = random.Random(seed).choice
    m, k, n = (choose([1, 2, 5, 8, 17, 64, 131]) for _ in range(3))
    m, k, n = choose([(m, k, n), (m + 600, k, n), (m, k + 4200, n), (m, k + 250, n + 1030)])
    if seed % 2:
        return check(F.linear, [(m, k), (n, k), (n,)], dtype)
    return check(lambda a, b: a.mT @ b, [(k, m), (k, n)], dtype)


@DTYPES
@pytest.mark.parametrize("seed", range(60))
def test_convolutions(seed, dtype):
    choose = random.Random(seed).choice
    groups = choose([1, 1, 1, 3, 20, 150])
    widths = [1] if groups > 3 else [1, 3, 17, 32, 48, 144][: 6 if groups == 1 else 4]
    inputs, outputs = choose(widths), choose(widths)
    kernel = choose([(3, 3), (3, 3), (1, 1), (2, 5), (7, 1)])
    stride, dilation, padding = choose([1, 1, 2, 3]), choose([1, 1, 1, 4]), choose([0, 1, 2])
    sizes = [
        (k - 1) * dilation + n
        for k, n in zip(kernel, choose([(1, 2), (7, 9), (30, 23), (2, 333)]), strict=True)
    ]
    check(
        lambda x, w, b: F.conv2d(x, w, b, stride, padding, dilation, groups),
        [
            (choose([1, 2, 5]), groups * inputs, *sizes),
            (groups * outputs, inputs, *kernel),
            (groups * outputs,),
        ],
        dtype,
    )


@DTYPES
@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((5, 1, 21, 40), (30, 1, 4, 40), {}),
        ((2, 3, 130, 97), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((3, 3, 50, 70), (47, 3, 16, 16), {"stride": 16}),
        ((2, 2, 33, 35), (64, 2, 5, 5), {"stride": (7, 1), "dilation": (1, 3), "padding": 9}),
        ((2, 1, 1, 70001), (33, 1, 1, 101), {"stride": 8, "padding": (0, 20)}),
        ((9, 40, 4, 4), (50, 40, 4, 4), {}),
        ((2, 24, 15, 15), (24, 1, 7, 7), {"groups": 24, "padding": 3}),
    ],
)
def test_convolutions_with_large_filters(images, filters, options, dtype):
    check(lambda x, w: F.conv2d(2 * x, w, **options), [images, filters], dtype)


@DTYPES
@pytest.mark.parametrize(("features", "outputs"), [(300, 1), (5, 1), (3, 3)])
def test_narrow_layers_with_an_epilogue(features, outputs, dtype):
    shapes = [(1500, features), (outputs, features), (outputs,), (1500, outputs)]
    check(lambda x, w, b, skip: F.linear(x, w, b) + skip, shapes, dtype, 2)


@DTYPES
@pytest.mark.parametrize("channels", [(32, 48), (144, 80)])
def test_winograd_with_an_epilogue(channels, dtype):
    inputs, outputs = channels
    shapes = [(3, inputs, 15, 18), (outputs, inputs, 3, 3), (3, outputs, 15, 18)]
    check(lambda x, w, skip: F.conv2d(x, w, padding=1) + skip, shapes, dtype, 2)


@DTYPES
@pytest.mark.parametrize("seed", range(24))
def test_attention(seed, dtype):
    choose = random.Random(seed).choice
    queries, keys, width = choose([1, 7, 101, 300]), choose([5, 101, 256, 601]), choose([7, 16, 80])
    heads, key_heads = choose([(1, 1), (4, 1), (4, 2)])
    options = {
        "is_causal": choose([False, True]),
        "dropout_p": choose([0, 0.3]),
        "enable_gqa": True,
    }
    mask = choose([None, plait.rand((keys,)) < 0.8])
    shapes = [(1, heads, queries, width), (1, key_heads, keys, width), (1, key_heads, keys, 24)]
    check(
        lambda *x: F.scaled_dot_product_attention(*x, mask, **options),
        shapes,
        dtype,
        6,
        least_scale=1,
    )


@DTYPES
def test_attention_within_packed_samples(dtype):
    places = plait.arange(700)
    starts = plait.asarray(np.repeat([0, 3, 290, 291, 650], [3, 287, 1, 359, 50]))
    mask = (places >= starts[:, None]) & (places <= places[:, None])

    def attend(*inputs):
        if inputs[0].dtype == plait.float64:
            return F.scaled_dot_product_attention(*inputs, mask, enable_gqa=True)
        return F.bounded_attention(*inputs, starts, places)

    check(attend, [(1, 4, 700, 16), (1, 2, 700, 16), (1, 2, 700, 16)], dtype, 6, least_scale=1)


@DTYPES
@pytest.mark.parametrize("rows", [1, 6, 100])
def test_int8_weights(rows, dtype):
    weight = plait.randint(-127, 128, (150, 301)).astype(plait.int8)
    check(lambda x, scale: F.int8_linear(x, weight, scale), [(rows, 301), (150,)], dtype, 3)


@DTYPES
def test_the_loss_of_a_linear_layer_in_several_chunks(dtype):
    target = plait.where(plait.rand(5000) < 0.1, -100, plait.randint(0, 33, (5000,)))

    def loss(x, weight):
        if x.dtype == plait.float64:
            return F.cross_entropy(F.linear(x, weight), target)
        return F.linear_cross_entropy(x, weight, target)

    check(loss, [(5000, 9), (33, 9)], dtype, 6)


def test_the_loss_of_a_linear_layer_never_holds_all_logits():
    x, weight = plait.randn((4096, 8), requires_grad=True), plait.randn((30000, 8))
    step = plait.compile(lambda y: F.linear_cross_entropy(x, weight, y).backward())
    assert step.memory(plait.zeros(4096, dtype=plait.int64)).peak_bytes < 4096 * 30000


@pytest.mark.parametrize("keys", [37, 300])
def test_attention_drops_what_dropout_would(keys):
    shapes = [(2, 3, 50, 8), (2, 3, keys, 8), (2, 3, keys, 8)]
    inputs = [plait.randn(each, dtype=plait.float64, requires_grad=True) for each in shapes]
    query, key, value = inputs

    def derivatives(attend):
        plait.manual_seed(3)
        result = attend()
        first = plait.grad((result**2).sum(), inputs, retain_graph=True)
        (slope,) = plait.grad((result**2).sum(), [query], create_graph=True)
        return [result.detach(), *first, *plait.grad((slope**2).sum(), inputs), plait.rand(3)]

    fused = derivatives(lambda: F.scaled_dot_product_attention(*inputs, dropout_p=0.4, scale=1))
    plain = derivatives(lambda: F.dropout(F.softmax(query @ key.mT, -1), 0.4) @ value)
    for got, expected in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-9, 1e-9)


def as_channels_last(x):
    if x.ndim < 3:
        return x
    pixels = plait.moveaxis(x, 1, -1)
    return plait.moveaxis(pixels.reshape(-1).reshape(pixels.shape), -1, 1)


def plain_group_norm(x, weight, bias):
    rows = x.reshape((len(x), 3, -1))
    normal = (rows - rows.mean(2, keepdims=True)) / plait.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return normal.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]


@DTYPES
@pytest.mark.parametrize("arrange", [lambda x: x, as_channels_last], ids=["planes", "pixels"])
@pytest.mark.parametrize("batch", [1, 8])
def test_group_norm(batch, arrange, dtype):
    def normalize(x, weight, bias):
        if x.dtype == plait.float64:
            return plain_group_norm(x, weight, bias)
        return F.group_norm(x, 3, weight, bias)

    check(normalize, [(batch, 39, 41, 43), (39,), (39,)], dtype, 1, arrange)


@DTYPES
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: F.rms_norm(x, (301,), w),
        lambda x, w: F.layer_norm(x, (301,), w, w),
        lambda x, w: F.batch_norm(x, None, None, w, w, training=True),
        lambda x, w: F.softmax(x * w, 0),
        lambda x, w: F.log_softmax(x + w, 1),
        lambda x, w: F.cross_entropy(x + w, plait.arange(700) % 301, label_smoothing=0.1),
        lambda x, w: F.avg_pool2d((x + w).reshape((4, 43, 35, 35)), 3, 2),
    ],
)
def test_kernels_of_rows(function, dtype):
    check(function, [(700, 301), (301,)], dtype, 8)


def test_batch_norm_takes_in_relu6():
    def function(x, weight, bias):
        return F.relu6(F.batch_norm(x, None, None, 4 * weight, bias, training=True))

    check(function, [(4, 19, 9, 9), (19,), (19,)], plait.float32, 1, as_channels_last)
    x = as_channels_last(plait.randn((4, 19, 9, 9))).requires_grad_()
    ones = plait.ones(19)
    plan = plait.compile(lambda x: plait.grad(function(x, ones, ones), [x], x.detach())).plan(x)
    assert "batch_norm+relu6" in plan
    assert "elementwise_derivative+batch_norm_backward" in plan


@DTYPES
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(("batch", "units"), [(3, 21), (37, 200), (2, 400)])
def test_recurrences(layer, batch, units, dtype):
    narrow = layer(8, units).to(dtype)
    wide = layer(8, units).to(plait.float64)
    wide.load_state_dict(narrow.state_dict())
    check(lambda x: (wide if x.dtype == plait.float64 else narrow)(x)[0], [(9, batch, 8)], dtype, 6)
    x = plait.randn((9, batch, 8)).astype(dtype)
    got, exact = (
        plait.grad(each(x.astype(each.weight_hh_l0.dtype))[0].sum(), [each.weight_hh_l0])[0]
        for each in (narrow, wide)
    )
    slack = (2**-6 if dtype == plait.bfloat16 else 1e-5) * abs(exact).max().item()
    np.testing.assert_allclose(got.astype(plait.float64).numpy(), exact.numpy(), 0, slack)


def adapted(x, weight, bias, down, up):
    return F.linear(x, weight, bias) + 0.3 * F.linear(F.linear(x, down), up)


@DTYPES
@pytest.mark.parametrize(
    ("rows", "features", "rank"), [(40, 33, 5), (700, 2500, 16), (16, 9001, 3)]
)
def test_sums_of_products(rows, features, rank, dtype):
    shapes = [(2, rows, features), (70, features), (70,), (rank, features), (70, rank)]
    check(adapted, shapes, dtype, 3)


def test_autocast_keeps_no_copy_of_a_weight_and_no_product_of_an_adapter():
    shapes = [(64, 96), (80, 96), (80,), (8, 96), (80, 8)]
    inputs = [plait.randn(each) for each in shapes]
    function = plait.autocast(plait.bfloat16)(adapted)
    compiled = plait.compile(function)
    expected = adapted(*inputs).numpy()
    got = compiled(*inputs).astype(plait.float32).numpy()
    np.testing.assert_allclose(got, expected, 0, 2**-6 * abs(expected).max())
    if "PLAIT_SIMD" not in os.environ and "amx_bf16" not in Path("/proc/cpuinfo").read_text():
        assert "product_sum" in compiled.plan(*inputs)
        assert "bfloat16[80, 96]" not in compiled.plan(*inputs)


@pytest.mark.skipif(os.environ.get("PLAIT_SIMD") not in ("avx2", "none"), reason="no limit is set")
def test_a_limit_on_vector_code_outlasts_the_first_products():
    for dtype in plait.float32, plait.bfloat16:
        x = plait.ones((64, 64), dtype=dtype)
        assert (x @ x)[0, 0].item() == 64
    assert plait._C.testing.widest_tile() == 16
