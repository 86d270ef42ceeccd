import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import plait
from plait.nn import functional as F
from plait.onnx import ModelError, backend
from support.onnx_models import model_of, model_of_node, normal
from support.processes import run_python


def assert_agrees(model, *inputs, graph=None):
    graph = graph or plait.onnx.load(model)
    expected = ReferenceEvaluator(model).run(
        None, dict(zip(graph.input_names, inputs, strict=True))
    )
    with plait.no_grad():
        results = graph(*inputs)
    for ours, theirs in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-4, atol=1e-5, strict=True)


def classifier():
    return model_of(
        """(float[batch, 2, height, width] x) => (float[batch, 3] logits) {
            conv = Conv <pads = [1, 1, 1, 1]> (x, kernel)
            norm = BatchNormalization (conv, gain, shift, mean, variance)
            active = Pow (norm, two)
            pooled = GlobalAveragePool (active)
            flat = Flatten (pooled)
            logits = Gemm <transB = 1> (flat, head, bias)
        }""",
        kernel=normal(4, 2, 3, 3) / 4,
        gain=np.ones(4, "f"),
        shift=np.zeros(4, "f"),
        mean=normal(4),
        variance=np.full(4, 2, "f"),
        two=np.float32(2),
        head=normal(3, 4),
        bias=normal(3),
        unused=normal(5),
    )


def test_weights_are_parameters_and_statistics_are_buffers():
    graph = plait.onnx.load(classifier())
    assert list(dict(graph.named_parameters())) == ["kernel", "gain", "shift", "head", "bias"]
    assert list(graph.state_dict())[5:] == ["mean", "variance"]
    assert all(isinstance(each, plait.nn.Parameter) for each in graph.parameters())
    assert (graph.input_names, graph.output_names) == (("x",), ("logits",))
    for shape in (1, 2, 5, 4), (3, 2, 2, 7):
        assert_agrees(classifier(), normal(*shape), graph=graph)


