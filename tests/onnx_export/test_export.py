import re

import numpy as np
import onnx
import pytest

import plait
from plait import nn, sym
from plait.nn import functional as F
from plait.onnx import export
from plait.onnx._export import model as exporter
from plait.onnx._export.translation import TRANSLATORS
from support.onnx_runtime import open_session, run_session
from support.processes import run_python

BATCH = {0: "batch"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_matches(path, function, *inputs):
    with plait.no_grad():
        expected = function(*inputs)
    expected = expected if isinstance(expected, tuple | list) else [expected]
    results = run_session(open_session(path), *inputs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted.numpy(), rtol=1e-4, atol=1e-5, strict=True)


def check(path, function, *shapes, free_dims=BATCH):
    """Exports `function` with an example of the first shape, and compares it on every shape."""
    export(function, plait.randn(shapes[0]), path, free_dims=free_dims)
    for shape in shapes:
        assert_matches(path, function, plait.randn(shape))


def test_a_training_model_is_exported_as_it_evaluates(path):
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Dropout(), nn.Linear(16, 3)),
    )
    model(3 * plait.randn((8, 2, 6, 6)) + 1)
    export(model, plait.randn((2, 2, 6, 6)), path, free_dims=BATCH)
    assert all(module.training for module in model.modules())
    for batch in (1, 5):
        assert_matches(path, model.eval(), plait.randn((batch, 2, 6, 6)))
    graph = onnx.load(path).graph
    kinds = "Conv BatchNormalization Relu MaxPool Reshape Gemm Identity"
    assert [node.op_type for node in graph.node] == kinds.split()
    assert {"0.weight", "1.running_var", "6.bias"} <= {each.name for each in graph.initializer}
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_a_graph_keeps_its_names_and_free_lengths(path):
    x, y = sym.var("x", ("2*in + 1", 3)), sym.var("y", (3,), plait.int32)
    graph = plait.Graph({"odd": x[1::2] * y + x.shape[0] // 2, "x": x, "again": x})
    export(graph, None, path)
    session = open_session(path)
    assert [each.name for each in session.get_inputs()] == ["x", "y"]
    assert [each.name for each in session.get_outputs()][::2] == ["odd", "again"]
    inputs = plait.randn((7, 3)), plait.arange(3, dtype=plait.int32)
    assert_matches(path, lambda *both: list(graph(*both).values()), *inputs)


def test_examples_by_name_and_fixed_arguments(path):
    def function(x, *, y, scale):
        return x * scale - y

    export(function, {"x": np.ones(3, np.float32), "y": plait.ones((3,)), "scale": 4}, path)
    assert_matches(path, lambda x, y: 4 * x - y, plait.randn((3,)), plait.randn((3,)))
    with pytest.raises(TypeError, match="only a graph needs no examples"):
        export(function, None, path)


def test_a_transformer_with_a_free_length_and_a_row_of_padding(path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def encode(x, padding):
        return layer(x, src_key_padding_mask=padding)

    examples = plait.randn((2, 3, 8)), plait.zeros((2, 3), dtype=plait.bool)
    export(encode, examples, path, free_dims={0: "batch", 1: "length"})
    padding = plait.arange(5) >= plait.asarray([[5], [2], [0]])
    assert_matches(path, encode, plait.randn((3, 5, 8)), padding)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_with_lengths_and_states(path, kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)

    def run(x, state, lengths):
        state = plait.swapaxes(state, 0, 1)
        outputs, last = layer(x, (state, -state) if kind is nn.LSTM else state, lengths=lengths)
        return outputs, *(last if kind is nn.LSTM else [last])

    examples = plait.randn((2, 3, 3)), plait.randn((2, 4, 4)), plait.asarray([3, 1])
    export(run, examples, path, free_dims=[{0: "batch", 1: "steps"}, BATCH, BATCH])
    inputs = plait.randn((3, 6, 3)), plait.randn((3, 4, 4)), plait.asarray([6, 0, 2])
    assert_matches(path, run, *inputs)
    kinds = [node.op_type for node in onnx.load(path).graph.node]
    assert kinds.count(kind.__name__) == 4 and "MatMul" not in kinds


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda x: F.max_pool2d(x, 2, 2, 1, 2, return_indices=True),
        lambda x: F.max_pool2d(F.pad(x - 3, (1, 1, 1, 1)), 3),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2, 1, count_include_pad=False),
        lambda x: F.adaptive_avg_pool2d(x, (3, 2)),
        lambda x: F.adaptive_max_pool2d(plait.round(x), (3, 2), return_indices=True),
        lambda x: F.interpolate(x, scale_factor=1.5),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"),
        lambda x: F.interpolate(x, (4, 7), mode="bilinear"),
        lambda x: F.pad(x, (2, -1, -1, 3), "circular"),
        lambda x: plait.roll(x, (2, -9), (2, 3)),
        lambda x: F.group_norm(x, 1),
        lambda x: (x[-7:-3:-3], x[:, :, -2::-2, 4:0:-1]),
    ],
)
def test_images_of_free_sizes(path, function):
    shapes = [(2, 2, 8, 8), (1, 2, 5, 6), (3, 2, 7, 11)]
    check(path, function, *shapes, free_dims={0: "batch", 2: "height", 3: "width"})


def test_writes_reach_every_view_and_no_copy(path):
    def function(x):
        y = x * 2
        row, turned, before = y[0], y.T, y.copy()
        turned[1:3] += 10
        y[:, ::-2] *= y[:, :2]
        row[plait.asarray([3, 0, 3])] = plait.asarray([1.0, 2.0, 3.0])
        y[y < 0] = -1
        left, right = plait.split(y, 2, 1)
        right -= left
        return y, row, turned, before, left

    check(path, function, (3, 4), (5, 4))


