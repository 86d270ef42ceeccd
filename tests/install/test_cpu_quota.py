"""Real processes on a mocked machine, whose control group allows less than its processors."""

import sys
from pathlib import Path

import pytest

from support.processes import outcome_of, run, run_python
from support.ranks import started

# The kinds of kernel that have threads: Plait's own, oneDNN's, and OpenBLAS's.
WORK = """
import os, time
import numpy

def thread_count():
    return len(os.listdir("/proc/self/task"))

numpy_threads = thread_count() - 1
import plait

def work(device="cpu"):
    x = plait.ones((400, 400), device=device)
    images = plait.ones((8, 24, 32, 32), device=device)
    wide = x.astype("float64") + plait.eye(400, device=device)
    return [
        plait.exp(x @ x / 400),
        plait.nn.functional.conv2d(images, images[:, :, :3, :3]),
        wide @ wide,
        plait.linalg.inv(wide),
    ]
"""
COUNT = WORK + "work()\nprint(plait.get_num_threads(), thread_count() - numpy_threads)"


def cgroup_files(version, quota):
    if version == 2:
        limit = {"sys/fs/cgroup/job/cpu.max": f"{quota * 100_000} 100000\n"}
        return {"proc/self/cgroup": "0::/job\n", **limit}
    return {
        "proc/self/cgroup": "4:cpu,cpuacct:/job\n",
        "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": f"{quota * 100_000}\n",
        "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000\n",
    }


@pytest.fixture(scope="module")
def mock_library(compiler, tmp_path_factory):
    path = tmp_path_factory.mktemp("mock") / "machine.so"
    compiler("-shared", "-fPIC", Path(__file__).with_name("mock_machine.cc"), "-o", path, "-ldl")
    return path


@pytest.fixture
def machine(mock_library, no_settings, tmp_path):
    """Gives the environment of a process on such a machine."""

    def machine(version=2, quota=2, cores=64, cpuset=64):
        for name, text in cgroup_files(version, quota).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        mocks = {"LD_PRELOAD": mock_library, "MOCK_ROOT": tmp_path, "MOCK_CORES": cores}
        mocks |= {"MOCK_CPUSET": cpuset, "MOCK_HOST": 128, "PLAIT_TESTING": 1}
        return no_settings | {name: str(value) for name, value in mocks.items()}

    return machine


@pytest.mark.parametrize(
    ("version", "quota", "cores", "threads"), [(1, 2, 64, 2), (2, 2, 64, 2), (2, 8, 3, 3)]
)
def test_all_kernels_share_the_lesser_of_affinity_and_quota(
    machine, version, quota, cores, threads
):
    result = run_python(COUNT, **machine(version, quota, cores))
    assert result.stdout == f"{threads} {threads}\n", result.stderr


def test_the_engines_workers_come_out_of_the_same_threads(machine):
    script = """
plait.ones(1, device="cpu:0"), plait.ones(1, device="cpu:1")
work("cpu:0"), work("cpu:1")
plait.synchronize()
print(thread_count() - numpy_threads - 1)
"""
    # One worker for each device, and no team behind either. The caller only waits.
    result = run_python(WORK + script, **machine())
    assert result.stdout == "2\n", result.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_two_local_ranks_have_a_thread_each(machine, version, tmp_path):
    (tmp_path / "count.py").write_text(COUNT)
    launch = sys.executable, "-m", "plait", "launch", "-n", 2
    result = run(*launch, tmp_path / "count.py", **machine(version))
    assert sorted(result.stdout.splitlines()) == ["[0] 1 1", "[1] 1 1"], result.stderr


@pytest.mark.parametrize(
    ("quota", "cores", "cpuset", "threads"),
    [(2, 64, 64, "2 1"), (128, 16, 16, "16 8"), (128, 8, 16, "8 8")],
    ids=["quota", "unbound_in_a_cpuset", "bound"],
)
def test_ranks_of_another_launcher_divide_the_processors(
    machine, port, quota, cores, cpuset, threads
):
    torchrun = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": str(port)}
    script = """
        os.environ["RANK"] = os.environ["LOCAL_RANK"] = os.environ.pop("PLAIT_RANK")
        alone = plait.get_num_threads()
        kv = plait.kvstore.create("dist_sync")
        print(kv.local_rank, kv.sum(1), alone, plait.get_num_threads())
    """
    environment = machine(2, quota, cores, cpuset) | torchrun
    with started(script, range(2), environment, joins=False) as ranks:
        assert [outcome_of(rank).stdout for rank in ranks] == [f"{i} 2 {threads}\n" for i in (0, 1)]


def test_idle_threads_sleep(machine):
    script = """
from support.processes import wait_until

def is_asleep():
    start = time.process_time()
    time.sleep(0.2)
    return time.process_time() - start < 0.002

wait_until(is_asleep, 20)  # NumPy's threads spin when they start.
work(), work("sim:0")
plait.synchronize()
busy = time.process_time()
wait_until(is_asleep, 20)
print(thread_count() - numpy_threads > 2, time.process_time() - busy < 0.5)
"""
    # The team and a worker are still there, and have spun for a moment at most.
    result = run_python(WORK + script, **machine())
    assert result.stdout == "True True\n", result.stderr
