"""Reductions and orderings."""

from collections.abc import Callable

from plait._C import DType, Tensor, float32, ops
from plait._lengths import axis_of
from plait.mxnet._attributes import Ints
from plait.mxnet._registry import Context, operator

# Before this release, argmax took the axis -1 to mean all elements.
_FIRST_WITH_LAST_AXIS = 905


def _register_reduction(function: Callable[..., Tensor], *names: str) -> None:
    @operator(*names)
    def reduce(
        data: Tensor, *, axis: Ints = (), keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        listed = [axis_of(data, each) for each in axis]
        axes = [each for each in range(data.ndim) if not listed or (each in listed) != exclude]
        return function(data, axes, keepdims=keepdims).astype(data.dtype)


def _extreme(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """MXNet gives each of several equal extremes the whole gradient."""

    def reduce(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        extreme = function(x.detach(), axes, keepdims=True)
        is_extreme = (x == extreme) & ops.isfinite(x)
        extreme = extreme + ops.where(is_extreme, x - x.detach(), 0).sum(axes, keepdims=True)
        return extreme if keepdims else extreme.squeeze(axes)

    return reduce


def _register_position(function: Callable[..., Tensor], name: str) -> None:
    @operator(name)
    def position(
        data: Tensor, *, context: Context, axis: int | None = None, keepdims: bool = False
    ) -> Tensor:
        if axis == -1 and context.symbol.version < _FIRST_WITH_LAST_AXIS:
            axis = None
        return function(data, axis, keepdims=keepdims).astype(data.dtype)


_register_reduction(ops.sum, "sum", "sum_axis")
_register_reduction(ops.mean, "mean")
_register_reduction(_extreme(ops.max), "max", "max_axis")
_register_reduction(_extreme(ops.min), "min", "min_axis")
_register_position(ops.argmax, "argmax")
_register_position(ops.argmin, "argmin")


@operator("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = float32
) -> Tensor:
    if axis is None:
        data, axis = data.reshape((data.size,)), 0
    return ops.argsort(data, axis, descending=not is_ascend).astype(dtype)
