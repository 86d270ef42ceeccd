"""What the optimizers whose rule is in the core share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, ClassVar

from plait._C import Tensor
from plait._C import optim as native
from plait._C.ops import asarray
from plait._checkpoint.structure import under
from plait.autograd import enable_grad
from plait.kvstore import KVStore, Shard
from plait.optim import _custom_step, _saved_state
from plait.optim._optimizer import Optimizer, Params, Result
from plait.optim._param_group import ParamGroup, as_groups, from_native, read_group, split
from plait.optim._state_view import StateView

# In a saved state, the prefix of what a subclass keeps in Python.
_CUSTOM = "custom."
# The prefix instead if there are only other keys and attributes, which C++ can do without.
_GROUP_KEYS = "group_keys."


class _BuiltIn(Optimizer):
    """Its groups and its state are views of the core's."""

    _rule: ClassVar[native.Rule]
    _unsaved = Optimizer._unsaved | {"_names", "_native", "_state", "_groups", "_listed"}
    # `_groups` as it was when `param_groups` was last read.
    _listed: tuple[ParamGroup, ...] = ()

    def __init__(
        self, params: Params, kvstore: KVStore | None, shard: Shard, **defaults: Any
    ) -> None:
        name = type(self).__name__
        self._names = frozenset(defaults)
        groups = [read_group(name, group, {}) for group in as_groups(name, params)]
        options = [native.GroupOptions(g["params"], split(g, self._names)[0]) for g in groups]
        self._native = native.Optimizer(self._rule, options, split(defaults, self._names)[0])
        self.defaults = from_native(self._native.defaults())
        self._state = StateView()
        self._groups: list[ParamGroup] = []
        for group in groups:
            self._show(group)
        self.connect(kvstore, shard)

    def _show(self, group: dict[str, Any]) -> None:
        """Adds the views of the core's next group."""
        own = self._native.param_group(len(self._groups))
        view = ParamGroup(own, group["params"], self._names)
        view.update(split(group, self._names)[1])
        self._state._add_group(own, view._params)
        self._groups.append(view)

    def _core(self) -> native.Optimizer:
        return self._native

    def _schedule(self, action: Callable[[native.Optimizer], Result]) -> Result:
        return action(self._native)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups for parameter in group._params]

    def _parameters_by_group(self) -> list[list[Tensor]]:
        return [list(group._params) for group in self._groups]

    def _python_state(self) -> MutableMapping[Any, Any]:
        return self._state._extras

    @property
    def param_groups(self) -> tuple[ParamGroup, ...]:
        """The groups. Setting an entry, as in `param_groups[0]["lr"] = 0.1`, takes effect."""
        if len(self._listed) != len(self._groups):
            self._listed = tuple(self._groups)
        return self._listed

    @property
    def state(self) -> MutableMapping[Any, Any]:
        """Each parameter's step count and moments, which share memory with the optimizer's."""
        return self._state

    @state.setter
    def state(self, state: MutableMapping[Any, Any]) -> None:
        if state is not self._state:
            for key in [key for key in self._state if key not in state]:
                del self._state[key]
            self._state.update(state)

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self._native.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in getattr(self, "_groups", ()):
            group["lr"] = lr

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the tensors under "params", with any hyperparameters of their own."""
        group = read_group(type(self).__name__, param_group, self.defaults)
        self._native.add_param_group(group["params"], split(group, self._names)[0])
        self._show(group)
        self._share_model_state(group["params"])

    @_custom_step.prepared
    def step(
        self, closure: Callable[[], Any] | None = None, *, grad_scale: Tensor | None = None
    ) -> Any:
        """Updates every parameter that has a gradient: all of them or, after a failure, none.

        Args:
            closure: Called first, to compute the gradients. Its result is returned.
            grad_scale: One element, which multiplies the gradients as they are read. If it is zero
                or not finite, the step is skipped.
        """
        if self._lost_store:
            self._refuse_lost_store()
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        if self._state._extras:
            self._hand_over_state()
        self._native.step(grad_scale)
        return loss

    def _hand_over_state(self) -> None:
        """Gives the core those of its entries that were set in `state` before it had them."""
        names = {"step", *self._rule.moments}
        extras = self._state._extras
        given = {
            (number, parameter, name): extras[parameter][name]
            for number, parameter in enumerate(self._parameters())
            if parameter in extras and parameter.grad is not None
            for name in names & extras[parameter].keys()
        }
        if given:
            entries = {f"state.{n}.{name}": asarray(x) for (n, _, name), x in given.items()}
            self._native.load_state_dict(self._native.state_dict() | entries)
            for _, parameter, name in given:
                del extras[parameter][name]

    def state_dict(self) -> dict[str, Tensor]:
        """Hyperparameters, step counts and moments, as tensors that `plait.save` can write.

        Counts and moments share memory with the optimizer's, so later steps show in them.
        """
        saved, state = self._native.state_dict(), self._state._extras
        settings = [group._extras for group in self._groups]
        is_custom = self._has_custom_step or any(each != {} for each in state.values())
        if is_custom or any(settings) or vars(self).keys() - self._unsaved:
            own = _saved_state.pack(self, settings, state)
            prefix = _CUSTOM if is_custom else _GROUP_KEYS
            saved |= {prefix + key: value for key, value in own.items()}
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Copies a saved state in, or raises and changes nothing."""
        if isinstance(state_dict.get("param_groups"), list) and not under(
            "param_groups.", state_dict
        ):
            raise ValueError(
                f"{type(self).__name__}.load_state_dict: this is the state of a PyTorch optimizer, "
                "which Plait does not take; load only the model's weights"
            )
        unpacked = None
        if own := under(_CUSTOM, state_dict) or under(_GROUP_KEYS, state_dict):
            unpacked = _saved_state.Unpacked(self, own)
        rest = {key: value for key, value in state_dict.items() if not key.startswith(_CUSTOM)}
        if type(self).state_dict is not _BuiltIn.state_dict:
            # The subclass may have added entries, which it reads itself.
            rest = {k: v for k, v in rest.items() if k.startswith(("state.", "param_groups."))}
        self._native.load_state_dict(rest)
        self._state._extras.clear()
        if unpacked is not None:
            unpacked.commit([group._extras for group in self._groups], self._state._extras)
        self._note_devices()

    def __getstate__(self) -> dict[str, Any]:
        core = self._native.defaults(), self._native.state_dict()
        return super().__getstate__() | {"_native": core}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._groups = list(self._groups)
        defaults, saved = state["_native"]
        options = [native.GroupOptions(group, {}) for group in self._parameters_by_group()]
        self._native = native.Optimizer(self._rule, options, defaults)
        self._native.load_state_dict(saved)
        for index, group in enumerate(self._groups):
            group._native = own = self._native.param_group(index)
            self._state._add_group(own, group._params)
