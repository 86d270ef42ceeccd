"""Walking the lists, tuples and dicts in which users keep state."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from plait._C import Tensor


def leaves(value: Any) -> Iterator[Any]:
    """Everything in `value` that is not a container."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` in new containers, with `function` applied to everything else."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """The same, for only the tensors."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, value)
