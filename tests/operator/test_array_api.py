"""The array API standard's names, special values and inspection, with padding and einsum."""

import itertools

import numpy as np
import pytest

import plait
from plait.nn import functional as F
from support.devices import DEVICES

# The main namespace of 2024.12, less what is only for complex numbers and the wider unsigned ones.
NAMES = """
__array_api_version__ __array_namespace_info__ abs acos acosh add all any arange argmax argmin
argsort asarray asin asinh astype atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_to can_cast ceil clip
concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff divide e empty
empty_like equal exp expand_dims expm1 eye finfo flip float32 float64 floor floor_divide from_dlpack
full full_like greater greater_equal hypot iinfo inf int16 int32 int64 int8 isdtype isfinite isinf
isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan
negative newaxis nextafter nonzero not_equal ones ones_like permute_dims pi positive pow prod real
reciprocal remainder repeat reshape result_type roll round searchsorted sign signbit sin sinh sort
sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu
trunc uint8 unique_all unique_counts unique_inverse unique_values unstack var vecdot where zeros
zeros_like
"""
M = plait.ones((2, 3))


def test_the_namespace_is_whole():
    namespace = M.__array_namespace__(api_version=plait.__array_api_version__)
    assert [name for name in NAMES.split() if not hasattr(namespace, name)] == []


def awkward(dtype):
    info = np.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.tiny, 1 - info.epsneg, 1, 1 + info.eps, info.max]
    overflow = np.log(float(info.max)) + 0.5
    values = np.array([*edges, 2 * info.tiny, 1e-4, 0.414, 0.5, 2.415, 20, overflow, np.inf], dtype)
    return np.concatenate([values, -values, [np.nan]], dtype=dtype)


def assert_alike(actual, expected, dtype):
    """Within a few roundings, and with the same sign at zero."""
    info = np.finfo(dtype)
    with np.errstate(over="ignore"):
        expected = expected.astype(dtype)
    np.testing.assert_allclose(actual, expected, rtol=6 * info.eps, atol=info.smallest_subnormal)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
)
def test_unary_functions_over_the_whole_range(name, dtype, device):
    sweep = np.concatenate([np.linspace(-3, 3, 2001), np.geomspace(1e-30, 1e30, 999)])
    values = np.concatenate([awkward(dtype), sweep], dtype=dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("a", "arc", 1))(values.astype(np.float64))
    actual = getattr(plait, name)(plait.asarray(values, device=device))
    assert_alike(actual.numpy(), expected, dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["atan2", "hypot", "copysign"])
