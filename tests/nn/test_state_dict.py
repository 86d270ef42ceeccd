"""State that modules add themselves, tied weights, and copies of views."""

import copy
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import nn


class Extra(nn.Linear):
    def __init__(self, notes=None):
        super().__init__(8, 8)
        self.notes = notes

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state


class Halved(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)

    def state_dict(self):
        return {"half " + key: x / 2 for key, x in super().state_dict().items()}

    def load_state_dict(self, state):
        super().load_state_dict({key.removeprefix("half "): x * 2 for key, x in state.items()})


def model_with(notes):
    return nn.Sequential(Extra(notes), nn.Sequential(Halved()), nn.Linear(8, 8))


def values_of(model):
    return model[0].notes, [p.tolist() for p in model.parameters()]


@pytest.mark.parametrize("notes", [None, 7.5, {"seen": [1, (2, "a")]}])
def test_extra_state_and_overrides_go_through_files(notes, tmp_path):
    saved, from_weights, from_checkpoint = model_with(notes), model_with(0), model_with(0)
    assert "1.0.half weight" in saved.state_dict()
    plait.save(saved.state_dict(), tmp_path / "weights")
    from_weights.load_state_dict(plait.load(tmp_path / "weights"))
    plait.save_checkpoint(tmp_path / "run", model=saved)
    plait.load_checkpoint(tmp_path / "run", model=plait.compile(from_checkpoint))
    assert values_of(from_weights) == values_of(from_checkpoint) == values_of(saved)


def test_a_refused_state_takes_back_what_the_users_methods_loaded():
    state, model = model_with(1).state_dict(), model_with(2)
    before = values_of(model)
    with pytest.raises(RuntimeError, match="unexpected keys: 'stray'"):
        model.load_state_dict(state | {"stray": plait.ones(1)})
    assert values_of(model) == before


def test_absent_extra_state_is_a_missing_key():
    state, model = nn.Linear(8, 8).state_dict(), Extra(3)
    with pytest.raises(RuntimeError, match="missing keys: '_extra_state'"):
        model.load_state_dict(state)
    assert (model.load_state_dict(state, strict=False), model.notes) == ((["_extra_state"], []), 3)


def test_a_checkpoint_of_format_1_has_only_tensors():
    class Later(nn.BatchNorm1d):
        def get_extra_state(self):
            return 1

    model = Later(1).eval()
    plait.load_checkpoint(
        Path(__file__).parents[1] / "io/checkpoint_files/version1.ckpt", model=model
    )
    assert (model.running_mean.item(), model.training) == (1, False)


def test_a_tied_weight_needs_only_one_of_its_keys():
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    model = nn.Sequential(nn.Embedding(2, 3), nn.Linear(3, 2, bias=False))
    with pytest.raises(RuntimeError, match=r"missing keys: '1\.weight'"):
        model.load_state_dict({"0.weight": weight})
    model[1].weight = model[0].weight
    assert model.load_state_dict({"0.weight": weight}) == ([], [])
    assert model[1].weight.tolist() == weight.tolist()
    assert model.load_state_dict({}, strict=False).missing_keys == ["0.weight", "1.weight"]


def test_conflicting_values_for_a_tied_weight_are_refused(tmp_path):
    untied, tied = (nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)) for _ in range(2))
    tied[1].weight = tied[0].weight
    before = [p.tolist() for p in tied.parameters()]
    message = r"'0\.weight' and '1\.weight' are one tied tensor.*untie them"
    with pytest.raises(RuntimeError, match=message):
        tied.load_state_dict(untied.state_dict())
    plait.save_checkpoint(tmp_path / "run", model=untied)
    with pytest.raises(ValueError, match=message):
        plait.load_checkpoint(tmp_path / "run", model=tied)
    assert [p.tolist() for p in tied.parameters()] == before
    tied.load_state_dict({f"{i}.weight": plait.full((8, 8), np.nan) for i in (0, 1)}, strict=False)
    assert np.isnan(tied[0].weight.numpy()).all()


def test_a_deep_copy_keeps_views_of_each_other():
    model, whole = nn.Module(), plait.zeros((2, 3))
    model.head = nn.Parameter(whole[0])
    model.register_buffer("tail", whole[1])
    model.register_buffer("turned", whole.T)
    twin = copy.deepcopy(model)
    twin.turned[...] = plait.asarray([1.0, 2.0])
    assert (twin.head.tolist(), twin.tail.tolist()) == ([1, 1, 1], [2, 2, 2])
    assert (whole.sum().item(), twin.head.requires_grad) == (0, True)
