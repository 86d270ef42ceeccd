"""What the built-in layers share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, SupportsIndex

from plait import _C
from plait._C import Device, DType, Tensor
from plait._spellings.in_place import overwrite_in_one_pass
from plait.nn.module import Module
from plait.nn.parameter import Parameter

# One integer for all spatial axes, or one for each.
Sizes = int | Sequence[int]


def as_tuple(value: int | Sequence[int], repeats: int = 1) -> tuple[int, ...]:
    """Returns a sequence as a tuple, and one integer as a tuple of `repeats` of it."""
    return tuple(value) if isinstance(value, Sequence) else (value,) * repeats


class Layer(Module):
    """A module whose `repr` shows the attributes named in `_settings`."""

    _settings: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        """Returns the layer's settings."""
        return ", ".join(f"{name}={self._shown_value(name)!r}" for name in self._settings)

    def _shown_value(self, name: str) -> object:
        value = getattr(self, name)
        return value is not None if name in self._parameters else value

    def _check_sizes(self, *sizes: object) -> None:
        if not all(isinstance(size, SupportsIndex) for size in sizes):
            raise TypeError(f"{type(self).__name__}: sizes must be integers; received {sizes}")

    def _add_parameter(
        self,
        name: str,
        shape: int | Sequence[int],
        device: Device | str | None,
        dtype: DType | None,
        wanted: bool = True,
    ) -> None:
        """Registers a parameter of zeros, or None unless it is `wanted`."""
        self._check_sizes(*as_tuple(shape))
        blank = _C.blank_state(type(self).__name__, shape, device, dtype) if wanted else None
        self.register_parameter(name, None if blank is None else Parameter(blank))


class InplaceLayer(Layer):
    """A layer that writes its result into its input if `inplace` is set."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def _call(self, function: Callable[..., Tensor], input: Tensor, *settings: Any) -> Tensor:
        if not self.inplace:
            return function(input, *settings)
        return overwrite_in_one_pass(function, input, *settings)
