"""`compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from plait._C import Tensor
from plait._C import compile as native
from plait._compile.function import Compiled, Options
from plait._compile.module import CompiledModule, compile_module
from plait.nn.module import Module

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Arguments2 = ParamSpec("_Arguments2")


@overload
def compile(  # type: ignore[overload-overlap]
    target: Module,
    *,
    static: bool = ...,
    memory_limit: int | str | None = ...,
    disabled_passes: Iterable[str] = ...,
) -> CompiledModule: ...
@overload
def compile(
    target: Callable[_Arguments, _Result],
    *,
    static: bool = ...,
    memory_limit: int | str | None = ...,
    disabled_passes: Iterable[str] = ...,
) -> Compiled[_Arguments, _Result]: ...
@overload
def compile(
    *,
    static: bool = ...,
    memory_limit: int | str | None = ...,
    disabled_passes: Iterable[str] = ...,
) -> Callable[[Callable[_Arguments2, _Result]], Compiled[_Arguments2, _Result]]: ...
def compile(
    target: Any = None,
    *,
    static: bool = False,
    memory_limit: int | str | None = None,
    disabled_passes: Iterable[str] = (),
) -> Any:
    """Makes a function or a module run its operators as one fused, memory-planned program.

    Forward, `backward()`, clipping and `optimizer.step()` may all be inside. The function's Python
    runs on every call, so all that it reads and changes behaves as in eager mode. Its operators run
    when it returns, so it cannot read a tensor's values.

    Args:
        static: Your promise that the Python is pure. It then runs once for each signature of
            arguments, modes and the modules that it calls, and later calls replay that run.
        memory_limit: The most that a call's forecast may be, in bytes or as in "3G". Activations
            are recomputed to meet it.
        disabled_passes: Names of passes to leave out, for finding a fault.
    """
    if target is None:
        return functools.partial(
            compile, static=static, memory_limit=memory_limit, disabled_passes=disabled_passes
        )
    if not callable(target):
        raise TypeError(f"compile takes a function or a module, not {type(target).__name__}")
    if isinstance(memory_limit, str):
        if "%" in memory_limit:
            raise ValueError("compile: give memory_limit in bytes, or as in '3G'")
        memory_limit = native.parse_byte_size(memory_limit, 0)
    options = Options(static, memory_limit, frozenset(disabled_passes))
    return (
        compile_module(target, options) if isinstance(target, Module) else Compiled(target, options)
    )


def debug_print(label: str, x: Tensor) -> None:
    """Prints `label` and the values of `x`. A compiled call does so as it returns."""
    native.after_call(x, functools.partial(print, label))
