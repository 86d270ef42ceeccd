import logging
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import plait
from plait.data import DataLoader
from support.datasets import Samples
from support.processes import is_running, run_python, start_python, wait_until


def test_batches_of_every_kind_arrive_unchanged_and_stay_so():
    def sample_at(i):
        ramp = np.arange(5000 * (1 + i // 2))
        return {
            "label": 16_777_217 + i,
            "name": f"é{i}",
            "large": ramp + i,
            "mask": (ramp + i) % 3 == 0,
            "half": plait.asarray(ramp % 100 + i, plait.float16),
            "brain": plait.asarray(ramp % 100 + i, plait.bfloat16),
        }

    def run(workers):
        batches = list(DataLoader(Samples(13, sample_at), 2, num_workers=workers))
        return [
            {k: v if k == "name" else (v.dtype, v.tolist()) for k, v in batch.items()}
            for batch in batches
        ]

    batches = run(2)
    assert batches == run(0)
    assert batches[0]["label"] == (plait.int64, [16_777_217, 16_777_218])


def test_workers_run_ahead_by_the_prefetch_factor_and_no_further(tmp_path):
    def made():
        return sorted(int(path.name) for path in tmp_path.iterdir())

    dataset = Samples(100, lambda i: (tmp_path / str(i)).touch() or i)
    loader = DataLoader(dataset, num_workers=2, prefetch_factor=3)
    batches = iter(loader)
    next(batches)
    wait_until(lambda: len(made()) >= 7)
    time.sleep(0.2)
    assert made() == list(range(7))
    assert loader.state_dict()["batches_consumed"].item() == 1


def test_a_loop_leaves_no_process_or_file_however_it_ends():
    loader = DataLoader(Samples(6, lambda i: (os.getpid(), np.ones(5000))), num_workers=2)
    files = os.listdir("/proc/self/fd")
    pids = {pid.item() for pid, _ in loader}
    assert len(pids - {os.getpid()}) == 2
    pids.add(next(iter(loader))[0].item())
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert len(os.listdir("/proc/self/fd")) <= len(files)


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (FileNotFoundError(2, "No such file", "a.jpg"), FileNotFoundError, "a.jpg"),
        (NeedsTwo(1, 2), RuntimeError, "NeedsTwo: 1 and 2"),
        (StopIteration(), RuntimeError, "StopIteration"),
    ],
)
def test_an_error_comes_in_its_turn_with_the_workers_traceback(error, raised, message):
    def fails_at_three(i):
        if i == 3:
            raise error
        return i

    loader = DataLoader(Samples(9, fails_at_three), num_workers=2)
    with pytest.raises(raised, match=message) as caught:
        list(loader)
    assert "fails_at_three" in str(caught.value.__cause__)
    assert loader.state.batches_consumed == 3


def test_a_batch_that_cannot_be_pickled_raises():
    with pytest.raises(TypeError, match="pickle"):
        list(DataLoader([0], collate_fn=lambda _: threading.Lock(), num_workers=1))


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
        (lambda: os._exit(0), "exited with status 0"),
    ],
)
def test_a_dead_worker_raises_even_while_another_is_awaited(victim, die, message):
    dataset = Samples(2, lambda i: die() if i == victim else time.sleep(1000))
    with pytest.raises(RuntimeError, match=f"worker {victim} .*{message}"):
        list(DataLoader(dataset, num_workers=2))


@pytest.mark.parametrize("mode", ["rb", "r+b", "a+b"])
def test_workers_do_not_share_the_position_of_an_open_file(tmp_path, mode):
    (tmp_path / "bytes").write_bytes(bytes(range(20)))
    with open(tmp_path / "bytes", mode, buffering=0) as file:
        start = file.tell()

        def read(position):
            file.seek(position)
            time.sleep(0.005)
            return file.read(1)[0]

        assert [x.item() for x in DataLoader(Samples(20, read), num_workers=2)] == list(range(20))
        assert file.tell() == start


def test_workers_do_not_overwrite_each_others_output(tmp_path):
    logger = logging.getLogger(__name__)
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log", "w+"))
    with open(tmp_path / "w", "w", 1) as written, open(tmp_path / "a+", "a+", 1) as appended:

        def note(position):
            logger.error("%d", position)
            for file in written, appended:
                file.write(f"{position}\n")
            return position

        list(DataLoader(Samples(8, note), num_workers=2))
    logger.removeHandler(handler)
    handler.close()
    for path in tmp_path.iterdir():
        assert sorted(path.read_text().split()) == list("01234567")
    with (
        open(tmp_path / "notes", "w+", 1) as file,
        pytest.raises(RuntimeError, match=r"extended '.*notes'.*mode \"a\""),
    ):
        list(DataLoader(Samples(8, lambda i: file.write(f"{i}\n")), num_workers=2))


def test_a_loop_may_outlive_the_thread_that_began_it():
    batches = iter(DataLoader(range(9), num_workers=2))
    thread = threading.Thread(target=next, args=[batches])
    thread.start()
    thread.join()
    assert [x.item() for x in batches] == list(range(1, 9))


def test_a_batch_too_large_for_shared_memory_goes_down_the_pipe():
    outcome = run_python("""
        import resource, numpy as np, plait
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        samples = [(np.full(2**19, i), np.full(5000, i)) for i in range(4)]
        print("once")
        for large, small in plait.data.DataLoader(samples, 2, num_workers=1):
            print(large.sum().item() / 2**19, small.sum().item() / 5000)
    """)
    assert (outcome.stdout, outcome.stderr) == ("once\n1.0 1.0\n5.0 5.0\n", "")


STUCK = """
    import ctypes, os, signal, plait
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    class Stuck:
        def __len__(self):
            return 4
        def __getitem__(self, position):
            os.write(1, b"%d\\n" % os.getpid())
            while True:
                ctypes.PyDLL(None).sleep(1000)  # It holds the GIL.
    try:
        list(plait.data.DataLoader(Stuck(), num_workers=2))
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stuck_workers_end_with_their_parent(number):
    with start_python(STUCK) as process:
        try:
            workers = [int(process.stdout.readline()) for _ in range(2)]
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            output = process.communicate(timeout=60)
        finally:
            process.kill()
    assert output == ("interrupted\n" if number == signal.SIGINT else "", "")
    wait_until(lambda: not any(map(is_running, workers)))


def test_a_signal_that_the_parent_handles_leaves_the_workers_working():
    outcome = run_python("""
        import os, signal, plait
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
        for x in plait.data.DataLoader(range(20), num_workers=2):
            if x.item() == 1:
                os.killpg(os.getpid(), signal.SIGTERM)
        print(x.item())
        unfinished = iter(plait.data.DataLoader(range(20), num_workers=2))
        next(unfinished)
    """)
    assert (outcome.stdout, outcome.stderr, outcome.returncode) == ("handled\n19\n", "", 0)