def test_binary_functions_over_the_whole_range(name, dtype, device):
    a, b = np.meshgrid(awkward(dtype), awkward(dtype))
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("at", "arct"))(a.astype(float), b.astype(float))
    actual = getattr(plait, name)(plait.asarray(a, device=device), plait.asarray(b, device=device))
    assert_alike(actual.numpy(), expected, dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nextafter_and_signbit_are_exact(dtype, device):
    info = np.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    drawn = np.frombuffer(np.random.default_rng(0).bytes(80_000), dtype)
    drawn = drawn[~np.isnan(drawn)]
    values = np.concatenate([awkward(dtype), powers, np.nextafter(powers, -powers), drawn])
    x = plait.asarray(values, device=device)
    np.testing.assert_array_equal(plait.signbit(x).numpy(), np.signbit(values))
    for target in np.array([-np.inf, 0, 1, np.inf, np.nan], dtype):
        with np.errstate(all="ignore"):
            expected = np.nextafter(values, target)
        np.testing.assert_array_equal(plait.nextafter(x, target).numpy(), expected, strict=True)


def test_every_bfloat16_leads_to_the_next():
    rising = (np.arange(0x7F81, dtype=np.uint32) << 16).view(np.float32)
    x = plait.asarray(rising, "bfloat16")
    np.testing.assert_array_equal(plait.nextafter(x[:-1], np.inf).numpy(), rising[1:])
    np.testing.assert_array_equal(plait.nextafter(x[1:], 0).numpy(), rising[:-1])


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_step_matches_the_eager_one(device):
    def step(x):
        image = F.pad(plait.atan2(plait.sinh(x), plait.acos(x)), (2, 1), "reflect")
        gram = plait.einsum("ik,jk", image, plait.roll(plait.sort(image), 1, 1))
        loss = plait.linalg.norm(plait.cumulative_prod(plait.pad(gram, (0, 1)), 1))
        return loss, *plait.grad(loss, [x])

    compiled = plait.compile(step)
    for _ in range(3):
        x = plait.rand((4, 9), dtype="float64", device=device, requires_grad=True)
        for actual, expected in zip(compiled(x), step(x), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-9)


def test_shift_operators():
    x = plait.asarray([-(2**63), -5, 2**63 - 1])
    assert (x >> 62).tolist() == [-2, -1, 1]
    assert (x >> 63).tolist() == [-1, -1, 0]
    assert (1 << plait.arange(3)).tolist() == [1, 2, 4]
    alias = x[1:2]
    alias <<= 2
    assert x[1].item() == -20


def test_limits_and_kinds_match_numpy():
    for name in ("float16", "float32", "float64"):
        for field in ("bits", "eps", "max", "min", "smallest_normal"):
            assert getattr(plait.finfo(name), field) == getattr(np.finfo(name), field)
    integers = plait.__array_namespace_info__().dtypes(kind="integral")
    assert list(integers) == ["uint8", "int8", "int16", "int32", "int64"]
    for name, dtype in integers.items():
        for field in ("bits", "max", "min"):
            assert getattr(plait.iinfo(dtype), field) == getattr(np.iinfo(name), field)
    for a, b in itertools.product(integers, repeat=2):
        assert plait.can_cast(a, b) == np.can_cast(a, b)
    assert not plait.can_cast(plait.int8, plait.float64)
    assert plait.isdtype(plait.bfloat16, ("bool", "real floating"))
    assert not plait.isdtype(plait.bool, ("numeric", plait.int8))


def test_result_type_is_that_of_a_sum():
    tensors = [
        plait.ones(1, dtype=name) for name in ("bool", "uint8", "int8", "float16", "float64")
    ]
    for a, b in itertools.product(tensors, [*tensors, True, 1, 1.5]):
        assert plait.result_type(a.dtype, b) == (a + b).dtype


def test_the_standard_keywords():
    x = plait.arange(6).reshape(2, 3)
    assert plait.astype(x, plait.int64, copy=False) is x
    for copy in (plait.astype(x, plait.int64, copy=True), plait.reshape(x, (6,), copy=True)):
        copy[...] = 0
    assert plait.concat([x, x[0]], axis=None).tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2]
    assert plait.sum(x * 20, dtype=plait.int8).item() == 300 - 256
    assert plait.prod(x, axis=1, dtype=None).tolist() == [0, 60]
    assert plait.linspace(0, 1, 4, endpoint=False).tolist() == [0, 0.25, 0.5, 0.75]
    assert plait.broadcast_shapes((2, 1), (), (3,)) == plait.empty((2, 3)).shape == (2, 3)
    assert plait.full_like(x, 7, device="cpu:1").tolist() == [[7] * 3] * 2
    for moved in (
        plait.ones_like(x, device="cpu:1"),
        plait.empty_like(x, device="cpu:1"),
        plait.astype(x, plait.int64, device="cpu:1"),
        x.to_device("cpu:1"),
    ):
        assert (moved.device, moved.dtype) == ("cpu:1", plait.int64)


@pytest.mark.parametrize("device", DEVICES)
def test_repeat_by_counts(device):
    x = plait.asarray([[1.0, 2.0, 3.0]], device=device, requires_grad=True)
    repeated = plait.repeat(x, plait.asarray([2, 0, 3]), axis=1)
    repeated.sum().backward()
    assert (repeated.tolist(), x.grad.tolist()) == ([[1, 1, 3, 3, 3]], [[2, 0, 3]])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [0, 9, (3,), [(1, 7)], np.array([[0, 8], [2, 0]])])
def test_pad_takes_the_forms_of_numpy(mode, widths):
    values = np.arange(3).reshape(1, 3)
    x = plait.asarray(values)
    padded = plait.pad(x, widths, mode)
    assert padded.tolist() == np.pad(values, widths, mode).tolist()
    padded[...] = 9
    assert x.tolist() == values.tolist()


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_keeps_images_channels_last(mode):
    images = plait.permute_dims(plait.ones((2, 5, 5, 3)), (0, 3, 1, 2))
    assert F.pad(images, (1, 1, 1, 1), mode).strides == (147, 1, 21, 3)


