"""Schedules, which set an optimizer's learning rates from the number of steps taken.

Making one sets the rates of step 0, or of the step after `last_epoch`. Call its `step` after the
optimizer's.
"""

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from plait._C import optim as native
from plait.optim._optimizer import Optimizer
from plait.optim._schedule import LRScheduler, _BuiltInLR
from plait.optim._stateful_schedules import (
    ChainedScheduler,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    MultiplicativeLR,
    PolynomialLR,
    ReduceLROnPlateau,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

# PyTorch's older name, which many schedules still subclass.
_LRScheduler = LRScheduler


def _listed(value: float | Sequence[float]) -> list[float]:
    return list(value) if isinstance(value, Sequence) else [value]


class StepLR(_BuiltInLR):
    """Multiplies the rates by `gamma` every `step_size` steps."""

    _kind = native.StepLR

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, step_size, gamma, last_epoch)


class MultiStepLR(_BuiltInLR):
    """Multiplies the rates by `gamma` at each of the `milestones`."""

    _kind = native.MultiStepLR

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, list(milestones), gamma, last_epoch)


class ExponentialLR(_BuiltInLR):
    """Multiplies the rates by `gamma` at every step."""

    _kind = native.ExponentialLR

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, gamma, last_epoch)


class ConstantLR(_BuiltInLR):
    """Multiplies the rates by `factor` for the first `total_iters` steps."""

    _kind = native.ConstantLR

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, factor, total_iters, last_epoch)


class LinearLR(_BuiltInLR):
    """Multiplies the rates by a factor that moves to `end_factor` in `total_iters` equal steps."""

    _kind = native.LinearLR

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, start_factor, end_factor, total_iters, last_epoch)


class SequentialLR(_BuiltInLR):
    """Follows one schedule after another, each from its own step 0 and from the initial rates.

    `milestones` are the steps at which each schedule but the first takes over. Step only this one.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Iterable[LRScheduler],
        milestones: Iterable[int],
        last_epoch: int = -1,
    ) -> None:
        phases = list(schedulers)
        for index, each in enumerate(phases):
            if not isinstance(each, LRScheduler):
                raise TypeError(f"SequentialLR: needs schedules; received a {type(each).__name__}")
            if each.optimizer is not optimizer:
                raise ValueError(f"SequentialLR: schedule {index} was not made for this optimizer")
        # The core evaluates the other phases itself. These are stepped, and go into its state.
        self._custom_phases = {index: each for index, each in enumerate(phases) if each._is_custom}
        super().__init__(optimizer, phases, list(milestones), last_epoch)

    def _has_python_parts(self) -> bool:
        return bool(self._custom_phases) or super()._has_python_parts()

    def _create(self, optimizer: native.Optimizer) -> native.LRScheduler:
        phases, *rest = self._arguments
        parts = [native.UnchangedLR(optimizer) if x._is_custom else x._native for x in phases]
        return native.SequentialLR(optimizer, parts, *rest)

    def _run_python_parts(self, before: list[float], is_start: bool) -> None:
        milestones = self._arguments[1]
        turn = bisect.bisect_right(milestones, self.last_epoch)
        if (phase := self._custom_phases.get(turn)) is not None:
            steps = self.last_epoch - (milestones[turn - 1] if turn else 0)
            if is_start:
                self._set_rates(self.base_lrs)
            if is_start or steps == 0:
                phase._restart()
            for _ in range(steps if is_start else min(steps, 1)):
                phase.step()
        super()._run_python_parts(before, is_start)


class CosineAnnealingLR(_BuiltInLR):
    """Lowers the rates to `eta_min` over `T_max` steps, along half a cosine. Then they rise."""

    _kind = native.CosineAnnealingLR

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, T_max, eta_min, last_epoch)


class LambdaLR(_BuiltInLR):
    """Multiplies the initial rates by a function of the step: one for all groups, or one each."""

    _kind = native.LambdaLR

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        functions = [lr_lambda] if callable(lr_lambda) else list(lr_lambda)
        super().__init__(optimizer, functions, last_epoch)


class OneCycleLR(_BuiltInLR):
    """Raises the rates to `max_lr`, then lowers them almost to zero. Step it after every batch.

    Args:
        max_lr: The peak: one for all groups, or one for each.
        total_steps: The length of the cycle; stepping further raises. Instead of it you may give
            `epochs` and `steps_per_epoch`.
        pct_start: The share of the steps over which the rate rises.
        anneal_strategy: The shape of each phase.
        cycle_momentum: Move SGD's momentum, or Adam's first beta, from `max_momentum` down to
            `base_momentum` and back, against the rate.
        div_factor: The first rate is `max_lr` over this.
        final_div_factor: The last rate is the first over this.
        three_phase: Fall back to the first rate as fast as it rose, and only then to the last.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(
            optimizer,
            _listed(max_lr),
            total_steps,
            epochs,
            steps_per_epoch,
            pct_start,
            anneal_strategy,
            cycle_momentum,
            _listed(base_momentum),
            _listed(max_momentum),
            div_factor,
            final_div_factor,
            three_phase,
            last_epoch,
        )

    def _create(self, optimizer: native.Optimizer) -> native.LRScheduler:
        max_lr, *options = self._arguments
        return native.OneCycleLR(optimizer, max_lr, native.OneCycleOptions(*options))
