"""What all optimizers share."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from plait._C import Tensor
from plait._C import optim as native
from plait.autograd import enable_grad
from plait.kvstore import KVStore, checked_store
from plait.nn._registry import other_model_state
from plait.optim._param_group import GroupSpec, ParamGroup, as_list, from_native

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Optimizer:
    """The base of the optimizers."""

    def __init__(
        self,
        params: Params,
        names: frozenset[str],
        create: Callable[[list[native.GroupOptions]], native.Optimizer],
        kvstore: KVStore | None,
    ) -> None:
        self._names = names
        entries = as_list(type(self).__name__, params)
        has_groups = bool(entries) and isinstance(entries[0], Mapping)
        specs = [self._read(group) for group in (entries if has_groups else [{"params": entries}])]
        self._native = create([native.GroupOptions(s.params, s.hyperparameters) for s in specs])
        self._groups = tuple(
            ParamGroup(self._native.param_group(index), spec) for index, spec in enumerate(specs)
        )
        self._kvstore = checked_store(type(self).__name__, kvstore)
        if self._kvstore is not None:
            self._native.connect(self._kvstore._native)
            self._share_state([parameter for spec in specs for parameter in spec.params])

    def _share_state(self, parameters: list[Tensor]) -> None:
        if self._kvstore is not None and self._kvstore.num_workers > 1:
            self._kvstore._native.copy_from_first_rank(other_model_state(parameters))

    def _read(self, group: object) -> GroupSpec:
        return GroupSpec(type(self).__name__, group, self._names)

    @property
    def param_groups(self) -> tuple[ParamGroup, ...]:
        """The groups. Setting an entry, as in `param_groups[0]["lr"] = 0.1`, takes effect."""
        return self._groups

    @property
    def defaults(self) -> dict[str, Any]:
        """The hyperparameters that a group has unless it gives its own."""
        return from_native(self._native.defaults())

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self._native.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self._groups:
            group["lr"] = lr

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the tensors under "params", with any hyperparameters of their own."""
        spec = self._read(param_group)
        added = self._native.add_param_group(spec.params, spec.hyperparameters)
        self._groups += (ParamGroup(added, spec),)
        self._share_state(spec.params)

    @contextlib.contextmanager
    def accumulate(self) -> Iterator[None]:
        """Makes backward passes add up their gradients on this rank, to be reduced once.

        The next backward pass outside it reduces the sum, or else the next step or read of a
        `.grad`. With one rank it changes nothing.
        """
        was_on = self._native.set_deferring(True)
        try:
            yield
        finally:
            self._native.set_deferring(was_on)

    def step(
        self, closure: Callable[[], Any] | None = None, *, grad_scale: Tensor | None = None
    ) -> Any:
        """Updates every parameter that has a gradient: all of them or, after a failure, none.

        Args:
            closure: Called first, to compute the gradients. Its result is returned.
            grad_scale: One element, which multiplies the gradients as they are read. If it is zero
                or not finite, the step is skipped.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._native.step(grad_scale)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or else fills them with zeros."""
        self._native.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Tensor]:
        """Hyperparameters, step counts and moments, as tensors that `plait.save` can write.

        Counts and moments share memory with the optimizer's, so later steps show in them.
        """
        return self._native.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Copies a saved state in, or raises and changes nothing."""
        self._native.load_state_dict(dict(state_dict))

    def __repr__(self) -> str:
        groups = "".join(f"    {group!r},\n" for group in self._groups)
        return f"{type(self).__name__}(\n{groups})"
