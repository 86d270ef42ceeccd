"""Each fusion is reached, and gives what eager mode and the program without it give."""

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import DEVICES
from support.twins import as_arrays, assert_compiled_as_eager

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])


def kernels(plan):
    """The names of a plan's kernels, without the copies that pin a GPU's addresses."""
    lines = [line for line in plan.splitlines() if line.startswith(" ") and " pin(" not in line]
    return [line.split(" = ")[-1].split("(")[0].strip() for line in lines]


def check(name, function, *arguments, tolerance=1e-4):
    """Compares `function` eagerly with pass `name` on and off, and returns its kernels when on."""
    expected = as_arrays(function(*arguments))
    for disabled in [name], []:
        compiled = plait.compile(function, disabled_passes=disabled)
        for own, other in zip(as_arrays(compiled(*arguments)), expected, strict=True):
            np.testing.assert_allclose(own, other, tolerance, tolerance, strict=True)
    return kernels(compiled.plan(*arguments))


def randn(*shape, dtype="float32", nonfinite=False):
    x = plait.randn(shape, dtype=dtype)
    if nonfinite and x.size > 0:
        flat = x.reshape(-1)
        flat[x.size // 3], flat[-1] = float("nan"), float("inf")
    return x


def images(*shape, **options):
    """Channels-last, as a convolution's result is."""
    return plait.permute_dims(randn(shape[0], *shape[2:], shape[1], **options), (0, 3, 1, 2))


@DTYPES
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    # Loops, the library, packed factors, several bands, a vector, and no sum at all.
    [(2, 3, 5), (70, 33, 45), (205, 300, 512), (4101, 4, 257), (3000, 5, 1), (50, 0, 60)],
)
@pytest.mark.parametrize("nonfinite", [False, True])
def test_a_matmul_fuses_with_the_formula_after_it(rows, depth, columns, nonfinite, dtype):
    def function(x, weight, bias, other):
        return (
            F.gelu(F.linear(x, weight.T, bias)) + other[:, ::2],
            plait.where(other[::-1, :columns] > 0, x @ weight, bias) * 0.5,
        )

    x, weight = (
        randn(rows, depth, dtype=dtype, nonfinite=nonfinite),
        randn(depth, columns, dtype=dtype),
    )
    arguments = x * 0.1, weight, randn(columns, dtype=dtype), randn(rows, 2 * columns, dtype=dtype)
    names = check("fuse_epilogues", function, *arguments)
    assert [name.split("+")[0] for name in names] == ["linear", "matmul"]


@pytest.mark.parametrize("size", [3, 48])
@pytest.mark.parametrize("shared", [False, True])
def test_a_batched_matmul_fuses_with_a_formula(size, shared):
    def function(a, b, mask):
        return plait.tanh((a @ b) * 0.25 + mask)

    b = randn(7, size) if shared else randn(2, 3, 7, size)
    names = check("fuse_epilogues", function, randn(2, 3, size, 7), b, randn(2, 1, size, size))
    assert names == ["matmul+multiply+add+tanh"]


def test_a_gradient_in_its_inputs_layout_fuses_with_a_formula():
    def function(x, weight):
        hidden = F.relu(x)
        return plait.grad((hidden @ weight).sum(), x)

    x = randn(256, 260).T.requires_grad_()
    names = check("fuse_epilogues", function, x, randn(256, 256))
    assert "matmul+relu+elementwise_derivative" in names


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: ((y := a @ b), y + 1),
        lambda a, b: (y := a @ b) + y.T,
        lambda a, b: (a @ b)[1:] * 2,
        lambda a, b: (a @ b) > 0,
        lambda a, b: (a @ b) + plait.stack([a, b]),
        lambda a, b: (a @ b) + F.softmax(a, -1),
        lambda a, b: (a[:0] @ b) + 1,
        lambda a, b: (a.astype("int64") @ b.astype("int64")) + 1,
    ],
)
def test_a_result_that_a_formula_cannot_replace_is_stored(function):
    assert "matmul" in check("fuse_epilogues", function, randn(9, 9) * 3, randn(9, 9) * 3)


