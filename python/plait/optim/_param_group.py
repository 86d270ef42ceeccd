"""Parameter groups as dictionaries."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Set
from dataclasses import dataclass
from typing import Any

from plait._C import Tensor
from plait._C import optim as native
from plait._compile.traced_floats import TracedFloat

_FLAGS = frozenset({"nesterov", "maximize", "amsgrad", "decoupled_weight_decay", "centered"})
_TUPLES = {
    "betas": ("beta1", "beta2"),
    "etas": ("eta_minus", "eta_plus"),
    "step_sizes": ("min_step_size", "max_step_size"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
}
# Muon's `adjust_lr_fn`. C++ has the second as a flag.
_ADJUSTMENTS = ("original", "match_rms_adamw")


def to_native(key: str, value: Any) -> dict[str, float]:
    """One hyperparameter as C++ takes it, where each is a single number."""
    if key == "adjust_lr_fn":
        if value not in (None, *_ADJUSTMENTS):
            raise ValueError(f"{key} must be one of {_ADJUSTMENTS}; received {value!r}")
        return {_ADJUSTMENTS[1]: float(value == _ADJUSTMENTS[1])}
    try:
        if key in _TUPLES:
            return dict(zip(_TUPLES[key], map(float, value), strict=True))
        return {key: float(value)}
    except (TypeError, ValueError):
        wanted = {2: "two numbers", 3: "three numbers"}.get(len(_TUPLES.get(key, ())), "a number")
        raise TypeError(f"{key} must be {wanted}; received {value!r}") from None


def from_native(values: Mapping[str, float]) -> dict[str, Any]:
    """Hyperparameters as PyTorch names them."""
    named: dict[str, Any] = {k: bool(v) if k in _FLAGS else v for k, v in values.items()}
    for key, parts in _TUPLES.items():
        if parts[0] in named:
            named[key] = tuple(named.pop(part) for part in parts)
    if "ns_steps" in named:
        named["ns_steps"] = int(named["ns_steps"])
        named["adjust_lr_fn"] = _ADJUSTMENTS[int(named.pop(_ADJUSTMENTS[1]))]
    return named


def scheduled_values(groups: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each group, the entries that schedules set."""
    keys = ("lr", "initial_lr", "betas", "momentum")
    return [{key: group[key] for key in keys if key in group} for group in groups]


def as_list(owner: str, params: Iterable[Any]) -> list[Any]:
    """The items of `params`, which must come in the same order in every run."""
    if isinstance(params, Tensor | Set | Mapping) or not isinstance(params, Iterable):
        raise TypeError(
            f"{owner}: params must be a list or iterator of tensors, such as model.parameters();"
            f" received a {type(params).__name__}"
        )
    return list(params)


def as_groups(owner: str, params: Iterable[Any]) -> list[Any]:
    """The groups that an optimizer's `params` stand for."""
    entries = as_list(owner, params)
    return entries if entries and isinstance(entries[0], Mapping) else [{"params": entries}]


def read_group(owner: str, group: object, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A group as the user wrote it, checked, with a list of "params" and the defaults filled in."""
    if not isinstance(group, Mapping) or "params" not in group:
        raise TypeError(f"{owner}: a parameter group must be a dict with the key 'params'")
    given = group["params"]
    params = [given] if isinstance(given, Tensor) else as_list(owner, given)
    for parameter in params:
        if not isinstance(parameter, Tensor):
            raise TypeError(
                f"{owner}: parameters must be tensors; received a {type(parameter).__name__}"
            )
    return {**defaults, **group, "params": params}


def split(
    group: Mapping[str, Any], names: frozenset[str]
) -> tuple[dict[str, float], dict[str, Any]]:
    """The hyperparameters among `names` as the core takes them, and the other settings."""
    hyperparameters, extras = {}, {}
    for key, value in group.items():
        if key in names:
            hyperparameters.update(to_native(key, value))
        elif key != "params":
            extras[key] = value
    return hyperparameters, extras


@dataclass
class _CopiedGroup:
    """What a copied group has in place of the core's, unless its optimizer is copied too."""

    values: dict[str, float]
    initial_lr: float | None

    def hyperparameters(self) -> dict[str, float]:
        return dict(self.values)

    def set(self, changes: Mapping[str, float]) -> None:
        self.values |= changes

    def set_from(self, changes: Callable[[], Mapping[str, float]]) -> None:
        self.set(changes())


class ParamGroup(MutableMapping[str, Any]):
    """A built-in optimizer's group: "params", hyperparameters and any other keys that you set."""

    def __init__(
        self, group: native.ParamGroup, params: Iterable[Tensor], names: frozenset[str]
    ) -> None:
        self._native: native.ParamGroup | _CopiedGroup = group
        self._params = tuple(params)
        self._names = names
        self._extras: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        values = _CopiedGroup(self._native.hyperparameters(), self._native.initial_lr)
        return vars(self) | {"_native": values}

    def _entries(self) -> dict[str, Any]:
        entries = {"params": self._params, **from_native(self._native.hyperparameters())}
        if self._native.initial_lr is not None:
            entries["initial_lr"] = self._native.initial_lr
        return entries | self._extras

    def __getitem__(self, key: str) -> Any:
        return self._params if key == "params" else self._entries()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._names and type(value) is TracedFloat:
            self._native.set_from(lambda: to_native(key, value.in_running_call()))
        elif key in self._names:
            self._native.set(to_native(key, value))
        elif key == "initial_lr":
            self._native.initial_lr = value
        elif key == "params":
            raise TypeError("a group's params are fixed; use add_param_group")
        else:
            self._extras[key] = value

    def __delitem__(self, key: str) -> None:
        if key in self._names or key == "params":
            raise TypeError(f"a group cannot do without '{key}'")
        if key == "initial_lr":
            self._native.initial_lr = None
        else:
            del self._extras[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return repr(self._entries() | {"params": f"{len(self._params)} tensors"})
