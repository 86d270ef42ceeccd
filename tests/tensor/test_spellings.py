"""PyTorch's spellings give NumPy's values, eagerly, compiled and in graphs."""

import copy
import inspect
import json
import pickle
import re

import numpy as np
import pytest

import plait
from plait import nn
from plait._spellings.table import TABLE, Place
from plait.nn import functional as F
from support.processes import run_python
from support.spellings import ARRAYS, EXPRESSIONS, evaluate, leaves, variables

X = plait.asarray([[1.0, 5.0, 2.0], [4.0, 0.0, 6.0]])
TRACEABLE = [each for each in EXPRESSIONS if each.is_traceable]


def name_of(expression):
    return expression.pytorch[:50]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def assert_agrees(found, expected):
    if isinstance(found, tuple | list):
        assert len(found) == len(expected)
        for each, wanted in zip(found, expected, strict=True):
            assert_agrees(each, wanted)
        return
    values = found.numpy() if isinstance(found, plait.Tensor) else found
    assert np.shape(values) == np.shape(expected)
    np.testing.assert_allclose(np.float64(values), np.float64(expected), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=name_of)
def test_values(expression):
    expected = eval(expression.numpy, {"np": np, "softmax": softmax, **ARRAYS})
    assert_agrees(evaluate(expression.pytorch, plait, variables(plait)), expected)


def results_and_gradients(function):
    inputs = variables(plait)
    results = leaves(function(*inputs.values()))
    tracked = [each.astype("float32").sin().sum() for each in results if each.requires_grad]
    if tracked:
        sum(tracked).backward()
    gradients = [each.grad if each.grad is not None else each * 0 for each in inputs.values()]
    return [*results, *gradients]


@pytest.mark.parametrize("expression", TRACEABLE, ids=name_of)
def test_compiled_and_traced(expression):
    def function(*tensors):
        values = dict(zip(ARRAYS, tensors, strict=True))
        return tuple(leaves(evaluate(expression.pytorch, plait, values)))

    expected = results_and_gradients(function)
    graph = plait.trace(function, *variables(plait).values())
    for other in plait.compile(function), plait.compile(function, static=True), graph:
        found = results_and_gradients(other)
        assert [each.dtype for each in found] == [each.dtype for each in expected]
        assert_agrees(found, [each.numpy() for each in expected])


def test_an_in_place_method_may_read_what_it_overwrites():
    def square_and_add(x):
        y = x.clone()
        return y.addcmul_(y, y.view(2, 3))

    for function in square_and_add, plait.trace(square_and_add, X):
        x = X.clone().requires_grad_()
        function(x).sum().backward()
        assert_agrees(x.grad, 1 + 2 * X.numpy())


def test_each_function_written_for_pytorch_has_an_expression():
    used = set(re.findall(r"\w+", " ".join(each.pytorch for each in EXPRESSIONS)))
    rows = [row for row in TABLE if "_spellings" in row.source.__name__]
    names = {
        item.split("=")[0] for row in rows if row.places != Place.CUDA for item in row.names.split()
    }
    unused = {name for name in names if not {name, f"{name}_"} & used}
    assert unused == {"__contains__", "pin_memory", "load"}


@pytest.mark.parametrize(
    "code",
    [
        "x.view(x.size(0), -1).sum(dim=0) / x.size(0)",
        "x.view(x.size()[0] * 2, 3, 2).squeeze(0).permute(2, 0, 1).contiguous()",
        "x.reshape(x.numel()) * x.size().numel() + x.view(x.size).sum()",
        "torch.cat(x.repeat(2, 1, 1).chunk(2), dim=1)",
        "torch.stack(x.chunk(2, -1)) + x.split([1, x.size(0) - 1])[1].sum()",
        "x.gather(2, x.max(dim=2, keepdim=True).indices).expand(-1, -1, 4)",
        "x.new_zeros(x.size(0), 3, 4).scatter_(2, x.argmax(2, True), 1).mul_(x)",
        "x.narrow(0, 1, x.size(0) - 1).unflatten(2, (2, 2)).std(dim=0)",
        "x[:1].expand_as(x).masked_fill(x > 0, 0) + torch.arange(x.size(0)).view(-1, 1, 1)",
    ],
)
def test_a_free_length(code):
    def function(x):
        return evaluate(code, plait, {"x": x})

    graph = plait.trace(function, plait.zeros((3, 3, 4)), free_dims={0: "batch"})
    x = plait.randn((5, 3, 4))
    assert_agrees(graph(x), function(x).numpy())


