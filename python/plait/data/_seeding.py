"""Random numbers that belong to a sample, whichever process makes it."""

import contextlib
import random
import struct
import threading
from collections.abc import Iterator

import numpy as np

from plait import _C
from plait._C.ops import get_random_state, manual_seed
from plait.data._thread_generators import numpy_state, seed_python_and_numpy, thread_generators


@contextlib.contextmanager
def generators_isolated() -> Iterator[None]:
    """A scope whose seeds and draws leave the global generators of Plait, NumPy and Python alone.

    It does so for the code after it, and for other threads that draw meanwhile.
    """
    is_alone = threading.current_thread() is threading.main_thread()
    _C.enter_thread_generator()
    try:
        with _restored() if is_alone and threading.active_count() == 1 else thread_generators():
            yield
    finally:
        try:
            get_random_state()  # In a compiled function, this takes the scope's pending draws.
        finally:
            _C.leave_thread_generator()


@contextlib.contextmanager
def _restored() -> Iterator[None]:
    of_python, of_numpy = random.getstate(), numpy_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def seed_generators(seed: int, epoch: int, position: int) -> None:
    import hashlib  # It loads OpenSSL, which importing Plait should not.

    # Each gets other bytes, as NumPy and Python would make one stream from one key.
    key = hashlib.blake2b(struct.pack("<Qqq", seed, epoch, position), digest_size=40).digest()
    manual_seed(int.from_bytes(key[:8], "little"))
    seed_python_and_numpy(int.from_bytes(key[8:24], "little"), key[24:])
