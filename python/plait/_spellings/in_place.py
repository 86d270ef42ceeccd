"""Methods that change a tensor, made from the functions that return a new one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait import _C
from plait._C import Tensor, ops
from plait._C.spellings import overwrite_by_formula, rebind, shape_of
from plait._inspection import kind_order
from plait._lengths import same
from plait._spellings.arguments import Operand


def overwrite(function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """Writes `function(x, ...)` into `x`."""
    tensors = [each for each in (x, *args, *kwargs.values()) if isinstance(each, Tensor)]
    # Which tensors share memory or require a gradient is not known until a graph runs.
    in_graph = _C.sym.wants_node(tensors)
    if not in_graph and not (ops.is_grad_enabled() and any(each.requires_grad for each in tensors)):
        return write(function(x, *args, **kwargs), x)

    def kept(value: Any) -> Any:
        """The gradient may need the values that are about to be overwritten."""
        if isinstance(value, Tensor) and (in_graph or _C.storage_id(value) == _C.storage_id(x)):
            return value.copy()
        return value

    return write(function(x.copy(), *map(kept, args), **{k: kept(v) for k, v in kwargs.items()}), x)


def overwrite_in_one_pass(
    function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any
) -> Tensor:
    """`overwrite`, for a function that, except to compare it, reads `x` only in its last step.

    That step must be one elementwise formula, which then writes straight into `x`.
    """
    result = overwrite_by_formula(function, (x, *args), kwargs)
    if result is None:
        return overwrite(function, x, *args, **kwargs)
    return x if result is x else write(result, x)


def write(result: Tensor, target: Tensor) -> Tensor:
    """Copies `result` into `target`, which must have its shape and room for its kind of dtype."""
    if not same(shape_of(result), shape_of(target)):
        raise ValueError(
            f"a result of shape {shape_of(result)} does not fit a tensor of shape "
            f"{shape_of(target)}"
        )
    if kind_order(result.dtype) > kind_order(target.dtype):
        raise TypeError(
            f"a {result.dtype.name} result cannot be written into a {target.dtype.name} tensor"
        )
    return copy_(target, result)


def reshape_in_place(
    function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any
) -> Tensor:
    """Makes `x` be the view `function(x, ...)`."""
    if x.requires_grad and x.is_leaf:
        raise RuntimeError(
            "a leaf that requires a gradient cannot change its shape in place; "
            "use the method without the underscore"
        )
    rebind(x, function(x, *args, **kwargs))
    return x


def detach_(input: Tensor) -> Tensor:
    if input.is_leaf and not _C.sym.is_symbol(input):
        return input.requires_grad_(False)
    rebind(input, input.detach())
    return input


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    return _C.write_through(input, src)


def fill_(input: Tensor, value: Operand) -> Tensor:
    if isinstance(value, Tensor) and value.ndim != 0:
        raise ValueError(f"fill_: needs one value; received the shape {shape_of(value)}")
    return _C.write_through(input, value)


def zero_(input: Tensor) -> Tensor:
    return copy_(input, 0)
