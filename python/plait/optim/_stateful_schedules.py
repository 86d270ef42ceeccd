"""The schedules that are written in Python. Most need more than the number of a step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar

from plait.optim._optimizer import Optimizer
from plait.optim._schedule import LRScheduler

_Value = TypeVar("_Value")


def _per_group(schedule: LRScheduler, name: str, value: _Value | Sequence[_Value]) -> list[_Value]:
    count = len(schedule.optimizer.param_groups)
    if not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{type(schedule).__name__}: {name} has {len(value)} entries, but the optimizer has "
            f"{count} groups"
        )
    return list(value)


def _require(schedule: LRScheduler, holds: bool, wanted: str, received: object) -> None:
    if not holds:
        raise ValueError(f"{type(schedule).__name__}: {wanted}; received {received!r}")


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` when a metric has stopped improving.

    With a data-parallel optimizer, it takes the mean of the ranks' metrics, so that all ranks
    lower their rates together.

    Args:
        mode: Whether a lower or a higher metric is better.
        patience: How many steps without an improvement it puts up with.
        threshold: The least change that counts, as a share of the best metric or as an amount.
        cooldown: How many steps it ignores after lowering the rates.
        min_lr: The floor: one for all groups, or one for each.
        eps: It leaves out a change of rate that is no larger.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._take_optimizer(optimizer)
        _require(self, 0 <= factor < 1, "factor must be from 0 up to 1", factor)
        _require(self, mode in ("min", "max"), "mode is 'min' or 'max'", mode)
        _require(
            self,
            threshold_mode in ("rel", "abs"),
            "threshold_mode is 'rel' or 'abs'",
            threshold_mode,
        )
        _per_group(self, "min_lr", min_lr)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lr, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Takes the latest metric, as a number or a tensor of one element."""
        metric = float(metrics)
        if (store := self.optimizer._kvstore) is not None and self.optimizer._has_ranks:
            metric = store.sum(metric) / store.num_workers
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = _per_group(self, "min_lr", self.min_lr)
            for group, floor in zip(self.optimizer.param_groups, floors, strict=True):
                if group["lr"] - (lowered := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = lowered
        self._last_lr = self._rates()


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine, and then starts again.

    The first period has `T_0` steps, and each is `T_mult` times as long as the one before. `step`
    also takes a fractional epoch, as in `step(epoch + batch / batches)`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        _require(self, T_0 > 0, "T_0 must be positive", T_0)
        _require(self, T_mult >= 1 and T_mult % 1 == 0, "T_mult must be 1, 2, 3 or more", T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or else to `epoch`."""
        _require(
            self, epoch is None or 0 <= epoch < math.inf, "the epoch must not be negative", epoch
        )
        super().step(epoch)  # type: ignore[arg-type]

    def get_lr(self) -> list[float]:
        """The rates at the step `last_epoch`."""
        elapsed, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and elapsed >= period:
            elapsed, period = elapsed - period, period * self.T_mult
        share = (1 + math.cos(math.pi * (elapsed % period) / period)) / 2
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]


class PolynomialLR(LRScheduler):
    """Multiplies the rates by `(1 - t / total_iters) ** power`, which ends at 0."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        _require(self, total_iters > 0, "total_iters must be positive", total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The present rates, moved on to the step `last_epoch`."""
        if not 0 < self.last_epoch <= self.total_iters:
            return self._rates()
        left = self.total_iters - self.last_epoch
        return [lr * (left / (left + 1)) ** self.power for lr in self._rates()]


class MultiplicativeLR(LRScheduler):
    """At each step, multiplies the rates by a function of the step: one for all, or one each."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._take_optimizer(optimizer)
        self.lr_lambdas: list[Any] = _per_group(self, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The present rates, moved on to the step `last_epoch`."""
        pairs = zip(self._rates(), self.lr_lambdas, strict=False)
        return [lr * function(self.last_epoch) if self.last_epoch else lr for lr, function in pairs]


class CyclicLR(LRScheduler):
    """Moves the rates from `base_lr` to `max_lr` and back, again and again, in straight lines.

    Args:
        mode: "triangular2" halves the height in each cycle, and "exp_range" multiplies it by
            `gamma` at each step.
        scale_fn: Gives the factor on the height instead, from the number of the cycle or of the
            step, as `scale_mode` says.
        cycle_momentum: Move SGD's momentum, or Adam's first beta, against the rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: Literal["cycle", "iterations"] = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._take_optimizer(optimizer)
        modes = ("triangular", "triangular2", "exp_range")
        _require(self, scale_fn is not None or mode in modes, f"mode is one of {modes}", mode)
        self.steps = step_size_up, step_size_up if step_size_down is None else step_size_down
        _require(self, min(self.steps) > 0, "the step sizes must be positive", self.steps)
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError("CyclicLR: the optimizer has no momentum; pass cycle_momentum=False")
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn, self.cycle_momentum = scale_fn, cycle_momentum
        self.max_lrs: list[float] = _per_group(self, "max_lr", max_lr)
        self.base_momentums: list[float] = _per_group(self, "base_momentum", base_momentum)
        self.max_momentums: list[float] = _per_group(self, "max_momentum", max_momentum)
        if last_epoch == -1:
            self._set_rates(_per_group(self, "base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def _height(self) -> float:
        up, down = self.steps
        cycle, elapsed = divmod(self.last_epoch, up + down)
        height = min(elapsed / up, (up + down - elapsed) / down)
        if self._scale_fn is not None:
            return height * self._scale_fn(
                cycle + 1 if self.scale_mode == "cycle" else self.last_epoch
            )
        if self.mode == "exp_range":
            return height * self.gamma**self.last_epoch
        return height * 0.5**cycle if self.mode == "triangular2" else height

    def get_lr(self) -> list[float]:
        """The rates at the step `last_epoch`. It sets the momentum too."""
        height = self._height()
        bounds = zip(
            self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=False
        )
        for group, low, high in bounds if self.cycle_momentum else ():
            if "betas" in group:
                group["betas"] = high - (high - low) * height, *group["betas"][1:]
            else:
                group["momentum"] = high - (high - low) * height
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * height for low, high in pairs]


class ChainedScheduler(LRScheduler):
    """Steps several schedules of one optimizer together, in order."""

    def __init__(
        self, schedulers: Iterable[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._schedulers = list(schedulers)
        _require(self, bool(self._schedulers), "it needs a schedule", self._schedulers)
        self._take_optimizer(optimizer or self._schedulers[0].optimizer)
        for index, each in enumerate(self._schedulers):
            if each.optimizer is not self.optimizer or isinstance(each, ReduceLROnPlateau):
                raise ValueError(
                    f"ChainedScheduler: schedule {index} has another optimizer, or needs a metric"
                )
        self.last_epoch = self._schedulers[0].last_epoch

    def step(self) -> None:  # type: ignore[override]
        """Moves each schedule on by one step."""
        for each in self._schedulers:
            each.step()
        self.last_epoch += 1
        self._last_lr = self._rates()