def test_axis_and_positions_keep_numpys_results():
    a = X.numpy()
    assert_agrees(X.max(axis=1), a.max(1))
    assert_agrees(X.min(1, keepdims=True), a.min(1, keepdims=True))
    assert_agrees((X.max((0, 1)), X.max(None), plait.max(X, 1)), (6, 6, a.max(1)))
    assert_agrees((X.std(), X.std(0), X.var(axis=1)), (a.std(), a.std(0), a.var(1)))
    assert_agrees((plait.sort(X, 0), X.sort(axis=0)), [np.sort(a, 0)] * 2)
    assert_agrees((plait.split(X, 3, 1), X.split(3, axis=1)), [np.split(a, 3, 1)] * 2)
    with pytest.raises(ValueError, match="squeeze"):
        X.squeeze(axis=0)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x.max(1)", TypeError, r"write x.max\(axis=1\) for the values, or x.max\(dim=1\)"),
        ("x.min(-1)", TypeError, r"x.min\(axis=-1\)"),
        ("x.std(axis=1, keepdim=True)", TypeError, "use one pair"),
        ("x.sort(dim=1, keepdims=True)", TypeError, "use one pair"),
        (
            "x.sum(dim=1, keep=True)",
            TypeError,
            r"^sum\(dim=None, .*\) got an unexpected .* 'keep'$",
        ),
        ("x.sum(axis=1, keep=True)", TypeError, r"^sum\(.*\) got an unexpected .* 'keep'$"),
        ("x.sum(dim=1, axis=1)", TypeError, "unexpected keyword argument 'axis'"),
        ("x.sum(dim=1.5)", TypeError, "^sum: .* must be an int"),
        ("x.softmax()", TypeError, r"^softmax\(dim, dtype=None\) missing .* 'dim'$"),
        ("x.gather(i, 1)", TypeError, "^gather: 'index' must be a Tensor, not int$"),
        ("torch.sum([1, 2])", TypeError, "^sum: '.*' must be a Tensor, not "),
        ("torch.chunk([1, 2], 2)", TypeError, "^chunk: 'input' must be a Tensor, not list$"),
        ("torch.cat(x, x)", TypeError, "must be"),
        ("torch.zeros()", TypeError, "needs a shape"),
        ("torch.zeros(2, 3.0)", TypeError, "must be an int or a sequence of ints"),
        ("torch.randint(0, 5)", TypeError, r"\(high, size\)"),
        ("torch.rand(2, generator=0)", TypeError, "must be a plait.Generator, not int"),
        ("torch.Tensor(x.shape)", TypeError, "could be a shape or values"),
        ("x.size(2)", IndexError, r"dim 2 is out of range for the shape \(2, 3\)"),
        ("x.repeat(2)", ValueError, "use repeat_interleave"),
        ("x.gather(1, k)", ValueError, r"index of shape \(5,\) must lie within"),
        ("x[:1].gather(1, i)", ValueError, "must lie within"),
        ("x.narrow(1, 2, 2)", IndexError, "do not fit"),
        ("x.mm(z)", ValueError, "needs 2 and 2 dimensions"),
        ("z.bmm(z.mT[:1])", ValueError, "batches"),
        ("x.masked_fill(n, 0)", TypeError, "must hold bools"),
        ("n.exp_()", TypeError, "float32 result cannot be written"),
        ("n[0].lt_(n)", ValueError, "does not fit"),
        ("x.relu_()", RuntimeError, "leaf"),
        ("x.unsqueeze_(0)", RuntimeError, "leaf"),
        ("x.to(1.5)", TypeError, "expected a device, a dtype or a tensor"),
        ("x.backward(keep=True)", TypeError, r"^backward\(gradient=None, .*\) got an .* 'keep'$"),
        ("x.item(0)", TypeError, r"^item\(\) cannot be called with \(int\)$"),
        ("torch.asarray()", TypeError, r"^asarray\(data, .*, \*, copy=None\) cannot be called"),
        ("torch.manual_seed(seed='1')", TypeError, r"^manual_seed\(seed\) .* \(seed=str\)$"),
        ("torch.device([0])", TypeError, r"^Device\(name\) .* \(a list of \(int\)\)$"),
        ("torch.nonzero(x, 1, 2)", TypeError, r"^nonzero\(x\) cannot be called"),
        ("setattr(x, 'grad', 1)", TypeError, "^this attribute cannot be int$"),
    ],
)
def test_a_wrong_call_gets_one_line(code, error, message):
    with pytest.raises(error, match=message) as caught:
        evaluate(code, plait, variables(plait))
    assert "\n" not in str(caught.value)