def test_it_trains_compiles_cuts_and_saves(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    with plait.no_grad():
        graph = plait.onnx.load(tmp_path / "model.onnx").train()
    before = {name: each.numpy() for name, each in graph.state_dict().items()}
    optimizer = plait.optim.Adam(graph.parameters(), lr=0.05)
    x, labels = plait.asarray(normal(6, 2, 4, 4)), plait.arange(6) % 3

    @plait.compile
    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(graph(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(40)]
    assert losses[-1] < losses[0] / 4
    kept = {k for k, each in graph.state_dict().items() if np.array_equal(each.numpy(), before[k])}
    assert kept == set()
    assert graph.cut("pooled")(x).shape == (6, 4, 1, 1)
    graph.save(tmp_path / "model.plait")
    assert plait.all(plait.Graph.load(tmp_path / "model.plait")(x) == graph(x))


def test_names_that_are_no_keys():
    model = model_of_node("Sum", [normal(2), normal(2), normal(2), normal(2), normal(2)])
    for index, name in enumerate(["a", "a.b", "/c..d", "forward"]):
        model.graph.node[0].input[index + 1] = model.graph.initializer[index].name = name
    assert len(list(plait.onnx.load(model).parameters())) == 4
    assert_agrees(model, normal(2))


def test_a_weight_that_settles_a_shape_is_not_trained():
    model = model_of(
        """(float[1, 1, 2, 2] x) => (float[] y, float[] z) {
            z = Mul (scales, scales)
            doubled = Add (scales, scales)
            y = Resize (x, , doubled)
        }""",
        scales=np.float32([0.5, 0.5, 1, 1.5]),
    )
    graph = plait.onnx.load(model, shapes={"x": (1, 1, 2, 2)})
    assert [each.requires_grad for each in graph.parameters()] == [False]
    assert_agrees(model, normal(1, 1, 2, 2), graph=graph)


SHAPE_ARITHMETIC = {
    "heads": """
        n = Gather (s, zero)
        rows = Unsqueeze (n, first)
        target = Concat <axis = 0> (rows, minus, two)
        y = Reshape (x, target)""",
    "expand as PyTorch writes it": """
        n = Slice (s, first, one)
        wanted = Concat <axis = 0> (n, minus, minus, minus)
        is_kept = Equal (wanted, minus)
        target = Where (is_kept, one, wanted)
        y = Expand (x, target)""",
    "pad to a multiple": """
        n = Slice (s, one, two)
        rest = Mod (n, two)
        extra = Sub (two, rest)
        more = Mod (extra, two)
        pads = Concat <axis = 0> (first, more)
        padded = Pad (x, pads, , one)
        total = Add (n, more)
        pairs = Div (total, two)
        target = Concat <axis = 0> (first, pairs, minus)
        y = Reshape (padded, target)""",
    "through floats": """
        real = Cast <to = 1> (s)
        twice = Add (real, real)
        whole = Floor (twice)
        target = Cast <to = 7> (whole)
        y = ConstantOfShape (target)""",
    "lengths as data": """
        count = ReduceProd <keepdims = 0> (s)
        real = Cast <to = 1> (count)
        root = Sqrt (real)
        y = Div (x, root)""",
    "range": """
        n = Gather (s, zero)
        step = Constant <value_int = -2> ()
        down = Range (n, zero, step)
        y = Cast <to = 1> (down)""",
    "reversed": """
        far = Constant <value_ints = [-9223372036854775807]> ()
        y = Slice (x, minus, far, one, minus)""",
}


@pytest.mark.parametrize("body", SHAPE_ARITHMETIC.values(), ids=SHAPE_ARITHMETIC)
def test_shape_arithmetic(body):
    numbers = {"zero": 0, "first": [0], "one": [1], "two": [2], "minus": [-1]}
    model = model_of(f"(float[a, b, 4] x) => (float[] y) {{ s = Shape (x) {body} }}", **numbers)
    graph = plait.onnx.load(model)
    for shape in (1, 1, 4), (2, 5, 4), (5, 2, 4):
        assert_agrees(model, normal(*shape), graph=graph)


def test_a_slice_that_is_clamped_raises_even_if_only_its_shape_is_used():
    model = model_of(
        """(float[n] x) => (int64[1] y) {
            part = Slice (x, start, stop)
            y = Shape (part)
        }""",
        start=[1],
        stop=[3],
    )
    graph = plait.onnx.load(model)
    assert_agrees(model, normal(5), graph=graph)
    with pytest.raises(ValueError, match="built for lengths"):
        graph(normal(2))


def test_shapes_and_values_settle_what_is_otherwise_refused():
    model = model_of(
        "(float[n, 1] x, int64[1] to) => (float[] y) { s = Squeeze (x) y = Tile (s, to) }"
    )
    with pytest.raises(ModelError, match=r"Squeeze: .* free dimension"):
        plait.onnx.load(model)
    with pytest.raises(ModelError, match=r"Tile: .* the input 'to'"):
        plait.onnx.load(model, shapes={"x": (3, 1)})
    graph = plait.onnx.load(model, shapes={"x": (3, 1)}, values={"to": [2]})
    assert graph(plait.arange(3.0)[:, None]).numpy().tolist() == [0, 1, 2, 0, 1, 2]
    with pytest.raises(ValueError, match="not among the inputs"):
        plait.onnx.load(model, shapes={"z": (1,)})


def test_names_of_free_dimensions():
    model = model_of("(float[n, m, 1, 1, 1] x) => (float[] y) { y = Neg (x) }")
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[2].dim_param, dims[3].dim_param = "n + m", "2nd axis"
    dims[4].Clear()
    n, m, total, *others = plait.onnx.load(model).variables()["x"].shape
    assert repr((n, m, total - n, *others)) == "(n, m, m, _2nd_axis, x_4)"


def test_functions_take_attributes_defaults_and_one_another():
    model = model_of(
        """(float[n] x) => (float[n] y, float[n] z) {
            y = local.Twice <slope = 0.5> (x)
            z = local.Leak (x)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @rate> (a) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (a) => (b) {
            x = local.Leak <rate: float = @slope> (a)
            b = local.Leak <rate: float = @slope> (x)
        }"""
    )
    results = plait.onnx.load(model)(np.float32([-8, 3]))
    assert [each.numpy().tolist() for each in results] == [[-2, 3], [-2, 3]]


def test_a_branch_on_an_input_takes_both_ways():
    model = model_of(
        """(float[n] x, bool flag) => (float[n] y) {
            y = If (flag) <then_branch = a () => (float[n] p) { p = Neg (x) },
                           else_branch = b () => (float[n] q) { q = Mul (x, w) }>
        }""",
        w=normal(1),
    )
    graph = plait.onnx.load(model)
    for flag in True, False:
        assert_agrees(model, normal(3), np.array(flag), graph=graph)


def test_a_branch_on_a_weight_and_an_input_leaves_the_weight_trained():
    model = model_of(
        """(float[1] x) => (float[1] y) {
            flag = Less (w, x)
            y = If (flag) <then_branch = a () => (float[1] p) { p = Neg (w) },
                           else_branch = b () => (float[1] q) { q = Mul (x, w) }>
        }""",
        w=np.float32([2]),
    )
    graph = plait.onnx.load(model)
    graph(np.float32([3])).sum().backward()
    assert [each.grad.item() for each in graph.parameters()] == [-1]


def test_attention_with_a_cache_of_any_length():
    model = model_of(
        """(float[b, n, 8] x, float[b, 1, past, 4] cache, float[b, 1, n, total] mask)
            => (float[] y, float[] keys, float[] values) {
            k = MatMul (x, w)
            y, keys, values = Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = 1> (
                x, k, k, mask, cache, cache)
        }""",
        opset=23,
        w=normal(8, 4),
    )
    graph = plait.onnx.load(model, shapes={"mask": ("b", 1, "n", "past + n")})
    for b, n, past in (1, 1, 5), (2, 3, 0), (2, 3, 2):
        inputs = normal(b, n, 8), normal(b, 1, past, 4), normal(b, 1, n, past + n)
        assert_agrees(model, *inputs, graph=graph)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_free_lengths_by_a_fraction(mode):
    scales = np.float32([1, 1, 1.5, 0.75])
    model = model_of_node("Resize", [normal(1, 2, 4, 4), None, scales], mode=mode)
    graph = plait.onnx.load(model, shapes={"x": (1, 2, "h", "w")})
    for shape in (1, 2, 4, 4), (1, 2, 3, 7):
        assert_agrees(model, normal(*shape), graph=graph)


def test_random_draws_differ_between_calls():
    graph = plait.onnx.load(
        model_of(
            "() => (float[999] y) { y = RandomUniform <shape = [999], low = 2.0, high = 4.0> () }"
        )
    )
    first, second = graph().numpy(), graph().numpy()
    assert 2 <= first.min() < 2.1 and 3.9 < first.max() <= 4
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_fused_recurrent_layers_take_any_length(op_type):
    gates, extra = (4, {}) if op_type == "LSTM" else (3, {"linear_before_reset": 1})
    weights = normal(1, gates * 3, 2), normal(1, gates * 3, 3), normal(1, gates * 6)
    model = model_of_node(op_type, [normal(4, 2, 2), *weights], 2, hidden_size=3, **extra)
    graph = plait.onnx.load(model, shapes={"x": ("steps", "batch", 2)})
    for shape in (4, 2, 2), (7, 1, 2):
        assert_agrees(model, normal(*shape), graph=graph)


@pytest.mark.parametrize("reduction", ["mul", "max", "min"])
def test_scatter_combines_many_updates_of_one_place(reduction):
    indices = np.random.default_rng(0).integers(-3, 3, (13, 1))
    inputs = [normal(4, 2), indices, normal(13, 2)]
    assert_agrees(model_of_node("ScatterND", inputs, reduction=reduction), inputs[0])


def test_the_backend_follows_shapes_and_the_values_that_settle_them():
    prepared = backend.prepare(
        model_of("(float[n] x, int64[2] to) => (float[] y) { y = Reshape (x, to) }")
    )
    shape = np.array([2, -1])
    for length, rows in (6, 2), (6, 3), (9, 3):
        shape[0] = rows
        result = prepared.run({"x": normal(length), "to": shape})["y"]
        np.testing.assert_array_equal(result, normal(length).reshape(rows, -1))
    (places,) = backend.run_node(helper.make_node("NonZero", ["x"], ["y"]), [np.array([0, 7, 7])])
    assert places.tolist() == [[1, 2]]


def test_plait_is_imported_without_onnx():
    script = "import plait, sys; assert 'onnx' not in sys.modules; plait.onnx.load"
    result = run_python(script)
    assert result.returncode == 0, result.stderr
