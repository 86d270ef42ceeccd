"""Symbols, and the graphs made of them."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest

import plait
from plait import Graph, nn, sym
from plait.nn import functional as F
from support.devices import ACCELERATOR
from support.processes import IS_STRESS, run_python
from support.random_program import run_steps


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)


def test_shapes_and_dtypes_are_inferred_with_free_dimensions():
    images = sym.var("images", ("batch", 3, "height", 16))
    features = nn.MaxPool2d(2)(nn.Conv2d(3, 8, 3, padding=1)(images))
    rows = features.reshape(images.shape[0], -1)
    assert features.shape == ("batch", 8, "(height//2)", 8)
    assert rows.shape == ("batch", "64*(height//2)")
    assert (rows > 0).dtype == plait.bool
    assert rows.argmax(1).dtype == plait.int64
    assert repr(images) == "Symbol(shape=(batch, 3, height, 16), dtype=float32)"

    graph = Graph({"rows": rows})
    assert graph.infer_shapes(images=(5, 3, 9, 16)) == {
        "images": (5, 3, 9, 16),
        "conv2d_0": (5, 8, 9, 16),
        "maxpool2d_0": (5, 8, 4, 8),
        "rows": (5, 256),
    }
    assert graph(images=plait.ones((5, 3, 9, 16)))["rows"].shape == (5, 256)


def test_a_mistake_raises_where_it_is_written():
    x, y = sym.var("x", ("batch", 4)), sym.var("y", ("other", 4))
    with pytest.raises(ValueError, match=r"\(batch, 4\) and \(other, 4\) do not broadcast"):
        x + y
    with pytest.raises(ValueError, match=r"linear: .* 5 features; received float32 \(batch, 4\)"):
        nn.Linear(5, 2)(x)


@pytest.mark.parametrize(
    "use",
    [
        int,
        bool,
        float,
        range,
        lambda n: n > 1,
        lambda n: n == 2,
        lambda n: n != 1,
        lambda n: n in {1},
    ],
)
def test_a_free_dimension_has_no_value(use):
    with pytest.raises(ValueError, match="batch is symbolic"):
        use(sym.var("x", ("batch",)).shape[0])


@pytest.mark.parametrize(
    "use", [plait.Tensor.item, plait.Tensor.numpy, bool, np.from_dlpack, lambda x: x[x > 0]]
)
def test_a_symbol_has_no_values(use):
    with pytest.raises(RuntimeError, match=r"symbol has no values|while a graph is built"):
        use(sym.var("x", (1,)))


def test_lengths_take_part_in_arithmetic():
    def function(x):
        _, length = x.shape
        mask = plait.tril(plait.ones((length, length)))
        return x @ mask / length * (1 / length) * length**2 + plait.arange(2, length + 2) + x[
            :, length - 1, None
        ], x[:, 1:-1:2]

    graph = plait.trace(function, plait.ones((2, 3)), free_dims={0: "batch", 1: "length"})
    for shape in (1, 2), (4, 7):
        x = plait.randn(shape)
        for actual, expected in zip(graph(x), function(x), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-5, 1e-5, strict=True)


def test_a_length_can_be_declared_a_multiple():
    x = sym.var("x", (1, "2*h", "2*h"))
    graph = Graph(plait.concat([F.max_pool2d(x, 2), plait.split(x, 2, axis=1)[0][:, :, ::2]]))
    assert graph(plait.ones((1, 6, 6))).shape == (2, 3, 3)
    with pytest.raises(ValueError, match=r"must have the shape \(1, 2\*h, 2\*h\)"):
        graph(plait.ones((1, 5, 5)))


@pytest.mark.parametrize("seed", range(10))
def test_a_slice_of_a_free_length_is_right_or_refused(seed):
    choices, ran = random.Random(seed), 0
    for _ in range(30):
        bounds = [choices.choice([None, None, 0, 1, 3, -1, -4]) for _ in range(2)]
        part = slice(*bounds, choices.choice([1, 1, 2, -1, -3]))
        x = sym.var("x", ("n",))
        graph = Graph(x[part] * 0 + x[part].shape[0])
        for n in range(9):
            expected = len(range(n)[part])
            try:
                assert graph(plait.ones(n)).tolist() == [expected] * expected
                ran += 1
            except ValueError as error:
                assert "it was built for lengths at which" in str(error)
    assert ran > 100


def test_inputs_are_checked():
    a, b = sym.var("a", ("n", 2)), sym.var("b", ("n",), "int64")
    graph = Graph(a * b[:, None])
    ones, counts = plait.ones((3, 2)), plait.arange(3)
    assert graph.input_names == ("a", "b")
    assert_equal(graph(b=counts, a=ones), graph(ones, np.arange(3)))
    with pytest.raises(ValueError, match=r"'b' must have the shape \(n,\) with n = 3, not \(1,\)"):
        graph(ones, counts[:1])
    with pytest.raises(TypeError, match="'b' must be int64"):
        graph(ones, plait.ones(3))
    for args, kwargs in [((ones,), {}), ((ones,), {"a": ones}), ((ones, counts), {"c": ones})]:
        with pytest.raises(TypeError, match=r"takes the inputs \['a', 'b'\]"):
            graph(*args, **kwargs)
    with pytest.raises(ValueError, match="two inputs are named 'a'"):
        Graph(a + sym.var("a", (2,)))
    with pytest.raises(ValueError, match="'b', which is not among the inputs"):
        Graph(a * b[:, None], inputs=[a])
    with pytest.raises(ValueError, match="'m' is not the length of any input's axis"):
        Graph(sym.var("square", ("m*m",)) + 1)


@pytest.mark.parametrize("shape", [("a b",), ("2n",), ("n +",), ("(n",), (None,), (-2,), "batch"])
def test_bad_shapes_are_refused(shape):
    with pytest.raises((TypeError, ValueError)):
        sym.var("x", shape)


def test_parameters_are_shared_and_trained_through_their_transposes():
    weight = plait.randn((3, 4), requires_grad=True)
    scale = plait.zeros((), requires_grad=True)
    x = sym.var("x", ("batch", 4))
    graph = Graph((x @ weight.T * plait.exp(sym.capture(scale))).sum())
    assert [id(each) for each in graph.parameters()] == [id(weight), id(scale)]
    graph(plait.ones((2, 4))).backward()
    assert_equal(weight.grad, plait.full((3, 4), 2.0))
    assert scale.grad.item() == pytest.approx(2 * weight.sum().item(), rel=1e-5)
    with pytest.raises(RuntimeError, match="computed from parameters beforehand"):
        x * plait.exp(scale)


def test_a_write_to_a_real_tensor_outside_a_module_is_refused():
    total = plait.zeros(2)
    with pytest.raises(RuntimeError, match="cannot write to a real tensor"):
        total += sym.var("x", (2,))


def test_layers_follow_the_graphs_mode_unless_they_are_frozen():
    norm, frozen = nn.BatchNorm1d(3), nn.BatchNorm1d(3).eval()
    graph = Graph(nn.Dropout()(frozen(norm(sym.var("x", (200, 3))))))
    assert norm.num_batches_tracked.item() == 0
    x = plait.randn((200, 3)) + 5
    first, second = graph(x), graph(x)
    assert 200 < (first == 0).sum().item() < 400
    assert ((first == 0) != (second == 0)).any().item()
    assert (norm.num_batches_tracked.item(), frozen.num_batches_tracked.item()) == (2, 0)
    assert_equal(graph.eval()(x), frozen(norm.eval()(x)))
    assert norm.num_batches_tracked.item() == 2


def test_gradients_are_symbols():
    weight = plait.asarray([1.0, 2.0], requires_grad=True)
    x = sym.var("x", ("n", 2))
    by_x, by_weight = plait.grad((x**3 * weight).sum(), [x, weight], create_graph=True)
    (twice,) = plait.grad(by_x.sum(), [x])
    graph = Graph([by_x, by_weight, twice])
    assert by_x.shape == ("n", 2)
    for run in graph, plait.compile(graph):
        with plait.no_grad():
            results = run(plait.asarray([[1.0, 2.0], [3.0, 4.0]]))
        assert [each.tolist() for each in results] == [
            [[3, 24], [27, 96]],
            [28, 72],
            [[6, 24], [18, 48]],
        ]
        assert not any(each.requires_grad for each in results)
    assert weight.grad is None
    with pytest.raises(RuntimeError, match="use grad"):
        x.sum().backward()


def test_a_gradient_is_partial_whatever_the_inputs_history():
    a, b = sym.var("a", ()), sym.var("b", ())
    graph = Graph(plait.grad(a * b * b, [a])[0])
    x = plait.asarray(2.0, requires_grad=True)
    assert [each.item() for each in (graph(x, x), graph(x, x * 1), Graph(graph(a, a))(x))] == [
        4
    ] * 3


def test_autocast_follows_the_caller_unless_the_code_set_it():
    def function(x):
        with plait.autocast(enabled=False):
            exact = x @ x
        with plait.autocast(plait.float16):
            return x @ x, exact, x.T

    x = plait.ones((2, 2))
    graph = plait.trace(lambda x: (*function(x)[:2], x @ x), x)
    assert [each.dtype.name for each in graph(x)] == ["float16", "float32", "float32"]
    with plait.autocast():
        assert [each.dtype.name for each in graph(x)] == ["float16", "float32", "bfloat16"]


def test_detach_and_no_grad_stop_gradients_in_a_graph():
    def function(x):
        with plait.no_grad():
            constant = x * 2
        return (x * constant + x * x.detach()).sum()

    x = plait.asarray([1.0, 2.0], requires_grad=True)
    with plait.no_grad():
        graph = plait.trace(function, x)
    graph(x).backward()
    assert x.grad.tolist() == [3, 6]


def test_a_custom_backward_is_refused():
    class Reverse(plait.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -grad

    with pytest.raises(RuntimeError, match="cannot hold a custom backward"):
        Reverse.apply(sym.var("x", (2,)))


@pytest.mark.parametrize("seed", range(300 if IS_STRESS else 20))
def test_random_programs_with_views_writes_and_draws(seed, tmp_path):
    def program(state, x, y):
        pool = [*state, x, y]
        run_steps(seed, pool, ["cpu"])
        return pool[0] * 1, pool[-1] * 1

    def outcome(as_graph):
        plait.manual_seed(seed)
        state = [plait.randn((4, 4)) for _ in range(2)]
        seen = []
        run = lambda x, y: program(state, x, y)  # noqa: E731
        if as_graph:
            run = plait.trace(run, state[0], state[0])
        for _ in range(3):
            x, y = plait.randn((4, 4)), plait.randn((4, 4))
            seen += [each.numpy() for each in (*run(x, y), x, y, *state)]
        return np.stack(seen)

    np.testing.assert_array_equal(outcome(True), outcome(False))


def test_a_graph_moves_converts_and_copies():
    x = sym.var("x", ("n", 2))
    graph = Graph(
        nn.Linear(2, 2)(x) + plait.arange(x.shape[0])[:, None] + plait.asarray([1.0, 2.0])
    )
    twin, ones = pickle.loads(pickle.dumps(copy.deepcopy(graph))), plait.ones((3, 2))
    expected = graph(ones)
    moved = graph.to(ACCELERATOR, plait.float64)(ones.to(ACCELERATOR, plait.float64))
    assert (moved.device, moved.dtype) == (ACCELERATOR, plait.float64)
    np.testing.assert_allclose(moved.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)
    assert graph.variables()["x"].dtype == plait.float64
    assert_equal(twin(ones), expected)


def test_recording_is_per_thread():
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append((plait.ones(2) * 3).tolist()))
        thread.start()
        thread.join()
        return x + 1

    plait.trace(function, plait.ones(1))
    assert seen == [[3, 3]]


def test_a_long_chain_needs_no_deep_stack():
    result = run_python(f"""
        import threading, plait
        def work():
            y = x = plait.sym.var("x", ())
            for _ in range({1_000_000 if IS_STRESS else 50_000}):
                y = y + 1
            print(plait.Graph(y)(plait.zeros(())).item() >= 50_000)
        threading.stack_size(256 * 1024)
        threading.Thread(target=work).start()
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")


def test_an_integer_indexes_beside_free_dimensions():
    x = sym.var("x", ("batch", "length", 2))
    values = plait.arange(12.0).reshape((2, 3, 2))
    assert plait.Graph(x[:, 0])(values).tolist() == [[0, 1], [6, 7]]
