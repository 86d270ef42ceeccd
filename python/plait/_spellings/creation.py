"""New tensors, with their sizes as separate arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from plait import _C
from plait._C import Device, Dim, DType, Tensor, ops
from plait._C.spellings import shape_of
from plait._spellings.arguments import Operand, integers, number
from plait._spellings.sizes import Size

Sizes = int | Sequence[int]
Type = DType | str | None
Place = Device | str | None


def _tracked(x: Tensor, requires_grad: bool) -> Tensor:
    return x.requires_grad_() if requires_grad else x


def tensor(
    data: Any, *, dtype: Type = None, device: Place = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`, which autograd does not connect with it."""
    made = ops.asarray(data, dtype, device, copy=True)
    return _tracked(made.detach() if made.requires_grad else made, requires_grad)


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory. A read-only array is copied."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: needs a NumPy array, not {type(ndarray).__name__}")
    return ops.asarray(ndarray, copy=False if ndarray.flags.writeable else None)


def as_tensor(data: Any, dtype: Type = None, device: Place = None) -> Tensor:
    """`data` as a tensor, which shares a tensor's or an array's memory if nothing must change."""
    if isinstance(data, np.ndarray) and (
        dtype is None or _C.as_dtype(dtype).name == data.dtype.name
    ):
        data = from_numpy(data)
    return ops.asarray(data, dtype, device)


def _by_sizes(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def by_sizes(
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: Type = None,
        device: Place = None,
        requires_grad: bool = False,
    ) -> Tensor:
        if not sizes and size is None:
            raise TypeError(f"{make.__name__}: needs a shape")
        return make(integers(sizes, size), dtype=dtype, device=device, requires_grad=requires_grad)

    return by_sizes


zeros = _by_sizes(ops.zeros)
ones = _by_sizes(ops.ones)
rand = _by_sizes(ops.rand)
randn = _by_sizes(ops.randn)


def _by_example(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def by_example(
        input: Tensor, *, dtype: Type = None, device: Place = None, requires_grad: bool = False
    ) -> Tensor:
        return _tracked(make(input, dtype=dtype).to(device), requires_grad)

    return by_example


zeros_like = _by_example(ops.zeros_like)
ones_like = _by_example(ops.ones_like)
rand_like = _by_example(ops.rand_like)
randn_like = _by_example(ops.randn_like)


def full(
    size: Sizes,
    fill_value: Operand,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    shape, value = integers((size,)), number(fill_value)
    return ops.full(shape, value, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    filled = ops.full_like(input, number(fill_value), dtype=dtype, device=device)
    return _tracked(filled, requires_grad)


def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    bounds = number(start), number(end), number(step)
    return ops.arange(*bounds, dtype=dtype, device=device, requires_grad=requires_grad)


def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    ends = number(start), number(end)
    return ops.linspace(*ends, steps, dtype=dtype, device=device, requires_grad=requires_grad)


def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    powers = ops.pow(base, linspace(start, end, steps, dtype=_C.float64, device=device))
    return _tracked(powers.astype(dtype or _C.float32), requires_grad)


def _triangle_indices(keep: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: Type = None, device: Place = None
    ) -> Tensor:
        kept = keep(ops.ones((row, col), dtype=_C.bool), offset)
        return ops.stack(ops.nonzero(kept)).to(device, dtype)

    return indices


tril_indices = _triangle_indices(ops.tril)
triu_indices = _triangle_indices(ops.triu)


def new_full(
    input: Tensor,
    size: Sizes,
    fill_value: Operand,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype, device = dtype or input.dtype, input.device if device is None else device
    return full(size, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)


def _new_filled(value: int) -> Callable[..., Tensor]:
    def new_filled(
        input: Tensor,
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: Type = None,
        device: Place = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape = integers(sizes, size)
        return new_full(
            input, shape, value, dtype=dtype, device=device, requires_grad=requires_grad
        )

    return new_filled


new_zeros = _new_filled(0)
new_ones = _new_filled(1)


def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype, device = dtype or input.dtype, input.device if device is None else device
    return tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)


def _from_sizes_or_data(args: tuple[Any, ...], dtype: DType, device: Place) -> Tensor:
    if len(args) == 1 and isinstance(args[0], Size):
        return ops.zeros(args[0], dtype=dtype, device=device)
    is_data = len(args) == 1 and (
        isinstance(args[0], Tensor | np.ndarray) or not isinstance(args[0], SupportsIndex | Dim)
    )
    if not is_data:
        return ops.zeros(integers(args) or (0,), dtype=dtype, device=device)
    if type(args[0]) is tuple and all(isinstance(each, int | Dim) for each in args[0]):
        # `x.shape` is a plain tuple, which PyTorch would read as sizes, unlike any other tuple.
        raise TypeError(
            f"{args[0]} could be a shape or values; give sizes one by one, or values in a list"
        )
    if isinstance(args[0], float):
        raise TypeError(f"needs sizes or a sequence of values; for {args[0]}, use plait.tensor")
    return ops.asarray(args[0], dtype, device)


def new(input: Tensor, *sizes_or_data: Any) -> Tensor:
    return _from_sizes_or_data(sizes_or_data, input.dtype, input.device)


class TypedConstructor:
    """Such as `FloatTensor`. It makes zeros from sizes, or a tensor from a sequence of values."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def __call__(self, *sizes_or_data: Any, device: Place = None) -> Tensor:
        return _from_sizes_or_data(sizes_or_data, self.dtype, device)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is self.dtype


def randint(
    *bounds_and_size: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sizes | None = None,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    given = [*bounds_and_size, *(each for each in (low, high, size) if each is not None)]
    if len(given) not in (2, 3) or (len(given) == 2 and not isinstance(given[1], tuple | list)):
        raise TypeError("randint: needs (high, size) or (low, high, size), where size is a tuple")
    least, most = map(number, [0, *given][-3:-1])
    wanted = _C.as_dtype(dtype or _C.int64)
    drawn = None if wanted is _C.bool or wanted.is_floating_point else wanted
    made = ops.randint(least, most, integers(given[-1:]), dtype=drawn, device=device)
    return _tracked(made.astype(wanted), requires_grad)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    dtype: Type = None,
    device: Place = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype, device = dtype or input.dtype, input.device if device is None else device
    shape = shape_of(input)
    return randint(
        low=low, high=high, size=shape, dtype=dtype, device=device, requires_grad=requires_grad
    )