def test_a_scaled_factor_of_one_element_keeps_its_offset():
    x, weights = plait.randn((32, 1)), plait.arange(5.0).reshape(5, 1)
    check("sum_products", lambda x, weights: x @ (2 * (weights + 1)[3:4]), x, weights)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_integers_cast_through_float32_still_round(dtype):
    def function(x):
        return x.astype("float32").astype(dtype)

    check("fuse_elementwise", function, plait.arange(4) + 2**24, tolerance=0)


def test_formulas_do_not_move_across_writes():
    def function(a, b):
        state = a.copy()
        product, square = a @ b, state * state
        state[0] += 1
        return product + state, square.sum()

    assert {"matmul", "sum"} <= set(check("fuse_epilogues", function, randn(9, 9), randn(9, 9)))


@pytest.mark.parametrize(
    ("channels", "options", "dtype"),
    [
        (32, {"padding": 1}, "float32"),
        (16, {}, "float32"),
        (16, {"stride": 2, "padding": 1}, "float32"),
        (6, {"groups": 2}, "float32"),
        (5, {"padding": 1}, "float64"),
    ],
    ids=["winograd", "direct", "strided", "library", "unfolded"],
)
@pytest.mark.parametrize("nonfinite", [False, True])
def test_a_convolution_and_its_gradient_fuse_with_formulas(channels, options, dtype, nonfinite):
    def function(x, weight, bias, residual):
        y = F.conv2d(F.relu(x), weight, bias, **options)
        y = F.relu(y + residual[..., : y.shape[2], : y.shape[3]])
        return y.detach(), plait.grad((y * y).sum(), x)

    x = images(5, channels, 11, 13, dtype=dtype, nonfinite=nonfinite).requires_grad_()
    weight = randn(channels, channels // options.get("groups", 1), 3, 3, dtype=dtype) * 0.1
    others = randn(channels, dtype=dtype), images(5, channels, 11, 13, dtype=dtype)
    names = check("fuse_epilogues", function, x, weight, *others)
    assert {"conv2d+add+relu", "conv2d_input_gradient+elementwise_derivative"} <= set(names)


@DTYPES
@pytest.mark.parametrize("shape", [(6, 5, 7, 3), (40, 131, 5, 5), (0, 4, 2, 2)])
@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("nonfinite", [False, True])
def test_batch_norm_fuses_with_relu_and_a_residual(shape, affine, nonfinite, dtype):
    def function(x, seed, *parameters):
        y = F.relu(F.batch_norm(x, None, None, *parameters[:2], training=True))
        z = F.relu(F.batch_norm(y, None, None, *parameters[2:], training=True) + x)
        return z.detach(), plait.grad((z * seed).sum(), [x, *parameters])

    x = images(*shape, dtype=dtype, nonfinite=nonfinite).requires_grad_()
    parameters = [randn(shape[1], dtype=dtype).requires_grad_() for _ in range(4 * affine)]
    names = check("fuse_kernels", function, x, images(*shape, dtype=dtype), *parameters)
    if x.size > 0:
        assert {"batch_norm+relu", "batch_norm+add+relu"} <= set(names)
        assert names.count("elementwise_derivative+batch_norm_backward") == 1


def test_a_bias_that_changes_before_backward_does_not_move_the_relus_gradient():
    def function(x, weight, bias, seed):
        bias = bias * 1
        y = F.relu(F.batch_norm(x, None, None, weight, bias, training=True))
        bias[1:] += 1
        return plait.grad((y * seed).sum(), x), bias

    x = randn(50, 4).requires_grad_()
    names = check("fuse_kernels", function, x, randn(4), randn(4), randn(50, 4))
    assert {"batch_norm+relu", "batch_norm_backward"} <= set(names)


@DTYPES
def test_layer_norms_gradient_fuses_with_the_residuals_gradient(dtype):
    def function(x, weight):
        hidden = plait.sin(x)
        return plait.grad(((hidden + F.layer_norm(hidden, (21,), weight)) ** 2).sum(), x)

    x = randn(9, 21, dtype=dtype).requires_grad_()
    names = check("fuse_kernels", function, x, randn(21, dtype=dtype))
    assert any(name.startswith("layer_norm_backward+") for name in names)


def test_recomputing_fused_kernels_changes_no_bit():
    def run(**options):
        plait.manual_seed(0)
        model = nn.Sequential()
        for _ in range(4):
            model.extend([nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1)])
            model.extend([nn.BatchNorm2d(8), nn.ReLU()])
        optimizer = optim.SGD(model.parameters(), 0.1)

        @plait.compile(**options)
        def step(x):
            optimizer.zero_grad()
            (model(x) ** 2).mean().backward()
            optimizer.step()

        x = images(8, 8, 12, 12)
        step(x)
        return step.memory(x), kernels(step.plan(x)), as_arrays(model.state_dict())

    free, names, expected = run()
    _, more_names, actual = run(memory_limit=free.peak_bytes - free.activation_bytes * 6 // 10)
    for name in "conv2d+relu", "batch_norm+relu":
        assert more_names.count(name) > names.count(name) == 4
    for own, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(own, other)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [2, 9], ids=["large weight", "small weight"])
