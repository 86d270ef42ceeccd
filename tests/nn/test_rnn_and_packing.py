"""The plain RNN, and packed sequences in every recurrent layer."""

import numpy as np
import pytest

import plait
import plait.onnx
from plait import nn
from plait.nn.utils import rnn
from support.onnx_runtime import open_session, run_session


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
