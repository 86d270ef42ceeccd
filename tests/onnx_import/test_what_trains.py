import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from plait import nn
from support.onnx_models import model_of, normal


def test_equal_tensors_that_were_stored_once_train_apart(tmp_path):
    nodes = [
        helper.make_node("Identity", ["scale"], ["variance"]),
        helper.make_node("Identity", ["bias"], ["mean"]),
        helper.make_node("BatchNormalization", ["x", "scale", "bias", "mean", "variance"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 3]) for name in "xy")
    stored = {"scale": np.ones(3, np.float32), "bias": np.zeros(3, np.float32)}
    weights = [numpy_helper.from_array(array, name) for name, array in stored.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "", [x], [y], weights)), tmp_path / "m")
    graph = plait.onnx.load(tmp_path / "m")
    graph(plait.ones((2, 3))).sum().backward()
    plait.optim.SGD(graph.parameters(), 1).step()
    state = {name: round(each[0].item(), 3) for name, each in graph.state_dict().items()}
    assert state == {"scale": -1, "bias": -2, "mean": 0, "variance": 1}


def test_an_exported_model_keeps_its_parameters(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 4)
            self.temperature = nn.Parameter(plait.full((), 2.0))
            self.register_buffer("mask", plait.asarray([1.0, 0, 1, 1]))

        def forward(self, x):
            return self.lstm(x)[0] * self.mask * self.temperature + plait.asarray([1.0, 2, 3, 4])

    model, x = Scaled(), plait.ones((3, 2, 4))
    plait.onnx.export(model, x, tmp_path / "m")
    graph = plait.onnx.load(tmp_path / "m")
    for each in model, graph:
        each(x).sum().backward()
    expected, found = ({k: v.grad for k, v in each.named_parameters()} for each in (model, graph))
    assert found.keys() == expected.keys()
    for name, grad in found.items():
        np.testing.assert_allclose(grad, expected[name], atol=1e-5)


def test_masks_and_an_inputs_mean_are_not_trained():
    model = model_of(
        """(float[2,3] x) => (float[2,3] y) {
            centred = Sub (x, mean)  scaled = Div (centred, deviation)  a = MatMul (scaled, eye)
            again = Identity (causal)  b = Add (a, causal)  c = Add (b, again)  d = Add (c, window)
            e = Mul (d, keep)  f = Mul (e, gain)  g = Sub (f, shift)  y = Add (g, bias)
        }""",
        mean=normal(3),
        deviation=normal(1, 3),
        eye=np.eye(3, dtype=np.float32),
        causal=np.float32([[0.5, -np.inf, -np.inf], [1, 2, -np.inf]]),
        window=np.float32([0, -100, 0]),
        keep=np.float32([1, 0, 1]),
        gain=np.ones(3, np.float32),
        shift=normal(3),
        bias=np.zeros(3, np.float32),
    )
    graph = plait.onnx.load(model)
    assert dict(graph.named_parameters()).keys() == {"eye", "gain", "shift", "bias"}
    assert len(graph.state_dict()) == 10


NORM = "BatchNormalization <momentum = 0.75{}> (x, scale, bias, mean, variance)"
STATISTICS = {"scale": normal(3), "bias": normal(1, 3)[0], "mean": normal(2, 3)[0]}
STATISTICS["variance"] = np.float32([1, 2, 3])


@pytest.mark.parametrize(
    ("opset", "node", "starts_in_training"),
    [
        (9, f"y = {NORM.format('')}", False),
        (15, f"y = {NORM.format('')}", False),
        (9, f"y, a, b, c, d = {NORM.format('')}", True),
        (15, f"y, a, b = {NORM.format(', training_mode = 1')}", True),
    ],
)
@pytest.mark.parametrize("wrap", [lambda graph: graph, plait.compile], ids=["eager", "compiled"])
def test_batch_norm_follows_the_graphs_mode(tmp_path, opset, node, starts_in_training, wrap):
    text = f"(float[n,3] x) => (float[n,3] y) {{ {node} }}"
    plait.onnx.load(model_of(text, opset, **STATISTICS)).save(tmp_path / "graph")
    graph, x = wrap(plait.Graph.load(tmp_path / "graph")), normal(5, 3)
    scale, bias, mean, variance = STATISTICS.values()
    assert graph.training == starts_in_training

    def check(mean, variance):
        expected = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
        np.testing.assert_allclose(graph(plait.asarray(x)).numpy(), expected, atol=1e-5)

    graph.eval()
    check(mean, variance)
    graph.train()
    check(x.mean(0), x.var(0))
    graph.eval()
    check(0.75 * mean + 0.25 * x.mean(0), 0.75 * variance + 0.25 * x.var(0, ddof=1))


def test_statistics_that_are_also_weights_move_apart_from_them():
    text = "(float[2,3] x) => (float[2,3] y) { y = BatchNormalization (x, one, zero, zero, one) }"
    graph = plait.onnx.load(model_of(text, one=np.ones(3, "f"), zero=np.zeros(3, "f"))).train()
    graph(plait.full((2, 3), 10.0))
    state = {name: round(each[0].item(), 3) for name, each in graph.state_dict().items()}
    assert state == {"one": 1, "zero": 0, "y_running_mean": 1, "y_running_var": 0.9}
    assert dict(graph.named_parameters()).keys() == {"one", "zero"}


@pytest.mark.parametrize(
    ("opset", "node", "starts_in_training"),
    [
        (9, "y = Dropout <ratio = 0.75> (x)", False),
        (10, "y, mask = Dropout <ratio = 0.75> (x)", False),
        (13, "y = Dropout (x, ratio, no)", False),
        (13, "y, mask = Dropout (x, ratio, yes)", True),
    ],
)
def test_dropout_follows_the_graphs_mode(opset, node, starts_in_training):
    text = f"(float[n] x) => (float[n] y) {{ {node} }}"
    graph = plait.onnx.load(model_of(text, opset, ratio=np.float32(0.75), no=False, yes=True))
    assert graph.training == starts_in_training
    assert graph.eval()(plait.ones(3)).tolist() == [1, 1, 1]
    plait.manual_seed(0)
    dropped = graph.train()(plait.ones(4000)).numpy()
    assert set(dropped) == {0, 4} and abs(dropped.mean() - 1) < 0.1