@pytest.mark.parametrize("affine", [False, True])
def test_a_folded_batch_norm_follows_its_weights_and_statistics(device, size, affine):
    plans = []

    def scenario(wrap):
        model = nn.Sequential(
            nn.Conv2d(4, 6, 3, padding=1, bias=affine, groups=2),
            nn.BatchNorm2d(6, affine=affine),
            nn.ReLU(),
        ).to(device)
        x = plait.randn((2, 4, size, size), device=device)
        infer = wrap(model.eval())
        results = []
        with plait.no_grad():
            for _ in range(3):
                for each in model.state_dict().values():
                    if each.ndim > 0:
                        each += plait.rand(each.shape, device=device)
                results.append(infer(x))
            if infer is not model:
                plans.append(kernels(infer.plan(x)))
                assert infer.compile_count == 1
        return results

    assert_compiled_as_eager(scenario, 1e-4)
    assert_compiled_as_eager(scenario, 1e-4, disabled_passes=["fold_batch_norm"])
    folded, static, unfolded, _ = plans
    assert folded == static
    assert "batch_norm+relu" in unfolded
    assert any("fold_weight" in name for name in folded) == (size == 9)
    assert ("batch_norm+relu" in folded) == (size == 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_folding_under_autocast(device, dtype):
    def scenario(wrap):
        model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)).to(device).eval()
        model[1].running_var[...] = 3
        model[1].running_mean[...] = 0.5
        with plait.no_grad(), plait.autocast(getattr(plait, dtype)):
            return wrap(model)(plait.randn((2, 4, 13, 13), device=device)).astype("float32")

    assert_compiled_as_eager(scenario, 2e-2)


@DTYPES
def test_batch_norm_folds_only_where_nothing_else_needs_the_convolution(dtype):
    def normalize(y, statistics):
        return F.batch_norm(y, statistics[0], statistics[1] ** 2 + 0.1, training=False)

    def changes_weight(x, weight, statistics):
        weight = weight * 2
        y = F.conv2d(x, weight)
        weight[0] += 1
        return normalize(y, statistics), weight

    def differentiates(x, weight, statistics):
        x = x.detach().requires_grad_()
        return plait.grad((normalize(F.conv2d(x, weight), statistics) ** 2).sum(), x)

    x = images(2, 3, 12, 12, dtype=dtype, nonfinite=True)
    arguments = x, images(5, 3, 3, 3, dtype=dtype), randn(2, 5, dtype=dtype)
    for function, folds in [
        (lambda x, w, s: normalize(F.conv2d(x, w), s), True),
        (lambda x, w, s: normalize(F.conv2d(x[:0], w), s), False),
        (lambda x, w, s: ((y := F.conv2d(x, w)), normalize(y, s)), False),
        (lambda x, w, s: normalize(F.conv2d(x, w)[1:], s), False),
        (changes_weight, False),
        (differentiates, False),
    ]:
        assert ("batch_norm" not in check("fold_batch_norm", function, *arguments)) == folds


