"""The kernels that call cuBLASLt and cuDNN, in cases that the operator harness lacks."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support import convolution
from support.devices import IS_SHIM
from support.gpus import needs_gpu, needs_shim, on_gpu
from support.processes import run_python

pytestmark = needs_gpu
needs_cudnn = pytest.mark.skipif(IS_SHIM, reason="the shim's cuDNN computes nothing")


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.fixture
def tf32():
    plait.cuda.set_tf32(True)
    yield
    plait.cuda.set_tf32(False)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_one_shape_at_every_alignment(dtype):
    x, weight, bias = small_integers(24, 32), small_integers(16, 32), small_integers(16)

    def shifted(array, offset):
        memory = on_gpu(np.concatenate([np.zeros(offset), array.ravel()]), dtype)
        return memory[offset:].reshape(array.shape)

    for offsets in [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 1), (4, 4, 4), (0, 0, 0)]:
        result = F.linear(*map(shifted, (x, weight, bias), offsets))
        np.testing.assert_array_equal(result.numpy(), x @ weight.T + bias, str(offsets))


def test_a_plan_takes_each_call_s_own_bias():
    x, weight = on_gpu(np.zeros((8, 8))), on_gpu(np.zeros((8, 8)))
    biases = [on_gpu(np.full(8, value)) for value in (1, 2)]
    results = [F.linear(x, weight, bias) for bias in biases]
    assert [np.unique(result.numpy()).tolist() for result in results] == [[1], [2]]


@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
def test_factors_and_their_gradients_in_any_order_of_axes(axes):
    a, b, grad = small_integers(3, 5, 8), small_integers(3, 8, 6), small_integers(3, 5, 6)
    factors = [
        plait.permute_dims(on_gpu(x.transpose(axes).copy()), np.argsort(axes).tolist())
        for x in (a, b)
    ]
    result = factors[0].requires_grad_() @ factors[1].requires_grad_()
    actual = [result.detach(), *plait.grad(result, factors, on_gpu(grad))]
    expected = [a @ b, grad @ b.swapaxes(1, 2), a.swapaxes(1, 2) @ grad]
    for each, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(each.numpy(), wanted)


def test_a_split_sum_of_halves_is_not_rounded_in_parts():
    # bfloat16 rounds the first half's 4097 to 4096.
    a = np.repeat([1.0, -1.0], 4096)[None].repeat(16, 0)
    a[:, 0] = 2
    result = on_gpu(a, "bfloat16") @ on_gpu(np.ones((8192, 16)), "bfloat16")
    np.testing.assert_array_equal(result.numpy(), np.ones((16, 16)))


def test_a_length_too_great_for_cublas_raises():
    long = plait.broadcast_to(on_gpu([1]), (2**31 + 1,))
    with pytest.raises(ValueError, match=r"matmul: .*2147483649"):
        (long @ long).item()


FINE = 1 + 2.0**-16


def fine_product():
    return (on_gpu(np.full((256, 256), FINE)) @ on_gpu(np.eye(256))).numpy()


def fine_convolution():
    weight = np.zeros((64, 64, 3, 3))
    weight[:, :, 1, 1] = np.eye(64)
    return F.conv2d(on_gpu(np.full((4, 64, 16, 16), FINE)), on_gpu(weight), padding=1).numpy()


@pytest.mark.parametrize(
    "compute", [fine_product, pytest.param(fine_convolution, marks=needs_cudnn)]
)
def test_float32_keeps_its_digits_until_tf32_is_allowed(compute, request):
    assert np.unique(compute()).tolist() == [FINE]
    request.getfixturevalue("tf32")
    assert np.unique(compute()).tolist() == [1]


@needs_shim
def test_bfloat16_products_run_on_a_gpu_that_cublas_has_none_for():
    script = """
        import plait
        x = plait.asarray([[1, 2], [3, 4]], "bfloat16", "cuda")
        print(plait.nn.functional.linear(x, x, x[0]).tolist())
    """
    result = run_python(script, SHIM_CAPABILITY="75", PLAIT_CUDA_LOG_PLANS="1")
    assert result.stdout == "[[6.0, 13.0], [12.0, 27.0]]\n", result.stderr
    assert "cuBLASLt has no algorithm" in result.stderr


def test_more_shapes_than_the_cache_of_plans_holds():
    ones = on_gpu(np.ones(4200))
    sums = [ones[:length] @ ones[:length] for length in [*range(1, 4200), 1, 2]]
    assert [each.item() for each in sums[-5:]] == [4197, 4198, 4199, 1, 2]


def convolve(x, weight, grad, dtype="float32", **settings):
    x, weight = (on_gpu(each, dtype, requires_grad=True) for each in (x, weight))
    result = F.conv2d(x, weight, **settings)
    grads = plait.grad(result, [x, weight], on_gpu(grad, dtype))
    return [each.numpy() for each in (result.detach(), *grads)]


@needs_cudnn
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_convolutions_repeat_bit_for_bit(dtype):
    arrays = [normal(64, 16, 20, 20), normal(16, 16, 3, 3), normal(64, 16, 18, 18)]
    for first, second in zip(convolve(*arrays, dtype), convolve(*arrays, dtype), strict=True):
        np.testing.assert_array_equal(first, second)


def test_convolution_with_settings_that_overflow_32_bits():
    settings = dict.fromkeys(["stride", "padding", "dilation"], 2**31 - 1)
    arrays = [np.ones(shape) for shape in [(1, 2, 2, 2), (2, 2, 1, 1), (1, 2, 3, 3)]]
    result, x_grad, weight_grad = convolve(*arrays, **settings)
    np.testing.assert_array_equal(result[0, 0], [[0, 0, 0], [0, 2, 0], [0, 0, 0]])
    np.testing.assert_array_equal(x_grad[0, 0], [[2, 0], [0, 0]])
    np.testing.assert_array_equal(weight_grad, arrays[1])


def test_convolution_of_unaligned_operands():
    x, weight = small_integers(2, 8, 6, 6), small_integers(8, 8, 3, 3)

    def shifted(array):
        pixels = array.transpose(0, 2, 3, 1)
        memory = on_gpu(np.concatenate([[0], pixels.ravel()]), "float16")
        return plait.permute_dims(memory[1:].reshape(pixels.shape), (0, 3, 1, 2))

    for operands in [(on_gpu(x, "float16"), on_gpu(weight, "float16")), map(shifted, (x, weight))]:
        np.testing.assert_array_equal(F.conv2d(*operands).numpy(), convolution.conv2d(x, weight))
