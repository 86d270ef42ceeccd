"""Where MXNet's operators differ from their namesakes. `make check-mxnet` covers all of them."""

import numpy as np
import pytest

import plait
from plait import mxnet
from support.devices import DEVICES
from support.mxnet_files import Checkpoint

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
LINE = np.float32([[[1, 2, 3, 4, 5]]])
SQUARE = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
# A class, a score and corners. The second removes the first, which then cannot remove the third.
BOXES = np.float32([[0, 0.8, 2, 0, 12, 1], [0, 0.9, 0, 0, 10, 1], [0, 0.7, 5, 0, 15, 1]])
GONE = [-1] * 6


@pytest.fixture
def build(tmp_path):
    def build(op, *inputs, **attributes):
        net = Checkpoint()
        net.op(op, "op", *[net.var(f"x{i}") for i in range(len(inputs))], **attributes)
        shapes = {f"x{i}": np.shape(x) for i, x in enumerate(inputs)}
        return mxnet.load(*net.write(tmp_path), shapes=shapes)

    return build


def case(expected, op, *inputs, **attributes):
    return pytest.param(expected, op, [np.float32(x) for x in inputs], attributes, id=op)


FULL = {"kernel": 2, "stride": 2, "pooling_convention": "full"}
CASES = [
    case([[[2, 3, 4, 5]]], "Pooling", LINE, kernel=2),
    case([[[1.5, 3.5, 5]]], "Pooling", LINE, pool_type="avg", **FULL),
    case([[[0.5, 2.5, 4.5]]], "Pooling", LINE, pool_type="avg", kernel=2, stride=2, pad=1),
    case(
        [[[1, 4, 0]]], "Pooling", LINE, pool_type="avg", pad=1, **FULL | {"kernel": 3, "stride": 3}
    ),
    case([[[15]]], "Pooling", LINE, pool_type="sum", global_pool=True, kernel=2),
    case(CUBE.reshape(6, 4), "Reshape", CUBE, shape=(-3, -2)),
    case(CUBE.reshape(2, 3, 2, 2), "Reshape", CUBE, shape=(0, 0, -4, -1, 2)),
    case(CUBE.reshape(6, 4), "Reshape", CUBE, shape=(-1, 0), reverse=True),
    case(CUBE.reshape(4, 6), "Reshape", CUBE, target_shape=(4, 0)),
    case(CUBE.T, "transpose", CUBE),
    case(np.concatenate([CUBE, -CUBE], 1), "Concat", CUBE, -CUBE, num_args=2),
    case(CUBE.sum((0, 2)), "sum", CUBE, axis=1, exclude=True),
    case([CUBE.sum()], "sum", CUBE),
    case([-0.25, 2], "LeakyReLU", [-1, 2]),
    case([-0.2295, 2], "LeakyReLU", [-1, 2], act_type="rrelu"),
    case(np.full((1, 2, 2), 0.5), "SoftmaxActivation", np.ones((1, 2, 2))),
    case(np.full((1, 2, 2), 0.5), "L2Normalization", np.ones((1, 2, 2))),
    case([[[[0.6]]]], "LRN", [[[[3]]]], nsize=3, alpha=1, beta=1),
    case([[[[1, 2], [5, 6], [9, 10]]]], "Crop", SQUARE, h_w=(3, 2), center_crop=True),
    case([[1], [3]], "Embedding", [-4, 7], [[1], [2], [3]], input_dim=3, output_dim=1),
    case([0, 1], "_greater_scalar", [1, 2], scalar=1),
    case([[1, 2], [7, 8]], "where", [1, 0], [[1, 2], [3, 4]], [[5, 6], [7, 8]]),
    case(
        [[1, 9], [3, 4]],
        "SequenceMask",
        [[1, 2], [3, 4]],
        [1, 2],
        use_sequence_length=1,
        value=9,
        axis=1,
    ),
    case([BOXES[1], BOXES[2], GONE], "_contrib_box_nms", BOXES),
    case([BOXES[1], GONE, GONE], "_contrib_box_nms", BOXES, topk=2),
    case(
        [[[[3.75, 5.25], [9.75, 11.25]]]],
        "_contrib_ROIAlign",
        SQUARE,
        [[0, 0, 0, 6, 6]],
        pooled_size=(2, 2),
        spatial_scale=0.5,
    ),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("expected", "op", "inputs", "attributes"), CASES)
def test_values(build, device, expected, op, inputs, attributes):
    graph = build(op, *inputs, **attributes).to(device)
    result = graph(*[plait.asarray(x, device=device) for x in inputs]).numpy()
    np.testing.assert_allclose(result, np.float32(expected), rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [("_maximum_scalar", {"scalar": 2}, [0, 1, 1]), ("max", {}, [0, 1, 1])],
)
def test_a_tie_gets_the_whole_gradient(build, op, attributes, expected):
    x = plait.asarray([1.0, 2, 2], requires_grad=True)
    assert plait.grad(build(op, x, **attributes)(x).sum(), [x])[0].tolist() == expected


def test_dropout_shares_its_mask_along_axes(build):
    ones = np.ones((200, 3), np.float32)
    graph = build("Dropout", ones, axes=(1,))
    assert (graph(ones).numpy() == 1).all()
    for dropping in graph.train(), build("Dropout", ones, axes=(1,), mode="always"):
        assert {tuple(row) for row in dropping(ones).tolist()} == {(0, 0, 0), (2, 2, 2)}


def test_rrelu_draws_its_slopes_in_training(build):
    x = np.full((500,), -1, np.float32)
    slopes = -build("LeakyReLU", x, act_type="rrelu").train()(x).numpy()
    assert 0.125 <= slopes.min() < 0.135 and 0.324 < slopes.max() <= 0.334


def test_channels_last_convolution(build):
    random = np.random.default_rng(0)
    x, weight = np.float32(random.normal(size=(2, 2, 3, 5, 4)))
    options = {"kernel": (3, 5), "num_filter": 2, "no_bias": True, "layout": "NHWC"}
    result = build("Convolution", x, weight, **options)(x, weight).numpy()
    np.testing.assert_allclose(result[:, 0, 0], np.einsum("nhwc,ohwc->no", x, weight), rtol=1e-4)


def test_an_lstm_reads_one_vector_and_infers_the_batch_of_its_states(tmp_path):
    net = Checkpoint()
    zeros = net.op("_zeros", "zeros", shape=(1, 0, 2))
    inputs = net.var("data"), net.weight("lstm_parameters", 8 * (4 + 2 + 2)), zeros, zeros
    net.op("RNN", "lstm", *inputs, mode="lstm", state_size=2, num_layers=1)
    from_input, from_state, biases = np.split(net.weights["lstm_parameters"], [32, 48])
    hidden, cell, expected = np.zeros((3, 2)), 0, []
    for x in CUBE / 20:
        gates = x @ from_input.reshape(8, 4).T + hidden @ from_state.reshape(8, 2).T
        gates = np.split(gates + biases[:8] + biases[8:], 4, 1)
        keep, forget, _, show = 1 / (1 + np.exp(-np.array(gates)))
        cell = forget * cell + keep * np.tanh(gates[2])
        expected.append(hidden := show * np.tanh(cell))
    graph = mxnet.load(*net.write(tmp_path))
    np.testing.assert_allclose(graph(CUBE / 20).numpy(), expected, atol=1e-6)
