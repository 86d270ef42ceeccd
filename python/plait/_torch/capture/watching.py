"""Watches a module's Python while it is exported, for all that the exported program leaves out."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import os
import pickle
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch.fx.experimental import proxy_tensor, sym_node, symbolic_shapes

from plait._problems import Problems
from plait._torch.capture.substitutes import SUBSTITUTES

# In a node's `meta`: Python has read its result's shape, or one that follows from that.
MEASURED = "plait_measured"

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_THIS_FOLDER = os.path.dirname(__file__) + os.sep
# SymPy takes minutes over formulas that are much longer.
_MOST_PARTS = 100
_COMPARISONS = "__eq__", "__ge__", "__gt__", "__le__", "__lt__", "__ne__"
_MEASURES = (
    torch.numel,
    *(getattr(torch.Tensor, name) for name in ("__len__", "dim", "numel", "size")),
)
_SHAPE_ATTRIBUTES = torch.Tensor.ndim, torch.Tensor.shape
_DIFFERENTIATIONS = torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward
_LESS = torch.lt, torch.Tensor.lt, torch.Tensor.__lt__


def place_in(frames: Sequence[traceback.FrameSummary]) -> str | None:
    """The innermost line of the model's own code."""
    for frame in reversed(frames):
        is_layer = frame.filename.startswith(_PYTORCH + "nn") and frame.name == "forward"
        if frame.filename.startswith(_THIS_FOLDER) and frame.name == "forward":
            break
        if is_layer or not frame.filename.startswith((_PYTORCH, _THIS_FOLDER, "<frozen")):
            return f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return None


def _place() -> str | None:
    stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    return place_in(stack[::-1])


@functools.lru_cache(1024)
def _count_parts(expression: Any) -> int:
    return 1 + sum(map(_count_parts, expression.args))


def _length(x: Any) -> Any:
    """Python's own `len` must give a number, which would fix a free batch."""
    return x.shape[0] if isinstance(x, torch.Tensor) and x.ndim else len(x)


def _mark_measured(x: Any) -> None:
    mode = proxy_tensor.get_proxy_mode()
    slot = mode and proxy_tensor.get_proxy_slot(x, mode.tracer, None)
    pending = [slot.proxy.node] if slot else []
    while pending:
        if MEASURED not in (node := pending.pop()).meta:
            node.meta[MEASURED] = True
            pending += node.all_input_nodes