def test_a_write_passes_through_a_long_chain_of_views(path):
    def function(x):
        y = view = x * 2
        for _ in range(1101):
            view = view.T
        view[0] = 0
        return y

    check(path, function, (3, 4), (5, 4))


def test_a_write_to_a_reshaping_is_fine_until_the_source_is_read(path):
    def function(x, reads_source=False):
        source = x.T + 1
        flat = source.reshape((-1,))
        flat[0] = 7
        return source if reads_source else flat

    check(path, function, (3, 4), (2, 4))
    with pytest.raises(ValueError, match="the layout decides"):
        export(function, (plait.ones((3, 4)), True), path)


def test_one_error_lists_every_call_and_leaves_the_old_file(path):
    class Inverse(nn.Module):
        def forward(self, x):
            return plait.linalg.inv(x)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Inverse(), Inverse()
            self.register_buffer("total", plait.zeros(()))

        def forward(self, x):
            self.total += x.sum()
            y = plait.cumulative_prod(self.second(self.first(x)), 0)
            return plait.linalg.cholesky(y)

    path.write_bytes(b"old")
    with pytest.raises(ValueError) as raised:
        export(Model(), plait.ones((2, 3, 3)), path, free_dims=BATCH)
    assert str(raised.value).splitlines()[1:] == [
        "  update: it writes to an input, a parameter or a buffer (call 2 on the way to 'first')",
        "  linalg.inv: ONNX has no operator for it "
        "(call 3 on the way to 'first', call 4 on the way to 'second')",
        "  cumulative_prod: the length of its axis must be fixed (call 5)",
        "  linalg.cholesky: ONNX has no operator for it (call 6)",
    ]
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_a_full_disk_leaves_the_old_file(path):
    path.write_bytes(b"old")
    result = run_python(f"""
        import resource, plait, plait.onnx
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        plait.onnx.export(plait.nn.Linear(100, 100), plait.ones((1, 100)), {str(path)!r})
    """)
    assert "File too large" in result.stderr and str(path) in result.stderr
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_large_weights_go_beside_the_model_and_spare_the_older_ones(path, monkeypatch):
    monkeypatch.setattr(exporter, "MOST_INLINE_BYTES", 1000)
    first, second = (nn.Sequential(nn.Linear(30, 300), nn.Linear(300, 9)) for _ in range(2))
    check(path, first, (2, 30))
    older = path.read_bytes()
    check(path, second, (2, 30))
    assert len(older) < 2000 and len(list(path.parent.glob("model.onnx.*.data"))) == 2
    path.write_bytes(older)
    assert_matches(path, first, plait.randn((3, 30)))


def test_an_index_out_of_range_does_not_land_in_the_next_row(path):
    examples = plait.ones((3, 4)), plait.asarray([0]), plait.asarray([4])
    export(lambda x, rows, columns: x[rows, columns], examples, path)
    with pytest.raises(Exception, match="out of data bounds"):
        run_session(open_session(path), *examples)


def test_large_integers_stay_exact(path):
    def function(x):
        y = x[::-1]
        return [
            *(plait.maximum(x, y), plait.clip(x, 5, 2**40), plait.sign(x), abs(x), x**3, x // 7),
            *(x % y, x >> 3, x << 9, x.sum(), x.max(), x.min(), x.prod(), x.argmax(), x @ y),
            *(plait.cumulative_sum(x), plait.sort(x)),
        ]

    x = plait.asarray([2**31 + 5, 3, -(2**53) - 1, 2**53 + 3, 2**53 + 4, 2**32 - 1, -9, 2**58 + 1])
    export(function, x, path)
    results = run_session(open_session(path), x)
    assert [each.tolist() for each in results] == [each.tolist() for each in function(x)]


def test_infinities_zeros_and_nan(path):
    unary = [plait.log1p, plait.expm1, plait.trunc, plait.signbit, plait.isfinite, plait.rsqrt]
    unary += [F.softplus, F.logsigmoid, F.elu, F.relu]
    binary = [plait.atan2, plait.hypot, plait.logaddexp, plait.copysign, plait.maximum]
    binary += [plait.remainder, plait.floor_divide]

    def function(x):
        return [f(x) for f in unary] + [f(x[:, None], x) for f in binary]

    x = plait.asarray([-np.inf, -200, -1, -0.0, 0.0, 0.75, 3, 200, np.inf, np.nan])
    export(function, x, path)
    assert_matches(path, function, x)


def test_draws_come_from_the_runtime(path):
    def function(x):
        return plait.randn_like(x), plait.randn_like(x), F.dropout(x, 0.25)

    export(function, plait.ones((2,)), path, free_dims=BATCH)
    first, second, dropped = run_session(open_session(path), plait.ones((40_000,)))
    assert abs(first.std() - 1) < 0.05 and abs(np.mean(first * second)) < 0.05
    assert abs(np.mean(dropped == 0) - 0.25) < 0.02 and abs(dropped.mean() - 1) < 0.03


def test_every_function_is_translated_or_known_to_be_refused():
    refused = {"ctc_loss", "grad", "nextafter", "randint", "randperm"}
    refused |= {"binomial", "digamma", "erfc", "erfinv", "lgamma", "poisson", "standard_gamma"}
    on_lapack = """cholesky det eigh eigvalsh inv lstsq matrix_rank pinv qr slogdet solve
        solve_triangular svd svdvals"""
    refused |= {f"linalg.{name}" for name in on_lapack.split()}
    # These are parts of other functions, and no graph calls them.
    inner = r"apply_.*|.*_term|float_neighbour|has_minus_sign|scale_and_shift"
    public = {name for name in plait._C.sym.node_signatures() if not re.fullmatch(inner, name)}
    assert set(TRANSLATORS) == public - refused
