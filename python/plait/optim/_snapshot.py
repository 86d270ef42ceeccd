"""Taking back what a user's step did to Python objects, when its kernels do not run."""

import collections
from typing import Any

import numpy as np

from plait._C import Tensor
from plait.optim._param_group import ParamGroup
from plait.optim._state_view import StateView

_IMMUTABLE = (Tensor, int, float, str)


class Snapshot:
    """The contents of every container that an optimizer's attributes reach."""

    def __init__(self, optimizer: Any) -> None:
        self._attributes = vars(optimizer)
        self._contents: dict[int, tuple[Any, Any]] = {}
        pending: list[Any] = [self._attributes]
        while pending:
            value = pending.pop()
            if isinstance(value, _IMMUTABLE) or id(value) in self._contents:
                continue
            if isinstance(value, dict):
                self._contents[id(value)] = value, dict(value)
                pending.extend(value.values())
            elif isinstance(value, list | set | collections.deque):
                self._contents[id(value)] = value, list(value)
                pending.extend(value)
            elif isinstance(value, tuple):
                pending.extend(value)
            elif isinstance(value, np.ndarray) and value.flags.writeable:
                self._contents[id(value)] = value, value.copy()
            elif isinstance(value, ParamGroup | StateView):
                pending.append(value._extras)

    def tensors(self) -> list[Tensor]:
        """The tensors in those containers."""
        held = (x.values() if isinstance(x, dict) else x for _, x in self._contents.values())
        listed = (items for items in held if not isinstance(items, np.ndarray))
        return [each for items in listed for each in items if isinstance(each, Tensor)]

    def restore(self) -> None:
        # A schedule may have been tied to this since.
        mirror = self._attributes.get("_rate_mirror")
        for container, items in self._contents.values():
            if isinstance(container, np.ndarray):
                container[...] = items
                continue
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(items)
        if mirror is not None:
            self._attributes["_rate_mirror"] = mirror