def test_einsum_multiplies_the_small_pair_first():
    """In the order written, the first product would take 4 terabytes."""
    column = plait.ones((2**20, 1))
    assert plait.einsum("ia,ja,jb->i", column, column, column)[0].item() == 2**20


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plait.einsum("ij,jk", M, M), ValueError, r"einsum: 'j' .*3 and 2.*'ij,jk'"),
        (lambda: plait.einsum("ij,jk", M), ValueError, "einsum: .*for 2 operands"),
        (lambda: plait.einsum("i", M), ValueError, "einsum: 'i' does not name the 2 axes"),
        (lambda: plait.einsum("ijk...", M), ValueError, "einsum: .*does not name"),
        (lambda: plait.einsum("i1", M), ValueError, "einsum: subscripts are letters"),
        (lambda: plait.einsum("ii", M[:1]), ValueError, "einsum: .*diagonal 'i'"),
        (lambda: plait.einsum("ij->ik", M), ValueError, "einsum: 'k' .*in no operand"),
        (lambda: plait.einsum("...j->j", M), ValueError, r"einsum: the result needs a '\.\.\.'"),
        (lambda: plait.einsum("i", [1]), TypeError, "einsum: each of 'operands' must be a Tensor"),
        (lambda: plait.pad(M, -1), ValueError, "pad: a width is negative"),
        (lambda: plait.pad(M, [(1, 1)] * 3), ValueError, r"pad: .*\(2, 3\)"),
        (lambda: plait.pad(M, 1, "mean"), ValueError, "pad: .*'wrap', not 'mean'"),
        (lambda: F.pad(M, (1, 1, 1)), ValueError, "pad: the widths come in pairs"),
        (lambda: F.pad(M, (3, 0), "reflect"), ValueError, "pad: .*at most 2 .*axis 1"),
        (lambda: F.pad(M, (-4, 2)), ValueError, "pad: it crops more than all of axis 1"),
        (lambda: F.pad(M, (1, 1), "reflect", 2), ValueError, "pad: .*takes no value"),
        (lambda: plait.repeat(M, plait.asarray([1, -1]), 0), ValueError, "repeat: .*negative"),
        (lambda: plait.roll(M, (1, 2)), ValueError, "roll: it needs one shift"),
        (lambda: plait.meshgrid(M), ValueError, "meshgrid: needs vectors"),
        (lambda: plait.reshape(M.T, 6, copy=False), ValueError, "reshape: .*no view"),
        (lambda: (plait.arange(2) << -1).numpy(), ValueError, "left_shift: .*negative"),
        (lambda: plait.finfo(plait.int8), TypeError, "finfo: int8"),
        (lambda: plait.iinfo(M), TypeError, "iinfo: float32"),
        (lambda: plait.isdtype(M.dtype, "float"), ValueError, "isdtype: .*'float'"),
        (lambda: M.__array_namespace__(api_version="1999.12"), ValueError, "'1999.12'"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("device", DEVICES)
def test_a_zero_quotient_or_product_has_its_sign(device):
    a, b = np.float32([-0.0, 0, 0.5, -0.5, 1]), np.float32([1, -1, -0.0, 2, -2])
    x, y = plait.asarray(a, device=device), plait.asarray(b, device=device)
    with np.errstate(all="ignore"):
        pairs = (x[:, None] // y[:2], a[:, None] // b[:2]), (plait.outer(x, y), np.outer(a, b))
    for found, expected in pairs:
        assert found.numpy().tobytes() == expected.tobytes()


def test_forms_that_the_standard_fixes():
    assert type(plait.unstack(M)) is tuple
    assert M[np.zeros(0, bool)].shape == (0, 3) and M[np.zeros((2, 0), bool)].shape == (0,)
    assert complex(M[0, 0]) == 1
    assert plait.nextafter(1.0, M * 2).tolist() == (M + 2**-23).tolist()
    found = plait.linspace(-7e16, 2.3e16, 304, endpoint=False, dtype=plait.float64)
    assert found.tolist() == np.linspace(-7e16, 2.3e16, 304, endpoint=False).tolist()


def test_from_dlpack_copies_as_asked():
    array = np.zeros(2)
    shared, own = (plait.from_dlpack(array, copy=copy) for copy in (False, True))
    moved = plait.from_dlpack(array, device="cpu:1")
    array += 1
    assert (shared.tolist(), own.tolist(), moved.tolist()) == ([1, 1], [0, 0], [0, 0])
    with pytest.raises(ValueError, match="copy=False"):
        plait.from_dlpack(array, device="cpu:1", copy=False)
