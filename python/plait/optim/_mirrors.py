"""The core's stand-ins for an optimizer written in Python, whose groups are plain dicts."""

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

from plait._C import Tensor
from plait._C import optim as native
from plait._C.ops import zeros

Group = MutableMapping[str, Any]
Result = TypeVar("Result")


def _stand_in(name: str, parameters: list[Tensor], defaults: dict[str, float]) -> native.Optimizer:
    # A static trace refuses to make an optimizer, but this one has no state that it could miss.
    made: native.Optimizer = native.run_untraced(
        lambda: native.Optimizer(name, [native.GroupOptions(parameters, {})], defaults)
    )
    return made


class ParameterMirror:
    """Holds the parameters, for checking them, loss scaling and the reduction over ranks."""

    def __init__(self, name: str, parameters: list[Tensor]) -> None:
        self.native = _stand_in(name, parameters, {"lr": 0})
        self._name, self._parameters = name, parameters

    def try_to_add(self, parameters: list[Tensor]) -> bool:
        """Adds parameters without reading the groups again, or returns False if they are refused.

        They may clash only with a parameter that has since been removed, which `follow` finds out.
        """
        try:
            if parameters:
                self.native.add_param_group(parameters, {})
        except (TypeError, ValueError):
            return False
        self._parameters += parameters
        return True

    def follow(self, parameters: list[Tensor], has_ranks: bool) -> None:
        """Catches up with changes to the groups."""
        known = len(self._parameters)
        if list(map(id, parameters[:known])) != list(map(id, self._parameters)):
            if has_ranks:
                raise RuntimeError(
                    f"{self._name}: with a kvstore, the parameters in its groups cannot be "
                    "replaced or removed; add new ones with add_param_group"
                )
            self.native = _stand_in(self._name, parameters, {"lr": 0})
        elif len(parameters) > known:
            self.native.add_param_group(parameters[known:], {})
        self._parameters = parameters


class RateMirror:
    """Holds the hyperparameters that built-in schedules read and set."""

    def __init__(self, name: str, first_group: Group) -> None:
        self._name = name
        self.native = _stand_in(name, [zeros(0)], self._scheduled(first_group))

    def _scheduled(self, group: Group) -> dict[str, float]:
        if group.get("lr") is None:
            raise ValueError(f"{self._name}: a schedule needs an 'lr' in every parameter group")
        values = {"lr": float(group["lr"])}
        if isinstance(group.get("betas"), Sequence):
            values["beta1"] = float(group["betas"][0])
        elif isinstance(group.get("momentum"), int | float):
            values["momentum"] = float(group["momentum"])
        return values

    def run(self, groups: Sequence[Group], action: Callable[[], Result]) -> Result:
        """Copies the groups' values in, calls `action`, and copies out what it changed."""
        before = native.run_untraced(lambda: self._copy_in(groups))
        result = action()
        for index, group in enumerate(groups):
            own = self.native.param_group(index)
            for key, value in own.hyperparameters().items():
                if value == before[index][key]:
                    continue
                if key == "beta1":
                    group["betas"] = (value, *group["betas"][1:])
                else:
                    group[key] = value
            if own.initial_lr is not None:
                group["initial_lr"] = own.initial_lr
        return result

    def _copy_in(self, groups: Sequence[Group]) -> list[dict[str, float]]:
        while self.native.group_count() < len(groups):
            self.native.add_param_group([], {})
        names, values = self.native.defaults(), []
        for index, group in enumerate(groups):
            own = self.native.param_group(index)
            own.set({key: value for key, value in self._scheduled(group).items() if key in names})
            own.initial_lr = group.get("initial_lr")
            values.append(own.hyperparameters())
        return values