@pytest.mark.parametrize("reducer", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300, 301), None),
        ((700, 30), 1),
        ((90, 100), 1),
        ((3, 500, 7), 1),
        ((300, 400), 0),
    ],
)
@pytest.mark.parametrize("nonfinite", [False, True])
def test_a_reduction_fuses_with_the_formula_before_it(reducer, shape, axis, nonfinite):
    def function(x, y):
        return getattr(plait, reducer)((x - y[::2]) * x, axis)

    arguments = randn(*shape, nonfinite=nonfinite), randn(2 * shape[-1])
    names = check("fuse_prologues", function, *arguments, tolerance=0)
    assert names == [f"subtract+multiply+{reducer}"]


def test_prologues_of_other_dtypes_and_views():
    def function(x):
        return (
            (x > 0).sum(),
            (x.astype("float64") * 3).reshape(6, 5, 40).mean(1),
            plait.exp(x.T).sum(0),
            plait.sin(x)[7:].sum(),
            plait.cos(x[:0]).sum(0),
        )

    names = check("fuse_prologues", function, randn(30, 40))
    assert {"greater+sum", "multiply+mean", "exp+sum", "sin+sum", "sum"} <= set(names)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: plait.permute_dims(a @ b, (0, 2, 1, 3)).reshape(2, 50, -1), ["matmul+copy"]),
        (lambda a, b: plait.ascontiguousarray((a @ b).reshape(6, 50, 45).mT), ["matmul+copy"]),
        (lambda a, b: plait.ascontiguousarray(plait.concat([a, a], 2).mT), ["concat+copy"]),
        (
            lambda a, b: F.relu(plait.permute_dims(a @ b, (0, 2, 1, 3)).reshape(2, 50, -1)),
            ["matmul+copy+relu"],
        ),
        # An axis that is split, a batch that would go innermost, and only a part.
        (lambda a, b: plait.ascontiguousarray((a @ b).reshape(-1, 9, 5).mT), ["matmul", "copy"]),
        (lambda a, b: plait.permute_dims(a @ b, (2, 3, 0, 1)).reshape(-1), ["matmul", "copy"]),
        (lambda a, b: plait.ascontiguousarray((a @ b)[1].mT), ["matmul", "copy"]),
    ],
)
def test_a_value_is_made_in_the_layout_that_it_is_copied_to(function, expected):
    a, b = randn(2, 3, 50, 8, nonfinite=True), randn(2, 3, 8, 45)
    assert check("choose_layouts", function, a, b) == expected


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32"])
@pytest.mark.parametrize("device", DEVICES)
def test_formulas_of_constants_are_folded(dtype, device):
    def function(x):
        constant = plait.full((3,), 7, dtype=dtype, device=device) * 3 + 1
        constant = plait.sqrt(constant.astype("float32")) * (constant > 0)
        return x + constant, x * constant

    assert check("simplify", function, plait.randn((3,), device=device)) == ["add", "multiply"]


@DTYPES
@pytest.mark.parametrize("device", DEVICES)
def test_a_fused_product_is_rounded_before_it_is_added(dtype, device):
    a, b = plait.randn((2, 100), dtype=dtype, device=device)
    difference = plait.compile(lambda a, b, product: a * b - product)(a, b, a * b)
    assert not difference.numpy().any()


def test_equal_convolutions_merge():
    x, weight = plait.randn((1, 3, 8, 8)), plait.randn((4, 3, 3, 3))
    twice = plait.compile(lambda x: F.conv2d(x, weight, padding=1) * F.conv2d(x, weight, padding=1))
    assert twice.plan(x).count("conv") == 1
    np.testing.assert_allclose(twice(x).numpy(), F.conv2d(x, weight, padding=1).numpy() ** 2, 1e-5)


def test_a_constant_that_fails_raises_in_the_call():
    compiled = plait.compile(lambda x: x + plait.ones_like(x) // plait.zeros_like(x))
    x = plait.arange(3)
    compiled.plan(x)
    with pytest.raises(ZeroDivisionError):
        compiled(x).numpy()
