"""Graphs whose inputs and outputs lie in containers, and graphs that check their lengths."""

import collections
import dataclasses
import pickle

import pytest

import plait
from plait import nn, sym
from plait._outputs import nest

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Prediction:
    loss: object
    logits: object
    layers: object


def reloaded(graph, folder):
    graph.save(folder / "model.plait")
    return plait.Graph.load(folder / "model.plait")


def test_an_lstm_keeps_its_nested_states(tmp_path):
    lstm, x = nn.LSTM(3, 4), plait.randn((5, 2, 3))
    graph = reloaded(plait.trace(lstm, x), tmp_path)
    assert graph.output_names == ("output_0", "output_1.0", "output_1.1")
    output, (hidden, cell) = graph(x)
    wanted, states = lstm(x)
    assert [each.tolist() for each in (output, hidden, cell)] == [
        each.tolist() for each in (wanted, *states)
    ]


def test_containers_and_constants_come_back():
    x = sym.var("x", (1,))
    graph = plait.Graph({"pair": Pair(x - 1, x + 1), "rest": [None, 3, "text", {7: x * 2}]})
    found = pickle.loads(pickle.dumps(graph))(plait.asarray([5.0]))
    assert (found["pair"].low.item(), found["pair"][1].item()) == (4, 6)
    assert found["rest"][:3] == [None, 3, "text"]
    assert found["rest"][3][7].item() == 10


@pytest.mark.parametrize("static", [False, True])
def test_a_dataclass_is_read_by_attribute_key_and_position(static):
    graph = plait.trace(lambda x: Prediction(None, x * 2, (x + 1,)), plait.ones((1,)))
    found = plait.compile(graph, static=static)(plait.asarray([3.0]))
    assert found.loss is None
    assert list(found) == ["logits", "layers"]
    assert found.logits.item() == found["logits"].item() == found[0].item() == 6
    assert found[1:][0][0].item() == 4
    with pytest.raises(AttributeError, match=r"no output 'scores'.*\['logits', 'layers'\]"):
        _ = found.scores


def test_an_output_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="one is a set"):
        plait.Graph((sym.var("x", (1,)), {1}))


@pytest.mark.parametrize("text", ["[", "5", '["set", []]', '["tuple", 3]', "[" * 100_000])
def test_a_malformed_nesting_raises(text):
    with pytest.raises(ValueError, match="malformed"):
        nest([plait.ones((1,))], text)


def test_inputs_with_paths_take_containers():
    x, a, b = (sym.var(name, (1,)) for name in ("x", "state.0", "state.1"))
    graph = plait.Graph(x + 10 * a + 100 * b, [x, a, b])
    one, two, three = (plait.asarray([n]) for n in (1.0, 2.0, 3.0))
    assert graph(one, (two, three)).item() == 321
    assert graph(state=[three, two], x=one).item() == 231
    assert graph(one, two, three).item() == 321
    with pytest.raises(TypeError, match="it takes the inputs"):
        graph(one, (two,))


def test_a_requirement_outlasts_saving_cutting_and_tracing(tmp_path):
    def forward(x):
        plait._C.require_lengths(4 - x.shape[0], "n <= 4")
        return sym.named(x * 2, "twice") + 1

    graph = plait.trace(forward, plait.ones((2,)), free_dims={0: "n"})
    traced = plait.trace(graph, plait.ones((2,)), free_dims={0: "m"})
    for each in graph, reloaded(graph, tmp_path), graph.cut("twice"), traced, plait.compile(graph):
        assert each(plait.ones((4,))).shape == (4,)
        with pytest.raises(ValueError, match=r"with [nm] = 5: .*lengths at which n <= 4"):
            each(plait.ones((5,)))
    assert "'n <= 4'" in graph.summary()
