"""The launcher and the store together."""

import socket

import pytest

HOST = socket.gethostname()
SCRIPT = """
import atexit, os, signal, sys, time
import plait

if os.environ["PLAIT_RANK"] == "1":
    atexit.register(time.sleep, 0.5)  # So that its peers are gone first.
kv = plait.kvstore.create("dist_sync")
kv.barrier()
if kv.rank == 1 and os.environ["PLAIT_RESTART_COUNT"] == "0":
    exec(sys.argv[1])
print(kv.sum(kv.rank + 1))
"""


@pytest.fixture(autouse=True)
def script(jobs):
    (jobs.folder / "train.py").write_text(SCRIPT)


@pytest.mark.parametrize(
    ("action", "status", "text"),
    [
        ("1 / 0", 1, f"rank 1 on {HOST} exited with status 1 (rank 1 raised ZeroDivisionError"),
        ("sys.exit(0)", 1, "exited with status 1 (rank 1 has exited"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, f"rank 1 on {HOST} was killed by SIGKILL"),
    ],
)
def test_the_last_line_names_the_rank_at_fault(jobs, action, status, text):
    launch = jobs.run("-n", "3", "train.py", action, status=status)
    assert text in launch.errors.splitlines()[-1]


def test_ranks_meet_again_after_a_restart_over_ssh(jobs):
    hosts = jobs.over_ssh("a\nb slots=2\n")
    launch = jobs.run(*hosts, "--max-restarts=1", "train.py", "1 / 0")
    assert launch.lines == ["[0] 6", "[1] 6", "[2] 6"]


def test_rank_0_takes_over_the_port_on_which_the_nodes_met(jobs, port):
    nodes = [jobs.start_node(n, 2, port, "--max-restarts=1", "train.py", "1 / 0") for n in range(2)]
    for rank, node in enumerate(nodes):
        assert node.wait() == 0, node.errors
        assert node.lines == [f"[{rank}] 3"]