def _is_said_to_be_causal(_call: object, _mask: Any, is_causal: Any = None, *_size: Any) -> bool:
    """PyTorch would read the mask's values, though only to choose a kernel."""
    return is_causal is True


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes the branches that the model takes on free lengths, outside any operator.

    PyTorch's own guards will not do. They mix those with its kernels' choices of algorithm, and
    leave out the branches on a length of 1.

    Attributes:
        branches: Claims about free lengths, each with its truth and where it was tested.
    """

    def __init__(self, forced: Mapping[Any, bool]) -> None:
        """The claims in `forced` are given these truths, whatever the example's are."""
        super().__init__()
        self.branches: dict[Any, tuple[bool, str | None]] = {}
        self.problems = Problems()
        self.forced = forced
        self._operator_depth = 0
        self._stand_ins: Mapping[int, Any] = {}
        # These keep their tensors alive, so that no id is used twice.
        self._draws: dict[int, Any] = {}
        self._never_true: dict[int, Any] = {}

    @contextlib.contextmanager
    def watching(self, modules: Sequence[Any], stand_ins: Mapping[int, Any]) -> Iterator[None]:
        """`stand_ins` has the traced tensor for each parameter and buffer, by its id."""
        self._stand_ins = stand_ins
        generators = pickle.dumps((random.getstate(), np.random.get_state()))
        hooks: list[tuple[Any, str, Callable[..., Any]]] = [
            (proxy_tensor, "proxy_call", self._call_operator),
            # These look at the layout, which changes no value.
            (torch.Tensor, "contiguous", self._call_operator),
            (torch.Tensor, "is_contiguous", self._call_operator),
            (torch.nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal),
            (symbolic_shapes.ShapeEnv, "evaluate_sym_node", self._evaluate),
            (sym_node.SymNode, "statically_known_true", self._test_statically),
            (torch.autograd.function.BackwardCFunction, "__init__", self._start_function),
            (torch.SymInt, "__sym_max__", functools.partial(self._pick, operator.ge)),
            (torch.SymInt, "__sym_min__", functools.partial(self._pick, operator.le)),
            *((torch.SymInt, name, self._compare) for name in _COMPARISONS if self.forced),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, hook in hooks:
                stack.enter_context(
                    mock.patch.object(owner, name, _around(getattr(owner, name), hook))
                )
            for kind in {each.__class__ for each in modules}:
                names = getattr(inspect.unwrap(kind.forward), "__globals__", {"len": len})
                if "len" not in names and not kind.__module__.startswith("torch."):
                    names["len"] = _length
                    stack.callback(names.pop, "len")
            with self:
                yield
        if generators != pickle.dumps((random.getstate(), np.random.get_state())):
            self.problems.add(
                "it draws from the generator of Python or NumPy, and a graph would repeat that "
                "draw; use torch.rand"
            )

    def _call_operator(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._operator_depth += 1
        try:
            result = call(*args, **kwargs)
        finally:
            self._operator_depth -= 1
        for length in result.shape if isinstance(result, torch.Tensor) else ():
            if isinstance(length, torch.SymInt) and _count_parts(length.node.expr) > _MOST_PARTS:
                raise ValueError("a length follows the free ones by too long a formula")
        return result

    def _pick(self, wins: Callable[..., Any], call: Callable[..., Any], a: Any, b: Any) -> Any:
        """Makes `max` and `min` branches. As formulas, they triple at each layer that pads."""
        if self._operator_depth or not all(map(symbolic_shapes.has_hint, (a, b))):
            return call(a, b)
        return a if wins(a, b) else b

    def _compare(self, call: Callable[..., Any], a: Any, b: Any) -> Any:
        result = call(a, b)
        if isinstance(result, torch.SymBool) and not self._operator_depth:
            return self.forced.get(result.node.expr, result)
        return result

    def _note(self, claim: Any, truth: bool) -> None:
        if not self._operator_depth and claim.free_symbols and claim not in self.branches:
            self.branches[claim] = truth, _place()

    def _evaluate(
        self,
        call: Callable[..., Any],
        lengths: Any,
        node: Any,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
    ) -> Any:
        expression = node.expr
        if not self._operator_depth and expression in self.forced:
            return self.forced[expression]
        is_internal = self._operator_depth > 0
        if node.hint is None or _must_be_heard(node, is_internal, fallback_value is None):
            value = call(lengths, node, size_oblivious, fallback_value)
        elif is_internal and fallback_value is not None and _finds_length_of_1(node):
            # The kernel would take a shortcut, and give 1 in place of the free length.
            return not node.hint
        else:
            value = node.hint
        if node.is_bool():
            self._note(expression, bool(value))
        else:
            self._note(sympy.Eq(expression, value), True)
        return value

    def _test_statically(self, call: Callable[..., bool], node: Any, *args: Any) -> bool:
        """PyTorch may know it only from a guard of one of its kernels."""
        if is_known := call(node, *args):
            self._note(node.expr, True)
        return is_known

    def _start_function(self, _call: object, context: Any, *_args: Any) -> None:
        name = context._forward_cls.__name__
        # With that one, `torch.utils.checkpoint` only keeps its inputs alive.
        if torch.is_grad_enabled() and not self._operator_depth and name != "_NoopSaveInputs":
            what = "a backward hook" if name == "BackwardHookFunction" else f"{name}.backward"
            self.problems.add(f"{what} is Python that a graph cannot run", _place())

    def __torch_function__(
        self, function: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = self._traced(args), self._traced(kwargs or {})
        if function in SUBSTITUTES:
            return SUBSTITUTES[function](*args, **kwargs)
        if getattr(function, "__self__", None) is torch.Tensor.data:
            return self._use_data(*args)
        if function in _MEASURES or getattr(function, "__self__", None) in _SHAPE_ATTRIBUTES:
            _mark_measured(args[0])
        if function is torch.Tensor.register_hook:
            self.problems.add("a tensor's hook is Python that a graph cannot run", _place())
            return mock.Mock()
        if function in _DIFFERENTIATIONS:
            self.problems.add("it computes gradients within forward", _place())
        # Layer drop asks whether `rand([]) < rate`, even when the rate is 0.
        if function is torch.Tensor.__bool__ and id(args[0]) in self._never_true:
            return False
        result = function(*args, **kwargs)
        if function is torch.rand:
            self._draws[id(result)] = result, result._version
        elif function in _LESS and len(args) == 2 and id(args[0]) in self._draws:
            is_as_drawn = args[0]._version == self._draws[id(args[0])][1]
            if is_as_drawn and type(args[1]) in (int, float) and args[1] <= 0:
                self._never_true[id(result)] = result
        return result

    def _traced(self, argument: Any) -> Any:
        """A weight that is reached through a list or a closure would become a constant."""
        if type(argument) in (tuple, list):
            return type(argument)(map(self._traced, argument))
        if type(argument) is dict:
            return {name: self._traced(item) for name, item in argument.items()}
        if not torch.is_tensor(argument) or isinstance(argument, torch._subclasses.FakeTensor):
            return argument
        if argument.requires_grad and id(argument) not in self._stand_ins:
            self.problems.add(
                "a tensor requires a gradient, but is not its own parameter", _place()
            )
        return self._stand_ins.get(id(argument), argument)

    def _use_data(self, x: Any, new: Any = None) -> Any:
        """`torch.export` does not see `x.data`."""
        if new is None:
            return x.detach()
        # `x.data *= y` assigns the data that x already has.
        has_it = new.untyped_storage()._cdata == x.untyped_storage()._cdata
        if not has_it or (str(new.shape), str(new.stride())) != (str(x.shape), str(x.stride())):
            self.problems.add("it assigns to a tensor's data; use copy_ under no_grad", _place())
        return None


def _finds_length_of_1(node: Any) -> bool:
    claim = node.expr
    return isinstance(claim, sympy.Eq if node.hint else sympy.Ne) and 1 in claim.args


def _must_be_heard(node: Any, is_internal: bool, is_needed: bool) -> bool:
    """PyTorch merges and fixes lengths by the equalities that it hears of, and is slow at the rest.

    An equality that a kernel does not need may be an accident of the example.
    """
    if not node.is_bool():
        return not is_internal
    claim = node.expr
    if not isinstance(claim, (sympy.Eq, sympy.And) if node.hint else sympy.Ne):
        return False
    return is_needed or not is_internal or all(side.is_Atom for side in claim.args)


def _around(original: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs))
