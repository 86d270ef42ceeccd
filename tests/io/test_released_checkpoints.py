"""Runs go on from checkpoints of format 1, as the release wrote them, to the weights it reached.

checkpoint_files/released/make.py wrote the data. If a test here fails, mend the reader: users hold
files like these, so they never change.
"""

import sys

import numpy as np
import pytest

import plait
from support import processes, released_runs
from support.released_runs import KEPT, ONE_PROCESS, STEPS_AFTER, TWO_RANKS, resume


def assert_as_released(results, name, file):
    expected = {
        key.removeprefix(f"{name}/"): value
        for key, value in plait.load(KEPT / f"{file}.safetensors").items()
        if key.startswith(f"{name}/")
    }
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        if file != "alone" and "running_" in key:
            # The files hold each rank's own statistics. Training now averages them over the ranks.
            each = [plait.load(KEPT / f"rank{n}.safetensors")[f"{name}/{key}"] for n in (0, 1)]
            value = (each[0] + each[1]) / 2
        np.testing.assert_allclose(results[key].numpy(), value.numpy(), 1e-4, 1e-5, err_msg=key)


@pytest.mark.parametrize("name", ONE_PROCESS + TWO_RANKS)
def test_the_file_is_of_format_1(name):
    metadata = plait.load_metadata(KEPT / f"{name}.ckpt")
    assert metadata["plait_checkpoint"] == "1"
    assert metadata["ranks"] == ("2" if name in TWO_RANKS else "1")


@pytest.mark.parametrize("wrap", [lambda step: step, plait.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ONE_PROCESS)
def test_one_process_goes_on(name, wrap):
    run = resume(name)
    run.train(STEPS_AFTER, wrap)
    assert_as_released(run.results(), name, "alone")


@pytest.mark.parametrize("name", ONE_PROCESS)
def test_nothing_is_lost_by_saving_again(name, tmp_path):
    run = released_runs.Run(name, is_blank=True)
    rest = plait.load_checkpoint(KEPT / f"{name}.ckpt", **run.objects)
    plait.save_checkpoint(tmp_path / "again.ckpt", **run.objects, **rest)
    run = resume(name, tmp_path / "again.ckpt")
    run.train(STEPS_AFTER)
    assert_as_released(run.results(), name, "alone")


@pytest.fixture(scope="module")
def results_of_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    launch = ["-m", "plait", "launch", "-n", "2", released_runs.__file__, folder]
    outcome = processes.run(sys.executable, *launch)
    assert outcome.returncode == 0, outcome.stderr
    return folder


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("name", TWO_RANKS)
def test_two_ranks_go_on(name, rank, results_of_ranks):
    results = plait.load(results_of_ranks / f"{name}.{rank}.safetensors")
    assert_as_released(results, name, f"rank{rank}")
