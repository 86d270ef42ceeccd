"""A compiled module."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable
from typing import Any

from plait._compile.function import Compiled, Options
from plait.nn import _on_symbols
from plait.nn._hooks import RemovableHandle, Stage
from plait.nn.module import Module


class CompiledModule(Module):
    """What a compiled module's class puts before the class of the original.

    The two modules have one `__dict__`, so they share members, modes, hooks and all else, and the
    original's own methods work on both. Only calling differs.
    """

    _compiled_call: Compiled[..., Any]
    _original_class: type[Module]

    def __init_subclass__(cls) -> None:
        """Keeps the original's bases, which may register subclasses, from hearing of this one."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A method that makes another module of `type(self)` gets an ordinary one."""
        return cls._original_class(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _on_symbols.in_use and _on_symbols.is_recorded(args, kwargs):
            # A graph names the modules of its tree, where this one has the place of the original.
            return self._original_class.__call__(self, *args, **kwargs)
        return self._compiled_call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Python asks only if the module has no such attribute of its own."""
        if name in ("compile_count", "memory", "plan", "graph"):
            return getattr(self._compiled_call, name)
        original = original_of(self)
        return original if name == "module" else getattr(original, name)

    def _add_hook(self, stage: Stage, hook: Callable[..., Any], **options: bool) -> RemovableHandle:
        return super()._add_hook(stage, functools.partial(_call_hook_on, self, hook), **options)

    def __copy__(self) -> Any:
        return compile_module(copy.copy(original_of(self)), self._compiled_call._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return compile_module(copy.deepcopy(original_of(self), memo), self._compiled_call._options)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return compile_module, (original_of(self), self._compiled_call._options)


def _call_hook_on(module: Module, hook: Callable[..., Any], _original: Module, *rest: Any) -> Any:
    return hook(module, *rest)


def _slot_of_original(name: str) -> property:
    return property(
        lambda self: getattr(original_of(self), name),
        lambda self, value: object.__setattr__(original_of(self), name, value),
    )


def original_of(module: Any) -> Any:
    """The module that this one was compiled from, or else this one."""
    return module._compiled_call._function if isinstance(module, CompiledModule) else module


def _compiled_class(kind: type[Module]) -> type[CompiledModule]:
    if "_compiled_class" not in vars(kind):
        members: dict[str, Any] = {
            "__slots__": ("_compiled_call",),
            "__module__": kind.__module__,
            "__qualname__": kind.__qualname__,
            "__doc__": kind.__doc__,
            "_original_class": kind,
        }
        for base in kind.__mro__:
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType):
                    members[name] = _slot_of_original(name)
        bases = (CompiledModule,) if kind is Module else (CompiledModule, kind)
        # Calling the metaclass could register it too.
        kind._compiled_class = type.__new__(type(kind), kind.__name__, bases, members)  # type: ignore[attr-defined]
    compiled: type[CompiledModule] = vars(kind)["_compiled_class"]
    return compiled


def compile_module(module: Module, options: Options) -> CompiledModule:
    """A module that is `module` in all but how its calls run."""
    module = original_of(module)
    twin = object.__new__(_compiled_class(type(module)))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_compiled_call", Compiled(module, options))
    return twin