def test_size_is_still_a_number():
    assert X.size == 6 and X.size * 2 == 12 and hash(X.size) == 6 and f"{X.size}" == "6"
    assert json.dumps(X.size) == "6" and np.zeros(X.size).shape == plait.zeros(X.size).shape
    assert type(pickle.loads(pickle.dumps(X.size))) is type(copy.deepcopy(X.size)) is int
    assert (X.size(), X.T.size()) == ((2, 3), (3, 2))


def test_a_spelling_has_a_name_and_pickles_by_it():
    for function in plait.cat, plait.relu, plait.topk, plait.Tensor.permute:
        assert pickle.loads(pickle.dumps(function)) is function
    assert list(inspect.signature(plait.cat).parameters) == ["tensors", "dim"]


def test_a_star_import_leaves_int_and_float_alone():
    names = {}
    exec("from plait import *", names)
    assert "cat" in names and "int" not in names and "float" not in names


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda x: x.normal_(1, 2), 1, 4),
        (lambda x: x.uniform_(-1, 3), 1, 16 / 12),
        (lambda x: x.exponential_(2), 0.5, 0.25),
        (lambda x: x.bernoulli_(0.25), 0.25, 3 / 16),
        (lambda x: x.random_(1, 4), 2, 2 / 3),
        (lambda x: plait.normal(x + 1, 2), 1, 4),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_moments_of_draws(draw, mean, variance, dtype):
    plait.manual_seed(0)
    values = np.float64(draw(plait.zeros(100_000, dtype=dtype)).numpy())
    assert (values.mean(), values.var()) == pytest.approx((mean, variance), rel=0.03)


def test_grad_modes():
    with plait.inference_mode():
        assert not plait.is_grad_enabled()
        with plait.set_grad_enabled(True):
            assert plait.is_grad_enabled()
        assert not plait.is_grad_enabled()
    for decorator in plait.set_grad_enabled(False), plait.no_grad, plait.inference_mode:
        assert not decorator(plait.is_grad_enabled)()
        assert plait.is_grad_enabled()
    plait.set_grad_enabled(False)
    was_enabled = plait.is_grad_enabled()
    plait.set_grad_enabled(True)
    assert not was_enabled


def test_autocast_by_device_type():
    with plait.autocast(device_type="cpu"):
        assert (X @ X.T).dtype is plait.bfloat16 and plait.is_autocast_enabled()
    with plait.autocast("cpu", plait.half):
        assert (X @ X.T).dtype is plait.float16
    with plait.autocast("cuda"):
        assert (X @ X.T).dtype is (plait.half if plait.cuda.is_available() else plait.float)


def test_load_takes_map_location(tmp_path):
    plait.save({"x": X}, tmp_path / "weights")
    loaded = plait.load(tmp_path / "weights", map_location="cpu:1", weights_only=True)["x"]
    assert loaded.device == "cpu:1" and loaded.tolist() == X.tolist()


def test_a_modules_shorthands():
    layer = nn.Linear(2, 2)
    for name in "half", "bfloat16", "double", "float":
        assert getattr(layer, name)().cpu() is layer
        assert layer.weight.dtype is getattr(plait, name)
    assert layer.to(X.double(), memory_format=plait.channels_last).bias.dtype is plait.double


def test_a_member_may_have_a_shorthands_name():
    model = nn.Module()
    model.double = nn.Linear(2, 2)
    model.register_buffer("half", X)
    assert list(model.state_dict()) == ["half", "double.weight", "double.bias"]
    with pytest.raises(KeyError, match="taken"):
        model.add_module("half", nn.ReLU())


