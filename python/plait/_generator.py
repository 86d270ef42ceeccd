"""Streams of random numbers apart from the global one."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
from collections.abc import Iterator

import numpy as np

from plait import _C
from plait._C import Device, Tensor, ops

_STATE = np.dtype(("<u8", 2))
# Threads that share a generator must not take the same draw.
_lock = threading.RLock()


def state_as_tensor(state: tuple[int, int]) -> Tensor:
    return ops.asarray(np.array(state, _STATE.base).view(np.uint8))


def state_from_tensor(state: Tensor) -> tuple[int, int]:
    if not isinstance(state, Tensor) or (state.dtype, state.shape) != (
        _C.uint8,
        (_STATE.itemsize,),
    ):
        raise TypeError(f"a generator's state is a uint8 tensor of {_STATE.itemsize} elements")
    seed, draws = state.numpy().view(_STATE.base).tolist()
    return seed, draws


class Generator:
    """Random numbers of its own, for the `generator=` of a function that draws.

    With one seed, it gives the numbers that `plait.manual_seed` does, on every device. It starts
    with the seed 0. A checkpoint holds it if you pass it to `save_checkpoint`.
    """

    def __init__(self, device: Device | str = "cpu") -> None:
        self.device = Device(device)
        self._state = (0, 0)

    def manual_seed(self, seed: int) -> Generator:
        """Restarts it, and returns it."""
        self._state = (operator.index(seed) % 2**64, 0)
        return self

    def seed(self) -> int:
        """Restarts it from a random seed, and returns that."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed that it last started from."""
        return self._state[0]

    def get_state(self) -> Tensor:
        """Its seed and its number of draws, as bytes."""
        return state_as_tensor(self._state)

    def set_state(self, new_state: Tensor) -> Generator:
        """Takes back what `get_state` returned."""
        self._state = state_from_tensor(new_state)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """`get_state`, for checkpoints."""
        return {"state": self.get_state()}

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """`set_state`, for checkpoints."""
        self.set_state(state_dict["state"])


@contextlib.contextmanager
def drawing_from(generator: Generator | None) -> Iterator[None]:
    """Makes this thread's draws come from `generator`. None leaves them as they are."""
    if generator is None:
        yield
        return
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a plait.Generator, not {type(generator).__name__}")
    with _lock:
        _C.enter_thread_generator()
        try:
            ops.set_random_state(generator._state)
            yield
            generator._state = ops.get_random_state()
        finally:
            _C.leave_thread_generator()
