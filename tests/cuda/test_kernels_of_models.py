"""The paths of the GPU's norms, int8 products, recurrences and `concat` that the harness misses."""

import numpy as np
import pytest

import plait
from plait import nn
from plait.nn import functional as F
from support.devices import IS_SHIM
from support.gpus import GPU, launches, needs_gpu, on_gpu
from support.references import standardize
from support.trial import as_array, assert_close

pytestmark = needs_gpu


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["planes", "pixels"])
@pytest.mark.parametrize("pixels", [20, 36000])
def test_group_norm_with_a_large_mean(axes, pixels):
    # A pack of four channels spans two groups, and many pixels are summed in several chunks.
    x = (normal(2, 12, pixels) + 1e3 * np.arange(1, 3)[:, None, None]).astype(np.float32)
    weight, grad = normal(12).astype(np.float32), (normal(24, pixels) + 1).astype(np.float32)
    grad = grad.reshape(x.shape)
    inputs = [plait.permute_dims(on_gpu(x.transpose(axes).copy()), axes), *on_gpu([weight] * 2)]
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = F.group_norm(inputs[0], 2, *inputs[1:])
    actual = [result.detach(), *plait.grad(result, inputs, on_gpu(grad))]

    groups = x.astype(np.float64).reshape(2, 2, -1)
    n, h = standardize(groups, 2), (grad * weight[:, None].astype(np.float64)).reshape(groups.shape)
    projected = h - h.mean(2, keepdims=True) - n * (h * n).mean(2, keepdims=True)
    of_x = projected / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    n = n.reshape(x.shape)
    sums = [(grad * n).sum((0, 2)), grad.sum((0, 2), np.float64)]
    expected = [(n + 1) * weight[:, None], of_x.reshape(x.shape), *sums]
    for each, wanted in zip(actual, expected, strict=True):
        assert_close(as_array(each), wanted, 1e-5, "group norm")


@pytest.mark.parametrize(
    ("rows", "features", "outputs", "products"),
    [(1, 2064, 7, 0), (3, 48, 41, 0), (9, 48, 41, 0), (17, 2**15, 260, 2)],
)
def test_int8_weights(rows, features, outputs, products):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-1, 2, (rows, features)), rng.integers(-128, 128, (outputs, features))
    weight[:, :2] = -128, 127
    scale = 2.0 ** rng.integers(-3, 3, outputs)
    inputs = on_gpu(x), on_gpu(weight, "int8"), on_gpu(scale), on_gpu(scale)
    with launches() as lines:
        result = plait.compile(F.int8_linear)(*inputs)
    np.testing.assert_array_equal(result.numpy(), (x @ weight.T + 1) * scale)
    assert not IS_SHIM or sum(line.startswith("product") for line in lines) == products
    is_fused = "int8_product+multiply+add" in plait.compile(F.int8_linear).plan(*inputs)
    assert is_fused == (rows < 17)


@pytest.mark.parametrize(("layer", "dtype"), [(nn.LSTM, plait.bfloat16), (nn.GRU, plait.float16)])
def test_recurrences_multiply_in_16_bits_under_autocast(layer, dtype):
    model, x = layer(8, 16), plait.asarray(normal(5, 3, 8), "float32")

    def run(device):
        output, _ = model.to(device)(x.to(device))
        return [output.detach(), *plait.grad(output.astype("float32").sum(), model.parameters())]

    expected = run("cpu")
    with launches() as lines, plait.autocast(dtype):
        actual = run(GPU)
    for each, wanted in zip(actual, expected, strict=True):
        assert_close(as_array(each), as_array(wanted), 3e-2, layer.__name__)
    products = [line for line in lines if line.startswith("product")]
    assert not IS_SHIM or len(products) >= 10
    assert all("in 16 bits" in line for line in products)


@pytest.mark.parametrize("width", [8, 3])
def test_concat_takes_a_launch_for_32_pieces(width):
    array = np.arange(2 * 70 * 40 * 2 * 16, dtype=np.float32).reshape(2, 70, 40, 2, 16)
    whole = on_gpu(array)
    keys = [np.s_[:, ::-1, i % 8 : i % 8 + i % 11, :, :width] for i in range(36)]
    with launches() as lines:
        result = plait.concat([whole[key] for key in keys], axis=2)
    np.testing.assert_array_equal(result.numpy(), np.concatenate([array[key] for key in keys], 2))
    assert not IS_SHIM or len(lines) == 1
