"""Padding layers. `padding` is one width for all sides, or `functional.pad`'s list of them."""

from typing import ClassVar

from plait._C import Tensor
from plait.nn import functional as F
from plait.nn._layer import Layer, Sizes, as_tuple


class _Pad(Layer):
    _settings: ClassVar[tuple[str, ...]] = ("padding",)
    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = as_tuple(padding, 2 * self._axes)
        self._check_sizes(*self.padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _settings = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _axes = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _axes = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _axes = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _axes = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _axes = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _axes = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image that leaves out the edge."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image that leaves out the edge."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes with a mirror image that leaves out the edge."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes with copies of the edge."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis with the opposite end."""

    _axes, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes with the opposite end."""

    _axes, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes with the opposite end."""

    _axes, _mode = 3, "circular"
