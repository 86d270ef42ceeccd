import os
import socket

import pytest

# This enables the simulated accelerator and `plait._C.testing`, and must come before the import.
os.environ["PLAIT_TESTING"] = "1"

import plait

if "PLAIT_TEST_THREADS" in os.environ:
    plait._C.testing.pretend_processors(int(os.environ["PLAIT_TEST_THREADS"]))


@pytest.fixture(autouse=True)
def _same_start():
    """So that no test's draws or threads depend on which tests ran before it."""
    threads = plait.get_num_threads()
    plait.manual_seed(0)
    yield
    # This also ends a division of the threads among several CPU devices.
    plait.set_num_threads(threads)


@pytest.fixture
def port():
    """A port of loopback that a listener can share, but that the system gives to no one else."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
