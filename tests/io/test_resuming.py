import signal
import sys
from pathlib import Path

import pytest

from support import processes
from support.processes import IS_STRESS

SCRIPT = Path(__file__).with_name("resumable_run.py")
KILLS = 20 if IS_STRESS else 4


def run(folder, *command):
    folder.mkdir(exist_ok=True)
    return processes.run(sys.executable, *command, timeout=900)


def weights_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("weights*")}


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_killed_run_ends_as_an_unbroken_one(mode, tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    assert run(unbroken, SCRIPT, unbroken, mode, "0").stderr == ""
    statuses = [run(broken, SCRIPT, broken, mode, str(KILLS)).returncode for _ in range(KILLS + 1)]
    assert statuses == [-signal.SIGKILL] * KILLS + [0]
    assert weights_in(broken) == weights_in(unbroken) != {}
    assert not any(path.stat().st_size for path in broken.glob(".plait-*"))


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_two_ranks_that_restart_end_as_unbroken_ones(mode, tmp_path):
    launch = ["-m", "plait", "launch", "-n", "2", "--max-restarts", str(KILLS), SCRIPT]
    for name, kills in [("unbroken", 0), ("broken", KILLS)]:
        result = run(tmp_path / name, *launch, tmp_path / name, mode, str(kills))
        assert result.returncode == 0, result.stderr
        assert len(list((tmp_path / name).glob("kill*"))) == kills
    weights = weights_in(tmp_path / "broken")
    assert weights == weights_in(tmp_path / "unbroken")
    assert weights["weights0"] == weights["weights1"]
