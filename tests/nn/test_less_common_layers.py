"""The plain RNN, packed sequences, padding, `Transformer`, tables and structured initialisers."""

import numpy as np
import pytest

import plait
import plait.onnx
from plait import nn
from plait.nn import functional as F
from plait.nn.utils import rnn
from support.onnx_runtime import open_session, run_session


@pytest.fixture(autouse=True)
def seed():
    plait.manual_seed(0)


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
def test_rnn_follows_its_formula_in_both_directions(nonlinearity, tmp_path):
    layer, x = nn.RNN(3, 4, nonlinearity=nonlinearity, bidirectional=True), plait.randn((5, 2, 3))
    lengths, state = plait.asarray([5, 2]), {k: v.numpy() for k, v in layer.state_dict().items()}
    expected, finals = np.zeros((5, 2, 2, 4)), np.zeros((2, 2, 4))
    for sequence, direction in np.ndindex(2, 2):
        w, u, b, c = (v for k, v in state.items() if k.endswith("reverse") == direction)
        h = np.zeros(4)
        for step in range(lengths[sequence].item())[:: 1 - 2 * direction]:
            sums = w @ x[step, sequence].numpy() + u @ h + b + c
            h = np.tanh(sums) if nonlinearity == "tanh" else np.maximum(sums, 0)
            expected[step, sequence, direction] = finals[direction, sequence] = h

    def run(x, lengths):
        return layer(x, lengths=lengths)

    free = [{0: "steps"}, {}]
    graph = plait.trace(run, x[:3], lengths, free_dims=free)
    plait.onnx.export(graph, None, tmp_path / "rnn.onnx")
    exported = run_session(open_session(tmp_path / "rnn.onnx"), x, lengths)
    with plait.no_grad():
        for output, final in (*(f(x, lengths) for f in (run, plait.compile(run), graph)), exported):
            np.testing.assert_allclose(output, expected.reshape(5, 2, 8), atol=1e-6)
            np.testing.assert_allclose(final, finals, atol=1e-6)


def test_rnn_gradients_and_its_cell():
    layer, cell = nn.RNN(2, 3).double(), nn.RNNCell(2, 3).double()
    x = plait.randn((3, 2, 2), dtype="float64", requires_grad=True)
    assert plait.autograd.gradcheck(lambda x, _: layer(x), (x, layer.weight_hh_l0))
    cell.load_state_dict({key[:-3]: value for key, value in layer.state_dict().items()})
    assert plait.allclose(cell(x[1], cell(x[0])), layer(x)[0][1])
    with pytest.raises(ValueError, match="'tanh' or 'relu'"):
        nn.RNN(2, 3, nonlinearity="gelu")


def test_packing_has_pytorchs_layout_and_undoes_itself():
    sequences = [plait.asarray(each) for each in ([1, 2], [3, 4, 5], [6])]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert [each.tolist() for each in packed] == [
        [3, 1, 6, 4, 2, 5],
        [3, 2, 1],
        [1, 0, 2],
        [1, 0, 2],
    ]
    assert [each.tolist() for each in rnn.unpack_sequence(packed)] == [[1, 2], [3, 4, 5], [6]]
    assert rnn.pad_sequence(sequences, True, -1, "left").tolist() == [
        [-1, 1, 2],
        [3, 4, 5],
        [-1, -1, 6],
    ]
    with pytest.raises(ValueError, match="enforce_sorted=False"):
        rnn.pack_sequence(sequences)
    with pytest.raises(ValueError, match="a length from 1 to 2"):
        rnn.pack_padded_sequence(plait.ones((2, 2)), [3, 1])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_packed_batch_gives_what_each_sequence_gives_alone(kind):
    layer = kind(3, 4, batch_first=True, bidirectional=True)
    sequences = [plait.randn((length, 3)) for length in (2, 5, 3)]
    output, _ = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
    for found, sequence in zip(rnn.unpack_sequence(output), sequences, strict=True):
        assert plait.allclose(found, layer(sequence)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "numpy_mode", "padding_layer"),
    [
        ("reflect", "reflect", nn.ReflectionPad2d),
        ("replicate", "edge", nn.ReplicationPad2d),
        ("circular", "wrap", nn.CircularPad2d),
        ("zeros", "constant", nn.ZeroPad2d),
    ],
)
def test_padding_modes_and_layers(mode, numpy_mode, padding_layer):
    x = plait.randn((2, 3, 4, 5))
    padded = np.pad(x.numpy(), [(0, 0), (0, 0), (0, 1), (2, 2)], numpy_mode)
    assert padding_layer((2, 2, 0, 1))(x).tolist() == padded.tolist()
    layer = nn.Conv2d(3, 2, (2, 3), padding="same", dilation=(1, 2), padding_mode=mode)
    assert plait.allclose(layer(x), F.conv2d(padded, layer.weight, layer.bias, dilation=(1, 2)))


def test_a_transformers_target_sees_no_later_step():
    model = nn.Transformer(8, 2, 1, 2, 16, 0.0, batch_first=True)
    source, target = plait.randn((2, 5, 8)), plait.randn((2, 4, 8))
    output = model(source, target, tgt_mask=nn.Transformer.generate_square_subsequent_mask(4))
    assert plait.allclose(
        output[:, :2], model(source, target[:, :2], tgt_is_causal=True), atol=1e-5
    )
    first, second = (layer.linear1.weight for layer in model.decoder.layers)
    assert not plait.allclose(first, second)


def test_pretrained_tables_keep_their_values_and_are_frozen():
    table = plait.asarray([[1.0, 2], [3, 4], [5, 9]])
    layer = nn.Embedding.from_pretrained(table, padding_idx=0)
    assert (layer(plait.asarray([0, 2])).tolist(), layer.weight.requires_grad) == (
        [[1, 2], [5, 9]],
        False,
    )
    bags = nn.EmbeddingBag.from_pretrained(table, freeze=False)
    means = bags(plait.asarray([0, 1, 2]), plait.asarray([0, 2]))
    assert (means.tolist(), means.requires_grad) == ([[2, 3], [5, 9]], True)


@pytest.mark.parametrize("shape", [(6, 3), (3, 2, 2, 2)])
def test_orthogonal_weights(shape):
    weight = nn.init.orthogonal_(plait.zeros(shape), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(weight)[1], 2, 1e-5)
    signs = {nn.init.orthogonal_(plait.zeros(shape)).flatten()[0].item() > 0 for _ in range(20)}
    assert signs == {True, False}


def test_identity_and_sparse_weights():
    layer, x = nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), plait.randn((1, 4, 3, 3))
    nn.init.dirac_(layer.weight, groups=2)
    assert plait.allclose(layer(x), x)
    assert nn.init.eye_(plait.ones((2, 3))).tolist() == np.eye(2, 3).tolist()
    assert (nn.init.sparse_(plait.ones((10, 4)), 0.25) == 0).sum(0).tolist() == [3] * 4
