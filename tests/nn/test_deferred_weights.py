"""A layer's new weight takes no memory while a script initialises or copies it."""

import copy
import gc

import numpy as np
import pytest

import plait
from plait import nn

EDITS = {
    "normal_": lambda w: w.data.normal_(0.5, 0.02),
    "uniform_": lambda w: w.uniform_(-2, 3),
    "generator": lambda w: w.normal_(generator=plait.Generator().manual_seed(5)),
    "constant_": lambda w: nn.init.constant_(w, 0.3),
    "row": lambda w: w.data[3].zero_(),
    "columns": lambda w: w[:, 1::2].mul_(7),
    "chain": lambda w: w.data.normal_().div_(3).add_(1)[:2].fill_(4),
}
LAYERS = {
    "linear": lambda: nn.Linear(90, 70, bias=False),
    "channels_last": lambda: nn.Conv2d(20, 30, 3, bias=False),
    "bfloat16": lambda: nn.Linear(90, 70, bias=False, dtype=plait.bfloat16),
}


def bytes_in_use():
    plait.synchronize()
    return plait.memory_stats().allocated_bytes


@pytest.mark.parametrize("dtype", [plait.float32, plait.bfloat16])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(2, 3, 2),
        lambda: nn.Embedding(4, 3, padding_idx=1),
        lambda: nn.LSTM(2, 3),
    ],
)
def test_a_weight_that_is_initialised_late_gets_the_same_numbers(make, dtype):
    def values(is_used_first):
        layer = make()
        for each in layer.parameters() if is_used_first else ():
            each.tolist()
        plait.manual_seed(0)
        layer.reset_parameters()
        for each in list(layer.parameters())[1:2]:
            nn.init.trunc_normal_(each)
        after = plait.rand(2).tolist()
        plait.manual_seed(1)
        layer.to(dtype)
        with plait.autocast(plait.float16):
            return after, [each.tolist() for each in layer.parameters()], plait.get_random_state()

    assert values(True) == values(False)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_waits_and_gives_the_values_that_it_would_at_once(layer, edit):
    def edited(is_used):
        plait.manual_seed(0)
        weight = LAYERS[layer]().weight
        if is_used:
            weight.numpy()
        before = bytes_in_use()
        with plait.no_grad():
            EDITS[edit](weight)
        assert bytes_in_use() <= before
        return plait.rand(3).tolist(), weight.tolist()

    assert edited(is_used=False) == edited(is_used=True)


def test_copies_wait_and_are_independent():
    gc.collect()
    before = bytes_in_use()
    first = nn.Sequential(nn.Linear(90, 70), nn.Linear(90, 70))
    first[1].weight = first[0].weight
    second = copy.deepcopy(first)
    first[0].weight.data *= 2
    assert bytes_in_use() <= before
    assert second[1].weight is second[0].weight
    np.testing.assert_array_equal(first[1].weight.numpy(), 2 * second[1].weight.numpy())


def test_a_long_loop_of_edits_runs():
    weight = nn.init.zeros_(nn.Linear(2, 2).weight).data
    for _ in range(50_000):
        weight += 1
    assert weight.tolist() == [[50_000] * 2] * 2


def test_a_bad_edit_raises_at_once():
    weight = nn.Linear(4, 4).weight
    for edit in weight.normal_, weight.zero_, lambda: weight.mul_(2):
        with pytest.raises(RuntimeError, match="leaf"):
            edit()
