"""The base class of optimizers."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, TypeVar

from plait._C import Device, Tensor
from plait._C import kvstore as native_store
from plait._C import optim as native
from plait._signatures import parameters_of
from plait.kvstore import KVStore, Shard, checked_store, choice, has_other_ranks
from plait.nn._registry import other_model_state
from plait.nn.parameter import Parameter
from plait.optim import _custom_step, _saved_state
from plait.optim._containers import map_tensors
from plait.optim._mirrors import ParameterMirror, RateMirror
from plait.optim._param_group import as_groups, read_group

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Result = TypeVar("Result")
Self = TypeVar("Self", bound="Optimizer")

# The attributes that a copy does not get.
_PROCESS_BOUND = ("_kvstore", "_parameter_mirror", "_rate_mirror", "_devices")


class Optimizer:
    """The base of all optimizers. For a rule of your own, subclass it and write `step`.

    A copy or a pickle has the same state, but no store; call `connect` on it before it steps.

    Args:
        params: Tensors, or groups of them: dicts with "params" and any hyperparameters.
        defaults: The hyperparameters of a group that does not give its own.
        kvstore: Makes it data-parallel over the store's ranks.
        shard: Only built-in rules can shard, so any value but None is refused.
    """

    param_groups: Any
    """The groups, each a dict with "params" and hyperparameters. Changing an entry takes effect."""
    defaults: dict[str, Any]
    """The hyperparameters of a group that does not give its own."""
    state: MutableMapping[Any, Any]
    """A dict for each parameter, which starts empty and goes into checkpoints."""

    # The attributes that are Plait's own, or are saved in another form.
    _unsaved: ClassVar[frozenset[str]] = frozenset(
        ("param_groups", "defaults", "state", "_open_constructors", "_lost_store", *_PROCESS_BOUND)
    )
    _has_custom_step: ClassVar[bool] = False
    _takes_grad_scale: ClassVar[bool] = False
    # A wrapper such as Lookahead may never call `__init__`, so these start on the class.
    _open_constructors = 0
    _kvstore: KVStore | None = None
    # It is a copy of a data-parallel optimizer, and `connect` has not been called on it.
    _lost_store = False
    _parameter_mirror: ParameterMirror | None = None
    _rate_mirror: RateMirror | None = None
    # By the id of a parameter, its device at the last step.
    _devices: Mapping[int, Device] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._takes_grad_scale = "grad_scale" in parameters_of(cls.step)
        if not _custom_step.is_prepared(cls.step):
            cls._has_custom_step = True
            cls.step = _custom_step.wrap_optimizer_step(cls.step)  # type: ignore[method-assign]
        if "__init__" in vars(cls) and cls.lr is Optimizer.lr:
            cls.__init__ = _counted(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self,
        params: Params,
        defaults: Mapping[str, Any],
        *,
        kvstore: KVStore | None = None,
        shard: Shard = None,
    ) -> None:
        self.defaults = dict(defaults)
        self.state = collections.defaultdict(dict)
        self.param_groups = []
        for group in as_groups(type(self).__name__, params):
            self.add_param_group(group)
        self._parameter_mirror = ParameterMirror(type(self).__name__, self._parameters())
        self.connect(kvstore, shard)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _core(self) -> native.Optimizer:
        """The core's optimizer that has these parameters."""
        if self._parameter_mirror is None:
            self._parameter_mirror = ParameterMirror(type(self).__name__, self._parameters())
        self._parameter_mirror.follow(self._parameters(), self._has_ranks)
        return self._parameter_mirror.native

    def _schedule(self, action: Callable[[native.Optimizer], Result]) -> Result:
        """Calls `action` with the core's optimizer that built-in schedules act on."""
        if self._rate_mirror is None:
            self._rate_mirror = RateMirror(type(self).__name__, self.param_groups[0])
        bound = functools.partial(action, self._rate_mirror.native)
        return self._rate_mirror.run(self.param_groups, bound)

    @property
    def _has_ranks(self) -> bool:
        return self._kvstore is not None and self._kvstore._native.num_workers > 1

    def connect(self: Self, kvstore: KVStore | None, shard: Shard = None) -> Self:
        """Does what `kvstore=` and `shard=` do, where a class lacks them. Returns the optimizer.

        Every rank gets the first one's parameters and buffers, and each backward pass then leaves
        the gradients of the whole batch. With None it stays this rank's own.
        """
        name = type(self).__name__
        divided = choice(name, native_store.Shard, shard)
        if shard is not None and kvstore is None:
            raise ValueError(f"{name}: shard needs a kvstore, whose ranks hold the shards")
        vars(self).pop("_lost_store", None)
        if (store := checked_store(name, kvstore)) is not None:
            self._core().connect(store._native, divided)
            self._kvstore = store
            self._share_model_state(self._parameters())
        return self

    def _share_model_state(self, parameters: list[Tensor]) -> None:
        if self._has_ranks:
            state = other_model_state(parameters)
            self._core().add_other_state(state, [x for _, x in state if isinstance(x, Parameter)])

    def _serve(self, kvstore: KVStore) -> None:
        """The optimizer's part of `KVStore.set_optimizer`."""
        if self._has_custom_step:
            raise ValueError(
                f"set_optimizer: {type(self).__name__} has a step written in Python, but a store "
                "updates flat shares of tensors with built-in rules; give the store to the "
                "optimizer instead, with kvstore= or connect()"
            )
        self._core().serve(kvstore._native)

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's.

        If the `__init__` of a subclass assigns `self.lr`, it is an ordinary attribute instead.
        """
        lr: float = vars(self)["lr"] if "lr" in vars(self) else self.param_groups[0]["lr"]
        return lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if self._open_constructors or "lr" in vars(self):
            vars(self)["lr"] = lr
        else:
            for group in self.param_groups:
                group["lr"] = lr

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds the tensors under "params", with any hyperparameters of their own."""
        group = read_group(type(self).__name__, param_group, self.defaults)
        mirror = self._parameter_mirror
        # With other ranks, an edit of the earlier groups must be seen before anything is sent.
        if mirror is not None and (self._has_ranks or not mirror.try_to_add(group["params"])):
            mirror.follow(self._parameters() + group["params"], self._has_ranks)
        self.param_groups.append(group)
        self._share_model_state(group["params"])

    @contextlib.contextmanager
    def accumulate(self) -> Iterator[None]:
        """Makes backward passes add up their gradients on this rank, to be reduced once.

        The next backward pass outside it reduces the sum, or else the next step or read of a
        `.grad`. With one rank it changes nothing.
        """
        core = self._core()
        was_on = core.set_deferring(True)
        try:
            yield
        finally:
            core.set_deferring(was_on)

    @_custom_step.prepared
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient. A subclass writes it, under `no_grad`.

        Args:
            closure: Computes the gradients and returns the loss, which `step` returns too.
        """
        raise NotImplementedError(f"{type(self).__name__}: an optimizer must define step")

    def _refuse_lost_store(self) -> None:
        if has_other_ranks():
            raise RuntimeError(
                f"{type(self).__name__}: this is a copy of a data-parallel optimizer, and has no "
                "store. Call its connect(kv) on all ranks before backward, or connect(None) to "
                "train on this rank alone."
            )

    def _before_custom_step(self) -> None:
        if self._lost_store:
            self._refuse_lost_store()
        parameters = self._parameters()
        if self._has_ranks:
            if self._core().is_deferring():
                raise RuntimeError(
                    f"{type(self).__name__}: take the step after accumulate() has ended"
                )
            native.drop_unused_gradients(parameters)
        self._move_state(parameters)

    def _move_state(self, parameters: list[Tensor]) -> None:
        """Moves the state of each parameter that has changed its device."""
        devices = {id(parameter): parameter.device for parameter in parameters}
        if devices == self._devices:
            return
        state = self._python_state()
        for parameter in parameters:
            old, new = self._devices.get(id(parameter)), parameter.device
            if old is None or old == new or parameter not in state:
                continue
            moved = map_tensors(functools.partial(_moved, old, new), state[parameter])
            state[parameter] = moved
        self._devices = devices

    def _python_state(self) -> MutableMapping[Any, Any]:
        """The part of `state` that the core does not keep."""
        return getattr(self, "state", {})

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or else fills them with zeros."""
        self._core().zero_grad(set_to_none)

    def _parameters_by_group(self) -> list[list[Tensor]]:
        return [list(group["params"]) for group in self.param_groups]

    def state_dict(self) -> dict[str, Tensor]:
        """Hyperparameters, state and other attributes, as tensors that `plait.save` can write.

        The state's tensors share memory with the optimizer's, so later steps show in them.
        """
        return _saved_state.pack(self, self.param_groups, self.state)

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Copies a saved state to the parameters' devices, or raises and changes nothing."""
        _saved_state.Unpacked(self, state_dict).commit(self.param_groups, self.state)
        self._note_devices()

    def _note_devices(self) -> None:
        self._devices = {id(parameter): parameter.device for parameter in self._parameters()}

    def __getstate__(self) -> dict[str, Any]:
        self._move_state(self._parameters())
        state = {name: value for name, value in vars(self).items() if name not in _PROCESS_BOUND}
        return state | {"_lost_store": True} if self._has_ranks else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._note_devices()

    def __copy__(self: Self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        shown = (
            {**group, "params": f"{len(group['params'])} tensors"} for group in self.param_groups
        )
        groups = "".join(f"    {group!r},\n" for group in shown)
        return f"{type(self).__name__}(\n{groups})"


def _counted(constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def wrapper(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        optimizer._open_constructors += 1
        try:
            constructor(optimizer, *args, **kwargs)
        finally:
            optimizer._open_constructors -= 1

    return wrapper


def _moved(old: Device, new: Device, x: Tensor) -> Tensor:
    return x.to(new) if x.device == old else x
