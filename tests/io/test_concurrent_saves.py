"""Saving while other threads train, or after an operation or a rank has failed."""

import concurrent.futures
import threading

import pytest

import plait
from plait import nn, optim
from support.ranks import printed_by_ranks, run_ranks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


class Descent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @plait.no_grad()
    def step(self, closure=None):
        for p in (p for group in self.param_groups for p in group["params"]):
            p -= p.grad


WRAPS = {
    "eager": lambda step: step,
    "compiled": plait.compile,
    "static": lambda step: plait.compile(step, static=True),
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("kind", [optim.SGD, Descent])
@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_a_save_on_another_thread_is_of_one_step(is_checkpoint, kind, wrap, path):
    model = nn.ParameterList([nn.Parameter(plait.zeros(50_000)) for _ in range(8)])
    optimizer = kind([{"params": [p]} for p in model], lr=1.0)

    @WRAPS[wrap]
    def step():
        optimizer.zero_grad()
        sum(p.sum() for p in model).backward()
        optimizer.step()

    def save():
        if is_checkpoint:
            plait.save_checkpoint(path, model=model, optimizer=optimizer)
        else:
            plait.save(model.state_dict(), path)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            saving = pool.submit(save)
            while not saving.done():
                step()
            saving.result()
            saved = plait.load(path)
            prefix = "objects/model/" * is_checkpoint
            assert len({saved[f"{prefix}{i}"][0].item() for i in range(8)}) == 1


def test_a_state_dict_may_wait_for_a_thread_that_steps(path):
    weight = nn.Parameter(plait.zeros(2))
    optimizer = optim.SGD([weight], lr=1.0)
    weight.sum().backward()

    class Waits:
        def state_dict(self):
            (thread := threading.Thread(target=optimizer.step)).start()
            thread.join()
            return {}

        def load_state_dict(self, state): ...

    plait.save_checkpoint(path, waits=Waits())
    assert weight.tolist() == [-1, -1]


TRAINING = """
    model = nn.Linear(2, 2)
    nn.init.ones_(model.weight)
    optimizer = optim.SGD(model.parameters(), lr=1.0, kvstore=kv)
"""


@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_a_failure_that_nobody_saw_is_raised_after_the_file_is_written(is_checkpoint, path):
    save = (
        f"plait.save_checkpoint('{path}', model=model, optimizer=optimizer)"
        if is_checkpoint
        else f"plait.save(model.state_dict(), '{path}')"
    )
    script = f"""
    failed = plait.ones(3, device="sim:0")[plait.asarray([5], device="sim:0")]
    try:
        {save}
    except IndexError as error:
        print("the file was written, but" in str(error))
    """
    assert printed_by_ranks(TRAINING + script, 2) == ["True", "True"]
    assert plait.load(path)["objects/model/" * is_checkpoint + "weight"].sum().item() == 4


@pytest.mark.parametrize("has_noticed", [False, True])
def test_a_survivor_saves_its_own_state(has_noticed, path):
    script = f"""
    model.weight.sum().backward()
    optimizer.step()
    kv.barrier()
    if kv.rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    if {has_noticed}:
        try:
            kv.barrier()
        except RuntimeError:
            pass
    try:
        plait.save_checkpoint("{path}", model=model, optimizer=optimizer, rank=kv.rank)
    except RuntimeError as error:
        assert "this rank's state is in" in str(error) and not {has_noticed}
    print("saved")
    """
    survivor = run_ranks(TRAINING + script, 2)[1]
    assert survivor.stdout == "saved\n", survivor.stderr
    if not has_noticed:
        assert not path.exists()
        path = f"{path}.rank1"
    model = nn.Linear(2, 2)
    loaded = plait.load_checkpoint(path, model=model, optimizer=optim.SGD(model.parameters(), 1.0))
    assert (loaded, model.weight.tolist()) == ({"rank": 1}, [[0, 0], [0, 0]])
