"""The base classes of learning-rate schedules."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, ClassVar

from plait._C import optim as native
from plait._C.ops import asarray
from plait._compile.rehearsal import skips_python
from plait.optim import _custom_step
from plait.optim._built_in import _BuiltIn
from plait.optim._containers import leaves, map_leaves
from plait.optim._optimizer import Optimizer
from plait.optim._param_group import scheduled_values


class LRScheduler:
    """The base of all schedules. For one of your own, subclass it and write `get_lr`.

    The constructor sets the first rates, so set your attributes before you call it.

    Args:
        last_epoch: The last step taken, for carrying on from an optimizer's loaded state.
    """

    optimizer: Optimizer
    """The optimizer whose rates it sets."""
    last_epoch: int
    """The step that the rates are now set for."""
    base_lrs: list[float]
    """Each group's rate from before any schedule changed it."""

    # Schedules copied from PyTorch read this.
    _get_lr_called_within_step = True
    # The attributes that `state_dict` leaves out.
    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)
    # True if Python code takes part in a step.
    _is_custom = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not _custom_step.is_prepared(cls.step):
            cls.step = _custom_step.wrap_schedule_step(cls.step)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._take_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise ValueError(
                    f"{type(self).__name__}: last_epoch is {last_epoch}, but group {index} has no "
                    "initial_lr; load the optimizer's state first"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch, self._step_count = last_epoch, 0
        self.step()

    def _take_optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: needs an optimizer; received a {type(optimizer).__name__}"
            )
        self.optimizer = optimizer

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        # Groups that were added later keep their rates, as in PyTorch.
        for group, lr in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = lr

    def _restart(self) -> None:
        """Sets the rates of step 0, when its turn comes in a `SequentialLR`."""
        self.last_epoch, self._step_count = -1, 0
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group at the step `last_epoch`. A subclass writes it."""
        raise NotImplementedError(f"{type(self).__name__}: a schedule must define get_lr")

    @_custom_step.prepared
    def step(self, epoch: int | None = None) -> None:
        """Moves on by one step, or else to the step `epoch`."""
        if skips_python():
            return
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr())
        self._last_lr = self._rates()

    def get_last_lr(self) -> list[float]:
        """The rate that it last gave each group."""
        return list(self._last_lr) if "_last_lr" in vars(self) else self._rates()

    def _saved_attributes(self) -> dict[str, Any]:
        return {
            name: map_leaves(lambda x: x.state_dict() if isinstance(x, LRScheduler) else x, value)
            for name, value in vars(self).items()
            if name not in self._unsaved and not any(map(callable, leaves(value)))
        }

    def _load_attributes(self, saved: Mapping[str, Any]) -> None:
        for name, value in saved.items():
            if name not in self._unsaved:
                vars(self)[name] = _loaded(vars(self).get(name), value)

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, apart from the optimizer and functions, and the optimizer's rates."""
        return self._saved_attributes() | {"_current_lrs": self._rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores a saved state and the optimizer's rates."""
        saved = dict(state_dict)
        rates = saved.pop("_current_lrs", self._rates())
        if not isinstance(saved.get("last_epoch", 0), int | float):
            raise ValueError(
                f"{type(self).__name__}.load_state_dict: this state was not saved by a schedule "
                "written in Python"
            )
        if len(rates) != len(self.optimizer.param_groups):
            raise ValueError(
                f"{type(self).__name__}.load_state_dict: the optimizer has "
                f"{len(self.optimizer.param_groups)} groups, but was saved with {len(rates)}"
            )
        self._load_attributes(saved)
        self._set_rates(rates)


def _loaded(old: Any, new: Any) -> Any:
    """A copy of `new`, which goes into the schedules and the kind of dict that `old` has."""
    if isinstance(old, LRScheduler):
        old.load_state_dict(new)
        return old
    if isinstance(old, list | tuple) and any(isinstance(x, LRScheduler) for x in leaves(old)):
        return type(old)(_loaded(*pair) for pair in zip(old, new, strict=True))
    if isinstance(old, MutableMapping) and isinstance(new, Mapping):
        items = {key: _loaded(old.get(key), item) for key, item in new.items()}
        merged = copy.copy(old)
        merged.clear()
        for key, item in items.items():
            merged[key] = item
        return merged
    return map_leaves(lambda leaf: leaf, new)


class _BuiltInLR(LRScheduler):
    """A schedule whose formula is in the core. A subclass may still override `get_lr` or `step`."""

    _kind: ClassVar[Callable[..., native.LRScheduler]]
    # What the core's schedule held when this one was copied or pickled.
    _copied_state: dict[str, Any]
    _unsaved = ("optimizer", "_arguments", "_native", "_copied_state", "_is_custom")

    def __init__(self, optimizer: Optimizer, *arguments: Any) -> None:
        self._take_optimizer(optimizer)
        self._arguments = arguments
        self._is_custom = self._has_python_parts()
        self._start()

    def _has_python_parts(self) -> bool:
        return self._has_custom_rates() or type(self).step is not _BuiltInLR.step

    def _has_custom_rates(self) -> bool:
        return type(self).get_lr is not _BuiltInLR.get_lr

    def _create(self, optimizer: native.Optimizer) -> native.LRScheduler:
        return type(self)._kind(optimizer, *self._arguments)

    def _start(self) -> None:
        before = self._rates() if self._is_custom else []
        self._native = self.optimizer._schedule(self._create)
        if self._is_custom:
            self._run_python_parts(before, is_start=True)

    def _restart(self) -> None:
        self._set_rates(self.base_lrs)
        self._start()

    def _run_python_parts(self, before: list[float], is_start: bool) -> None:
        """Follows each move of the core's schedule, which found the rates `before`."""
        if self._has_custom_rates():
            self._set_rates(before)
            self._set_rates(self.get_lr())
        self._last_lr = self._rates()

    @functools.cached_property
    def _native(self) -> native.LRScheduler:
        """A copy makes it on first use, when the optimizer and any functions are complete too."""
        rebuilt: native.LRScheduler = native.run_untraced(self._rebuild)
        return rebuilt

    def _rebuild(self) -> native.LRScheduler:
        groups, saved = self.optimizer.param_groups, dict(self._copied_state)
        before = scheduled_values(groups)
        # Groups that were added since its last step join in at their present rates.
        added = self._rates()[len(saved["base_lrs"]) :]
        for key, more in (
            ("base_lrs", added),
            ("current_lrs", added),
            ("last_lrs", [-1] * len(added)),
        ):
            saved[key] = asarray([*saved[key].tolist(), *more], "float64")
        try:
            schedule = self.optimizer._schedule(self._create)
            self.optimizer._schedule(lambda _: schedule.load_state_dict(saved))
        finally:
            for group, values in zip(groups, before, strict=True):
                group.update(values)
        del self._copied_state
        return schedule

    @property
    def last_epoch(self) -> int:  # type: ignore[override]
        """The step that the rates are now set for."""
        return self._native.last_epoch()

    @property
    def base_lrs(self) -> list[float]:  # type: ignore[override]
        """Each group's rate from before any schedule changed it."""
        return [group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        """The rate that the built-in formula gives each group at the step `last_epoch`."""
        return self._native.get_last_lr()

    @_custom_step.prepared
    def step(self) -> None:  # type: ignore[override]
        """Moves on by one step."""
        if not self._is_custom and isinstance(self.optimizer, _BuiltIn):
            self._native.step()
        elif not skips_python():
            schedule, before = self._native, self._rates()
            if self._has_custom_rates():
                # Or the core would carry on from the subclass's rates.
                self._set_rates(schedule.get_last_lr())
            self.optimizer._schedule(lambda _: schedule.step())
            if self._is_custom:
                self._run_python_parts(before, is_start=False)

    def get_last_lr(self) -> list[float]:
        """The rate that it last gave each group."""
        return super().get_last_lr() if self._is_custom else self._native.get_last_lr()

    def _core_state(self) -> dict[str, Any]:
        schedule = self._native
        return self.optimizer._schedule(lambda _: schedule.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """Its position and its settings, functions aside, as tensors."""
        attributes = {"attributes": self._saved_attributes()} if self._is_custom else {}
        return self._core_state() | attributes

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores a saved state and the optimizer's rates, or raises and changes nothing."""
        before = self.state_dict() if self._is_custom else None
        try:
            self._load(state_dict)
        except Exception:
            if before is not None:
                self._load(before)
            raise

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        schedule, saved = self._native, dict(state_dict)
        if self._is_custom:
            self._load_attributes(saved.pop("attributes", {}))
        self.optimizer._schedule(lambda _: schedule.load_state_dict(saved))

    def __getstate__(self) -> dict[str, Any]:
        state = {"_copied_state": self._core_state()} | vars(self)
        del state["_native"]
        return state