def test_a_write_through_a_tensor_index_is_never_lost():
    counts = plait.zeros(2, 2)
    for label, guess in zip(plait.tensor([1, 1, 0]), plait.tensor([0, 0, 1]), strict=True):
        with pytest.raises(RuntimeError, match=r"write x\[k, j\]"):
            counts[label][guess] += 1
        counts[label, guess] += 1
        counts[label] += 10
        counts[label].clone()[guess] = -1
    assert counts.tolist() == [[10, 11], [22, 20]]


def test_backends_set_the_gpus_switches(monkeypatch):
    monkeypatch.setattr(plait.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(plait.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(plait.backends.cuda.matmul, "allow_tf32", True)
    assert (plait.cuda.get_repeatable(), plait.cuda.get_tf32()) == (False, True)
    with pytest.raises(AttributeError):
        plait.backends.cudnn.enabled = False


def test_datasets_derive_from_pytorchs_bases():
    data = plait.utils.data

    class Numbers(data.IterableDataset[int]):
        def __iter__(self):
            assert data.get_worker_info() is None
            return iter(range(3))

    class Squares(data.Dataset[int]):
        def __len__(self):
            return 3

        def __getitem__(self, position):
            return position**2

    assert [x.tolist() for x in data.DataLoader(Numbers(), 2, num_workers=2)] == [[0, 1], [2]]
    assert [x.tolist() for x in data.DataLoader(Squares(), 3)] == [[0, 1, 4]]
    assert isinstance(Squares(), data.Dataset)
    assert data.TensorDataset(plait.arange(2)).tensors[0].tolist() == [0, 1]


def test_a_pytorch_optimizers_state_is_refused_by_name():
    optimizer = plait.optim.Adam(nn.Linear(1, 1).parameters())
    with pytest.raises(ValueError, match="state of a PyTorch optimizer"):
        optimizer.load_state_dict({"state": {}, "param_groups": [{"lr": 0.1, "params": [0, 1]}]})


def test_softmax_asks_for_dim():
    with pytest.raises(TypeError, match="LogSoftmax: needs dim"):
        nn.LogSoftmax()


def test_view_flattens_a_convolutions_result():
    y = F.conv2d(plait.randn(2, 3, 4, 4), plait.randn(5, 3, 3, 3))
    assert_agrees(y.view(y.size(0), -1), y.numpy().reshape(2, -1))


@pytest.mark.parametrize(
    "write",
    [
        lambda flat: flat.__setitem__(0, 1),
        lambda flat: flat[:2].zero_(),
        lambda flat: flat.mul_(2),
        lambda flat: flat.clamp_(0, 1),
        lambda flat: nn.init.ones_(flat),
    ],
)
def test_a_write_through_a_view_is_never_lost(write):
    layer = nn.Conv2d(3, 4, 3)
    with pytest.raises(RuntimeError, match="had to be a copy"):
        write(layer.weight.data.view(-1))
    write(layer.weight.data.reshape(-1))
    for mode in plait.no_grad, plait.enable_grad:
        with mode():
            y = layer(plait.randn(2, 3, 4, 4)).tanh()
            with pytest.raises(RuntimeError, match="had to be a copy"):
                write(y.view(-1))
            y = y.view(-1)  # Nothing can read the original now.
            write(y)


@pytest.mark.parametrize("imports", ["einops, plait", "plait, einops"])
def test_einops(imports):
    pytest.importorskip("einops")
    result = run_python(
        f"""
import {imports}, numpy as np
def mix(x):
    y = einops.repeat(einops.rearrange(x, "b (h d) -> h b d", h=2), "h b d -> b (d r) h", r=3)
    packed, shapes = einops.pack([x, y], "b *")
    y = einops.unpack(packed, shapes, "b *")[1]
    return einops.einsum(einops.reduce(y, "b n h -> b n", "max"), y, "b n, b n h -> b h")
a = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")
graph = plait.trace(mix, a[:2], free_dims={{0: "batch"}})
for function in mix, plait.compile(mix), graph:
    np.testing.assert_allclose(function(plait.asarray(a)).numpy(), mix(a), rtol=1e-5)
"""
    )
    assert result.returncode == 0, result.stderr
