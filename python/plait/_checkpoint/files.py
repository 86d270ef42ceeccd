"""`save_checkpoint` and `load_checkpoint`."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import MutableMapping
from typing import Any

from plait import _C
from plait._C.ops import load_metadata
from plait._checkpoint.dicts import read_now
from plait._checkpoint.generators import global_states, set_global_states
from plait._checkpoint.members import every_key
from plait._checkpoint.restoring import MisfitError, as_stateful, stateful_for
from plait._checkpoint.structure import MISFITS, flatten
from plait.nn._state_dict import tensors_only
from plait.nn.module import Module

_GENERATORS = "(generators)"
_VALUES = "(values)"
_DICTS = "(dicts)"


def save_checkpoint(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Saves the objects, and the random state of Plait, NumPy and `random`.

    Gradients, `requires_grad` flags and train/eval modes are saved too. The file is replaced
    atomically: after any failure, `path` holds the whole old checkpoint or the whole new one. An
    earlier asynchronous error that has not been raised yet is raised after the file is written.

    In a job of several ranks, every rank must call it. The ranks write one file together, each
    adding its part of any sharded state.

    Args:
        objects: Modules, optimizers, schedules, scalers, loaders, stores and anything else with
            `state_dict` and `load_state_dict`; tensors, dicts and generators; and plain values,
            such as `step=100`.
    """
    held = {name: stateful_for(name, value, {}) for name, value in objects.items()}
    plain = {
        _VALUES: {name: objects[name] for name, stateful in held.items() if stateful is None},
        _DICTS: [name for name, value in objects.items() if isinstance(value, MutableMapping)],
        _GENERATORS: global_states(),
    }
    for name, value in plain.items():
        held[name] = _C.Stateful(flatten(value, "objects").copy, lambda _: None)
    _C.save_checkpoint(path, {name: each for name, each in held.items() if each is not None})


def _peek(path: str | os.PathLike[str]) -> tuple[list[str], bool]:
    """The names of the saved objects, and whether the file has format 1."""
    # The load itself reports a file that cannot be read, and does so on all ranks.
    with contextlib.suppress(OSError, *MISFITS):
        metadata = load_metadata(path)
        names = [name for name in json.loads(metadata["objects"]) if isinstance(name, str)]
        return names, metadata["plait_checkpoint"] == "1"
    return [], False


def _keep(found: dict[str, Any], name: str, state: Any) -> None:
    """Receives a saved object that the caller did not pass, and keeps it if the load returns it."""
    if name == _VALUES and not isinstance(state, dict):
        raise ValueError("it is not a dict")
    if name == _DICTS:
        found[name] = set(state)
        return
    # Objects load in the order of their names, so the list of dicts may not be known yet.
    may_be_dict = name in found[_DICTS] if _DICTS in found else name < _DICTS
    if name == _VALUES or may_be_dict:
        found[name] = read_now(state)


def load_checkpoint(path: str | os.PathLike[str], /, **objects: Any) -> dict[str, Any]:
    """Restores the objects and the random state in place, or raises and changes none of them.

    Every rank must call it. The number of ranks may differ from the number that saved the file. No
    code in the file runs.

    Returns:
        The saved plain values, such as `step`, and any saved dicts that were not passed, by name.
    """
    names, is_format_1 = _peek(path)
    with tensors_only() if is_format_1 else contextlib.nullcontext():
        return _load(path, names, objects)


def _load(
    path: str | os.PathLike[str], saved_names: list[str], objects: dict[str, Any]
) -> dict[str, Any]:
    # A dict such as `best=model.state_dict()` shares a module's memory, and must not overwrite it.
    modules = (each for each in objects.values() if isinstance(each, Module))
    tensors = (x for each in modules for x in (*each.parameters(), *each.buffers()))
    taken = dict.fromkeys(map(_C.place_of, tensors))
    held = {}
    for name, value in objects.items():
        if (stateful := stateful_for(name, value, taken)) is None:
            raise TypeError(
                f"load_checkpoint: {name!r} is a {type(value).__name__}, which cannot be restored "
                f"in place; leave it out, and read load_checkpoint(...)[{name!r}]"
            )
        held[name] = stateful
    # The file's other objects take part in the load, so that a malformed one changes nothing.
    found: dict[str, Any] = {}
    for name in saved_names:
        if name == _GENERATORS:
            held[name] = as_stateful(name, global_states, set_global_states)
        elif name not in held:
            held[name] = as_stateful(name, dict, functools.partial(_keep, found, name))
            held[name].streams = every_key
    try:
        _C.load_checkpoint(path, held)
    except MisfitError as error:
        raise ValueError(f"load_checkpoint '{os.fspath(path)}': {error}") from error.__cause__
    # A checkpoint from C++ has neither of these.
    dicts = {name: state for name, state in found.items() if name in found.get(_DICTS, ())}
    return dict(found.get(_VALUES, {})) | dicts
