"""What a compiled call leaves behind when it fails or is interrupted."""

import signal

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.twins import assert_compiled_as_eager

BAD_USES = {
    "label": lambda logits, y: F.cross_entropy(logits, y),
    "index": lambda logits, y: logits[:, y].sum(),
}


@pytest.mark.parametrize("use", BAD_USES.values(), ids=BAD_USES)
def test_a_bad_index_raises_at_the_line_where_it_does_eagerly(use):
    def run(wrap):
        model, x, seen = nn.Linear(4, 3), plait.randn((2, 4)), plait.zeros((4,))
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        state = {"total": plait.zeros(()), "calls": 0}

        @wrap
        def micro_batch(y):
            seen[...] += x[0]
            loss = use(model(x), y)
            loss.backward()
            state.update(total=state["total"] + loss.detach(), calls=state["calls"] + 1)

        micro_batch(plait.asarray([0, 1]))
        with pytest.raises(IndexError):
            micro_batch(plait.asarray([0, 9]))
        micro_batch(plait.asarray([1, 2]))
        optimizer.step()
        return [model.bias.detach(), seen, state["total"], plait.asarray(state["calls"])]

    assert_compiled_as_eager(run, 1e-6, is_pure=False)


def replacing_step(model):
    @plait.compile
    def step(x, y):
        model.zero_grad()
        F.cross_entropy(model(x), y + 1).backward()
        for parameter in model.parameters():
            parameter.data = parameter.data - 1e-4 * parameter.grad

    return step


def test_replaced_data_comes_back_after_a_late_failure():
    model = nn.Linear(4, 3)
    step, before = replacing_step(model), model.bias.tolist()
    with pytest.raises(IndexError):
        step(plait.ones((1, 4)), plait.asarray([8]))
    assert model.bias.tolist() == before
    step(plait.ones((1, 4)), plait.asarray([0]))
    assert model.bias.tolist() != before


@pytest.mark.filterwarnings("ignore:.*has been compiled")
def test_interrupts_lose_no_weights():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(30)))
    step = replacing_step(model)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for rows in range(1, 40):
            x, y = plait.ones((rows, 4)), plait.zeros((rows,), dtype=plait.int64)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 1e-4 * rows)
                while True:
                    step(x, y)
            assert all(np.isfinite(p.detach().numpy()).all() for p in model.parameters())
    finally:
        signal.signal(signal.SIGVTALRM, previous)
