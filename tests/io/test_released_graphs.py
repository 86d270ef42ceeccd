"""Graph files of format 1, as the release wrote them, still give the results that they gave then.

graph_files/released/make.py wrote the data. If a test here fails, mend the reader: users hold files
like these, so they never change.
"""

from pathlib import Path

import numpy as np
import pytest

import plait
from plait import Graph

KEPT = Path(__file__).with_name("graph_files") / "released"
# These make the same calls in both modes, so each has one set of results.
MODELESS = ("elementwise", "arrays", "spatial", "losses", "inner")
MODAL = ("layers", "marks")


def stored(name, mode, part):
    prefix = f"{mode if name in MODAL else 'any'}/{part}/"
    tensors = plait.load(KEPT / f"{name}.safetensors")
    return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        result = actual[key].detach()
        assert (result.dtype, result.shape) == (value.dtype, value.shape), key
        if value.dtype in (plait.float32, plait.float64):
            np.testing.assert_allclose(result.numpy(), value.numpy(), 1e-4, 2e-5, err_msg=key)
        else:
            assert result.tolist() == value.tolist(), key


@pytest.fixture(params=["as_released", "saved_again"])
def load(request, tmp_path):
    def load(name):
        graph = Graph.load(KEPT / f"{name}.plait")
        if request.param == "as_released":
            return graph
        graph.save(tmp_path / "again.plait")
        return Graph.load(tmp_path / "again.plait")

    return load


def test_the_files_call_every_released_function():
    called = set()
    for name in MODELESS + MODAL:
        path = KEPT / f"{name}.plait"
        assert path.read_bytes()[:12] == b"PLAITGRF\1\0\0\0"
        for training in (True, False):
            calls = plait._C.list_calls(Graph.load(path)._definition, training, lambda *_: None)[1]
            called |= {call[0] for call in calls}
    released = set((KEPT / "functions.txt").read_text().split())
    assert len(released) == 229
    assert called == released


@pytest.mark.parametrize("mode", ["training", "evaluation"])
@pytest.mark.parametrize("name", MODELESS + MODAL)
def test_a_graph_does_what_it_did(name, mode, load):
    graph = load(name).train(mode == "training")
    inputs = stored(name, mode, "inputs")
    plait.manual_seed(7)
    outputs = graph(**inputs)
    assert_close(outputs, stored(name, mode, "outputs"))
    assert_close(inputs, stored(name, mode, "inputs") | stored(name, mode, "written"))
    assert_close(graph.state_dict(), stored(name, mode, "state"))

    # Only gradients show no_grad, detach, frozen parameters and an embedding's padding_idx.
    if attached := [each for each in outputs.values() if each.requires_grad]:
        sum(plait.sin(each).sum() for each in attached).backward()
    gradients = {key: x.grad for key, x in graph.named_parameters() if x.grad is not None}
    assert_close(gradients, stored(name, mode, "gradients"))


def test_the_mode_names_and_ties_are_kept(load):
    graph = load("marks")
    assert (graph.training, load("layers").training) == (False, True)
    assert graph.input_names == ("x", "counter")
    assert graph.output_names[:3] == ("model", "reshaped", "scaled")
    assert graph.get_submodule("tied").weight is graph.get_submodule("first").weight
    assert graph.cut("hidden").infer_shapes(x=(7, 4, 3))["hidden"] == (7, 4, 3)


def test_autocast_marks_override_the_callers_mode(load):
    with plait.amp.autocast("float16"):
        outputs = load("marks")(**stored("marks", "evaluation", "inputs"))
    dtypes = [outputs[key].dtype for key in ("model", "bfloat16", "autocast_off")]
    assert dtypes == [plait.float16, plait.bfloat16, plait.float32]
