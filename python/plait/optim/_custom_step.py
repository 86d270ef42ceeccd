"""What happens around a `step` that a user wrote."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from plait._C import optim as native
from plait._C import run_as_step
from plait._compile import rehearsal
from plait.autograd import enable_grad
from plait.optim._param_group import scheduled_values
from plait.optim._snapshot import Snapshot

if TYPE_CHECKING:
    from plait.optim._optimizer import Optimizer

Step = TypeVar("Step", bound=Callable[..., Any])

_prepared: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
# By the id of an optimizer, what it held before the steps whose kernels have yet to run.
_before_kernels: dict[int, Snapshot] = {}


def prepared(step: Step) -> Step:
    """Marks a `step` that needs no wrapper."""
    _prepared.add(step)
    return step


def is_prepared(step: Callable[..., Any]) -> bool:
    return step in _prepared


def wrap_schedule_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return None if rehearsal.skips_python() else step(*args, **kwargs)

    return prepared(wrapper)


def wrap_optimizer_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def wrapper(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        closure = args[0] if args else kwargs.get("closure")
        if (current := rehearsal.current()) is not None:
            if not current.is_forecast:
                current.needs_python = True
                # The rest of the function may use the closure's result.
                return enable_grad()(closure)() if callable(closure) else None
            current.undo.callback(_end_forecast, optimizer, Snapshot(optimizer))
        optimizer._before_custom_step()
        _undo_if_kernels_fail(optimizer)
        if optimizer._has_ranks and callable(closure):
            closure = functools.partial(_call_closure, optimizer, closure)
            if args:
                args = (closure, *args[1:])
            else:
                kwargs["closure"] = closure
        result = run_as_step(lambda: step(optimizer, *args, **kwargs), optimizer._parameters())
        if optimizer._has_ranks:
            optimizer._core().finish_step()
        return result

    return prepared(wrapper)


def _call_closure(optimizer: Optimizer, closure: Callable[..., Any], *args: Any) -> Any:
    loss = closure(*args)
    native.drop_unused_gradients(optimizer._parameters())
    return loss


def _end_forecast(optimizer: Optimizer, snapshot: Snapshot) -> None:
    native.count_in_forecast(Snapshot(optimizer).tensors())
    snapshot.restore()


def _undo_if_kernels_fail(optimizer: Optimizer) -> None:
    """In a compiled function the step runs before its kernels, which may meet a bad label."""
    key = id(optimizer)

    def finish(has_succeeded: bool) -> None:
        snapshot = _before_kernels.pop(key, None)
        if snapshot is not None and not has_succeeded:
            # Schedules are not taken back, so what they have set stays too.
            scheduled = scheduled_values(optimizer.param_groups)
            snapshot.restore()
            for group, values in zip(optimizer.param_groups, scheduled, strict=False):
                group.update(values)

    if key not in _before_kernels and native.after_kernels(finish):
        _before_kernels[key] = Snapshot(optimizer)
