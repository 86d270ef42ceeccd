"""Gives one thread its own state in the global random number generators of NumPy and Python.

Neither library has such a thing, and programs keep the generators' methods under names of their
own, so replacing the modules' functions would miss draws. The generator objects are changed
instead, when the first scope is entered. Outside a scope they give the numbers they always gave.
"""

from __future__ import annotations

import _random
import contextlib
import functools
import operator
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait import _C

# Older releases read, set and seed the state without taking the generator's lock.
_NUMPY_SKIPS_LOCK = np.lib.NumpyVersion(np.__version__) < "2.4.0"


class _Generators:
    """The state of both generators, for one scope or for the rest of the process."""

    def __init__(self, of_python: random.Random) -> None:
        self.of_python = of_python
        self.random = _random.Random.random.__get__(of_python)
        self.getrandbits = _random.Random.getrandbits.__get__(of_python)
        # NumPy's state while NumPy holds another, and a seed that is due before the next draw.
        self.numpy_state: Any = None
        self.numpy_seed: bytes | None = None


_PROCESS = _Generators(vars(random)["_inst"])


class _Thread(threading.local):
    generators = _PROCESS


_thread = _Thread()
_installing = threading.RLock()


class _ThreadState(_random.Random):
    """Receives the calls that `random.Random` makes to its base class."""

    __slots__ = ()

    def seed(self, n: object = None) -> None:
        _random.Random.seed(_thread.generators.of_python, n)

    def getstate(self) -> Any:
        return _random.Random.getstate(_thread.generators.of_python)

    def setstate(self, state: Any) -> None:
        _random.Random.setstate(_thread.generators.of_python, state)


class _RandomByThread(random.Random, _ThreadState):  # type: ignore[misc]
    """The new class of the object behind the functions of `random`."""

    thread = _thread

    @property
    def gauss_next(self) -> Any:
        return vars(_thread.generators.of_python)["gauss_next"]

    @gauss_next.setter
    def gauss_next(self, value: Any) -> None:
        vars(_thread.generators.of_python)["gauss_next"] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return random.Random, (), self.getstate()


for _name in "random", "getrandbits":
    setattr(_RandomByThread, _name, property(operator.attrgetter(f"thread.generators.{_name}")))


class _SwitchingLock:
    """NumPy takes this lock for each draw. Taking it loads the state of the calling thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._loaded: _Generators | None = _PROCESS
        self._is_switching = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not self._lock.acquire(blocking, timeout):
            return False
        try:
            wanted = _thread.generators
            is_due = wanted is not self._loaded or wanted.numpy_seed is not None
            # NumPy's calls in `_load` take this lock again.
            if is_due and not self._is_switching:
                self._load(wanted)
        except BaseException:
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _load(self, wanted: _Generators) -> None:
        """If Ctrl-C stops it at any line, no state is lost, and the next draw completes it."""
        try:
            self._is_switching = True
            if self._loaded is not None and self._loaded is not wanted:
                self._loaded.numpy_state = numpy_state()
                self._loaded = None
            if wanted.numpy_seed is not None:
                np.random.seed(np.frombuffer(wanted.numpy_seed, "<u4"))
            elif wanted.numpy_state is not None:
                np.random.set_state(wanted.numpy_state)
            self._loaded, wanted.numpy_seed = wanted, None
        finally:
            self._is_switching = False


_numpy_lock = _SwitchingLock()


def _locked(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with _numpy_lock:
            return function(*args, **kwargs)

    return locked


def _with_switching_lock(kind: Any) -> Any:
    """A subclass of a bit generator's class. It has the same name, which saved states include."""

    def reduce(self: Any) -> Any:
        plain = kind()
        plain.state = self.state
        return plain.__reduce__()

    state = property(_locked(kind.state.__get__), _locked(kind.state.__set__))
    members = {"lock": _numpy_lock, "state": state, "__reduce__": reduce}
    if hasattr(kind, "_legacy_seeding") and _NUMPY_SKIPS_LOCK:
        members["_legacy_seeding"] = _locked(kind._legacy_seeding)
    return type(kind.__name__, (kind,), members)


def _install() -> None:
    if not isinstance(_PROCESS.of_python, _RandomByThread):
        _PROCESS.of_python.__class__ = _RandomByThread
        _C.bind_method_late(random.random)
        _C.bind_method_late(random.getrandbits)
        if _NUMPY_SKIPS_LOCK:
            for name in "seed", "get_state", "set_state":
                setattr(np.random, name, _locked(getattr(np.random, name)))
    plain: Any = np.random.mtrand.get_bit_generator()
    if plain.lock is _numpy_lock:
        return
    switching = _with_switching_lock(type(plain))()
    with plain.lock, _numpy_lock:
        state = np.random.get_state(legacy=False)
        np.random.mtrand.set_bit_generator(switching)
        np.random.set_state(state)
    # A draw that was waiting for the plain lock would not load its thread's state. Let it finish.
    time.sleep(sys.getswitchinterval())
    with plain.lock:
        pass


@contextlib.contextmanager
def thread_generators() -> Iterator[None]:
    """In this scope, what this thread seeds or draws does not affect other threads, or vice versa.

    The generators start in no particular state, so seed them first.
    """
    if numpy_lock() is not _numpy_lock:
        with _installing:
            _install()
    outer, _thread.generators = _thread.generators, _Generators(random.Random(0))
    try:
        yield
    finally:
        _thread.generators = outer


def seed_python_and_numpy(of_python: int, of_numpy: bytes) -> None:
    """NumPy's seed is 32-bit words. In a scope, its slow seeding waits for the next draw."""
    generators = _thread.generators
    generators.of_python.seed(of_python)
    if generators is _PROCESS:
        np.random.seed(np.frombuffer(of_numpy, "<u4"))
    else:
        generators.numpy_seed = of_numpy


def numpy_state() -> Any:
    """For `np.random.set_state`, which reads a list several times as fast as an array."""
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def numpy_lock() -> Any:
    """The lock that NumPy's global generator holds while it draws."""
    return np.random.mtrand.get_bit_generator().lock
