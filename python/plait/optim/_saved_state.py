"""The state and groups that an optimizer keeps in Python, as tensors by name."""

import functools
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from plait._C import Tensor, saved_positions
from plait._C import optim as native
from plait._checkpoint.structure import MISFITS, flatten, under, unflatten
from plait.optim import _saved_attributes
from plait.optim._containers import leaves, map_leaves

# A parameter's tensors are "state.P.NAME". Everything else is encoded under this prefix.
_VALUES = "values."
_SAVEABLE = (Tensor, np.ndarray, np.generic, int, float, str, type(None))


def _shapes(groups: Sequence[Sequence[Tensor]]) -> list[list[tuple[int, ...]]]:
    return [[tuple(parameter.shape) for parameter in group] for group in groups]


def _in_saved_order(groups: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """Groups of the same sizes, with each parameter where the checkpoint being loaded has it."""
    flat = list(leaves(groups))
    by_position = dict(zip(saved_positions(flat), flat, strict=True))
    ordered = (by_position[position] for position in range(len(flat)))
    return [[next(ordered) for _ in group] for group in groups]


def _copy_for(parameter: Tensor, value: Any) -> Any:
    if isinstance(value, Tensor):
        return native.copy_for(parameter, value, value.dtype)
    return value.copy() if isinstance(value, np.ndarray) else value


def pack(
    optimizer: Any, settings: Sequence[Mapping[str, Any]], state: Mapping[Any, Any]
) -> dict[str, Tensor]:
    """`settings` are by group. Those such as functions are left out."""
    owner, parameters = type(optimizer).__name__, optimizer._parameters_by_group()
    numbers = {id(each): number for number, each in enumerate(leaves(parameters))}
    tensors: dict[str, Tensor] = {}
    by_parameter, shared = {}, {}
    for key, held in state.items():
        if not isinstance(key, Tensor):
            shared[key] = held
        elif id(key) not in numbers:
            raise ValueError(f"{owner}: its state has an entry for a tensor that is in no group")
        elif not isinstance(held, Mapping):
            by_parameter[numbers[id(key)]] = held
        elif held:
            by_parameter[numbers[id(key)]] = others = {}
            for name, value in held.items():
                if isinstance(name, str) and isinstance(value, Tensor):
                    tensors[f"state.{numbers[id(key)]}.{name}"] = value.detach()
                    value = None
                others[name] = value
    groups = [
        {
            name: value
            for name, value in group.items()
            if name != "params" and all(isinstance(each, _SAVEABLE) for each in leaves(value))
        }
        for group in settings
    ]
    values = {
        "shapes": _shapes(parameters),
        "param_groups": groups,
        "state": dict(sorted(by_parameter.items())),
        "shared_state": shared,
        "tensors": sorted(tensors),
        "attributes": _saved_attributes.encode(optimizer, list(leaves(parameters)), state),
    }
    return tensors | {_VALUES + key: value for key, value in flatten(values, owner).items()}


class Unpacked:
    """What `pack` saved, checked and copied to the parameters' devices but not yet in place."""

    def __init__(self, optimizer: Any, saved: Mapping[str, Tensor]) -> None:
        try:
            self._read(optimizer, saved)
        except MISFITS as error:
            reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{type(optimizer).__name__}.load_state_dict: {reason}") from None

    def _read(self, optimizer: Any, saved: Mapping[str, Tensor]) -> None:
        if not (encoded := under(_VALUES, saved)):
            raise ValueError("this state was not saved by an optimizer written in Python")
        values = unflatten(encoded)
        parameters = _in_saved_order(optimizer._parameters_by_group())
        if values["shapes"] != _shapes(parameters):
            raise ValueError(
                f"its groups have parameters of the shapes {_shapes(parameters)}, but were saved "
                f"with {values['shapes']}"
            )
        for key in values["tensors"]:
            _, number, name = key.split(".", 2)
            values["state"][int(number)][name] = saved[key]
        flat = list(leaves(parameters))
        to_home = functools.partial(_copy_for, flat[0])
        self._settings = map_leaves(to_home, values["param_groups"])
        self._state = map_leaves(to_home, values["shared_state"])
        for number, held in values["state"].items():
            self._state[flat[number]] = map_leaves(functools.partial(_copy_for, flat[number]), held)
        attributes = values.get("attributes", {})
        self._attributes = _saved_attributes.Decoded(optimizer, flat, self._state, attributes)

    def commit(
        self, settings: Sequence[MutableMapping[str, Any]], state: MutableMapping[Any, Any]
    ) -> None:
        """Changes the containers in place, since a wrapper may share them."""
        self._attributes.commit()
        for group, saved in zip(settings, self._settings, strict=True):
            group.pop("initial_lr", None)
            group.update(saved)
        state.clear()
        state.update(self._state)
