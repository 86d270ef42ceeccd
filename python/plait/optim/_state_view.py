"""A built-in optimizer's `state`: the core's tensors, and whatever a subclass adds."""

from __future__ import annotations

import collections
from collections.abc import Iterator, MutableMapping
from typing import Any

from plait._C import Tensor
from plait._C import optim as native


class ParameterState(MutableMapping[str, Any]):
    """One parameter's state. Setting one of the core's entries writes into it."""

    def __init__(self, owner: StateView, parameter: Tensor) -> None:
        self._owner, self._parameter = owner, parameter

    @property
    def _own(self) -> dict[str, Tensor]:
        group, index = self._owner._places[self._parameter]
        return group.state(index)

    @property
    def _extras(self) -> dict[str, Any]:
        # Only looking must add no entry, which would slow every step.
        extras: dict[str, Any] = self._owner._extras.get(self._parameter, {})
        return extras

    def _entries(self) -> dict[str, Any]:
        return self._own | self._extras

    def __getitem__(self, key: str) -> Any:
        return self._extras[key] if key in self._extras else self._entries()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if (own := self._own.get(key)) is None:
            self._owner._extras[self._parameter][key] = value
        else:
            own[...] = value.detach() if isinstance(value, Tensor) else value

    def __delitem__(self, key: str) -> None:
        if key not in self._extras and key in self:
            raise TypeError(f"a built-in optimizer keeps '{key}'; clear() resets the whole state")
        del self._extras[key]

    def clear(self) -> None:
        """Starts afresh. The core's entries stay, as zeros."""
        self._owner._extras.pop(self._parameter, None)
        for own in self._own.values():
            own[...] = 0

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return repr(self._entries())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._entries(),)


class StateView(MutableMapping[Any, Any]):
    """State by parameter. As in a `defaultdict`, one that has none yet gives an empty mapping."""

    def __init__(self) -> None:
        self._places: dict[Tensor, tuple[native.ParamGroup, int]] = {}
        self._extras: dict[Any, Any] = collections.defaultdict(dict)

    def _add_group(self, group: native.ParamGroup, parameters: tuple[Tensor, ...]) -> None:
        self._places |= {each: (group, index) for index, each in enumerate(parameters)}

    def __getitem__(self, key: Any) -> Any:
        if key not in self._places:
            return self._extras[key]
        return ParameterState(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self._places:
            self._extras[key] = value
            return
        # The new values may be the old tensors.
        own = self[key]._own
        entries = {
            k: v.copy() if k in own and isinstance(v, Tensor) else v for k, v in value.items()
        }
        self[key].clear()
        self[key].update(entries)

    def __delitem__(self, key: Any) -> None:
        if key in self._places:
            self[key].clear()
        else:
            del self._extras[key]

    def __contains__(self, key: object) -> bool:
        return bool(self[key]) if key in self._places else key in self._extras

    def get(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            return default
        return self[key]

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def __iter__(self) -> Iterator[Any]:
        return iter([key for key in {**self._places, **self._extras} if key in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __getstate__(self) -> dict[str, Any]:
        # The copy of the optimizer adds its own groups.
        return {"_places": {}, "_extras": self._extras}
