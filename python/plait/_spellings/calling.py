"""Handles the calls whose arguments do not match a spelling's parameters.

A call that matches goes straight through. Any other call is retried with synonyms for its keywords,
and with `out` and `generator` handled here. If it still does not match, the error shows the
spelling's parameters.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._C import Dim, Tensor
from plait._generator import drawing_from
from plait._spellings import in_place

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# A keyword that a function lacks stands for the one in its group that the function has.
# PyTorch's usual one comes first.
_SYNONYM_LINES = [
    "input x x1 tensor A probabilities weights",
    "other x2 exponent vec2 B",
    "tensors arrays",
    "dim dims axis axes",
    "dim0 axis0 axis2",
    "dim1 axis1",
    "start_dim start",
    "end_dim end",
    "keepdim keepdims",
    "diagonal k",
    "shifts shift",
    "size shape",
    "index indices",
    "n n_rows",
    "m n_cols",
]
SYNONYMS = [line.split() for line in _SYNONYM_LINES]
GROUPS = {name: group for group in SYNONYMS for name in group}
# These change where a result lies in memory, and never its values.
_HINTS = ("pin_memory", "memory_format")
# With these, `axis` and `dim` give different results.
_DIFFERING = ("max", "min", "median", "nanmedian", "sort", "split", "std", "var")
_WANTED: dict[str, tuple[Any, str]] = {
    "Tensor": (Tensor | np.ndarray, "a Tensor"),
    "Operand": (Tensor | np.ndarray | np.generic | int | float | Dim, "a Tensor or a number"),
    "int": (int | np.integer | Tensor | Dim, "an int"),
}


@functools.cache
def _signature(function: Function) -> inspect.Signature:
    return inspect.signature(function)


@functools.cache
def _parameters(function: Function) -> frozenset[str]:
    try:
        return frozenset(_signature(function).parameters)
    except ValueError:  # pybind11's functions have no signature.
        return frozenset()


@functools.lru_cache(maxsize=1024)
def _renaming(function: Function, keywords: tuple[str, ...]) -> dict[str, str]:
    """The name under which `function` gets each keyword. Hints that it lacks are left out."""
    own, names = _parameters(function), {}
    for key in keywords:
        if key in own:
            names[key] = key
        elif key not in _HINTS:
            taken = {*keywords, *names.values()}
            names[key] = next((x for x in GROUPS.get(key, ()) if x in own - taken), key)
    return names


def _is_signature_mismatch(error: BaseException) -> bool:
    """True if Python could not match the arguments to the parameters."""
    return isinstance(error, TypeError) and getattr(error.__traceback__, "tb_next", None) is None


class Spelling:
    """Calls `function`, which has PyTorch's parameters, under the name `name`.

    Args:
        numpy_form: Plait's own function of that name.
        is_fallback: The spelling gets only the calls that `numpy_form` refused. For a call that is
            not PyTorch's either, it returns `NotImplemented`, so that the first error stands.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        numpy_form: Function | None = None,
        *,
        is_method: bool = False,
        is_fallback: bool = False,
        draws: bool = False,
    ) -> None:
        self._name, self._function, self._numpy_form = name, function, numpy_form
        self._is_method, self._is_fallback, self._draws = is_method, is_fallback, draws

    def entry(self) -> Function:
        """The function to install."""
        function = self._function

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except (TypeError, AttributeError) as error:
                if not _is_signature_mismatch(error):
                    self._check_types(args, kwargs)
                    raise
                problem = str(error)
            return self._retry(call, problem, args, kwargs)

        def call_again(*args: Any, **kwargs: Any) -> Any:
            return self._retry(function, "", args, kwargs)

        return call_again if self._is_fallback and function is self._numpy_form else call

    def _retry(self, call: Function, problem: str, args: Arguments, kwargs: Keywords) -> Any:
        if self._name in _DIFFERING and ("axis" in kwargs or "keepdims" in kwargs):
            return self._as_numpy(args, kwargs)
        if self._draws and "generator" in kwargs:
            with drawing_from(kwargs.pop("generator")):
                return self._call_either_form(call, args, kwargs)
        if "out" in kwargs and not self._is_method:
            out = kwargs.pop("out")
            return _written(self._call_either_form(call, args, kwargs), out)
        renamed = {new: kwargs[old] for old, new in _renaming(self._function, (*kwargs,)).items()}
        if renamed.keys() != kwargs.keys():
            return self._call_either_form(call, args, renamed)
        if self._is_fallback and not self._has_torch_keyword(kwargs):
            return NotImplemented
        raise TypeError(f"{self._signature_text()} {problem.partition('() ')[2]}")

    def _call_either_form(self, call: Function, args: Arguments, kwargs: Keywords) -> Any:
        result = call(*args, **kwargs)
        if result is NotImplemented and self._numpy_form is not None:
            return self._numpy_form(*args, **kwargs)
        return result

    def _as_numpy(self, args: Arguments, kwargs: Keywords) -> Any:
        if "dim" in kwargs or "keepdim" in kwargs:
            raise TypeError(
                f"{self._name}: axis= and keepdims= give NumPy's result, and dim= and keepdim= "
                "give PyTorch's, which differs; use one pair"
            )
        if self._is_fallback or self._numpy_form is None:
            return NotImplemented
        return self._numpy_form(*args, **kwargs)

    def _has_torch_keyword(self, kwargs: Keywords) -> bool:
        """Whether the call has a keyword that only PyTorch's form takes."""
        if self._numpy_form is None or not kwargs or self._function is self._numpy_form:
            return False
        return bool(kwargs.keys() & _parameters(self._function) - _parameters(self._numpy_form))

    def _signature_text(self) -> str:
        parameters = list(_signature(self._function).parameters.values())[self._is_method :]
        bare = [each.replace(annotation=each.empty) for each in parameters]
        return f"{self._name}{inspect.Signature(bare)}"

    def _check_types(self, args: Arguments, kwargs: Keywords) -> None:
        """Names the argument behind an error, if its type is the cause."""
        signature = _signature(self._function)
        given = dict(zip(signature.parameters, args, strict=False)) | kwargs
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                return
            kinds, words = _WANTED.get(parameter.annotation, (object, ""))
            if name in given and not isinstance(value := given[name], kinds):
                found = "None" if value is None else type(value).__name__
                raise TypeError(f"{self._name}: '{name}' must be {words}, not {found}") from None


def _written(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if not isinstance(result, Tensor) or not isinstance(out, Tensor):
        raise TypeError("out must be a tensor, and the function must return one")
    return in_place.write(result, out)


def either(first: Function, second: Function) -> Function:
    """`first`, but `second` gets the calls that do not fit its parameters."""

    @functools.wraps(first)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return first(*args, **kwargs)
        except TypeError as error:
            if not _is_signature_mismatch(error):
                raise
            refusal = error.with_traceback(None)
        if (result := second(*args, **kwargs)) is NotImplemented:
            raise refusal
        return result

    return call


def refusing_bare_axis(name: str, spelling: Function) -> Function:
    """Raises for `x.max(1)`, and leaves `x.max((0, 1))` to NumPy's form."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 2 or kwargs or isinstance(args[1], Tensor):
            return spelling(*args, **kwargs)
        if not isinstance(axis := args[1], int | np.integer):
            return NotImplemented
        raise TypeError(
            f"x.{name}({axis}) differs between NumPy and PyTorch; write x.{name}(axis={axis}) for "
            f"the values, or x.{name}(dim={axis}) for the values and their indices"
        )

    return call


def taking_inplace(function: Callable[..., Tensor]) -> Function:
    """`function`, with PyTorch's `inplace` as a further parameter."""

    def call(input: Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Tensor:
        if args and len(args) == len(_signature(function).parameters):
            args, inplace = args[:-1], args[-1]
        if inplace:
            return in_place.overwrite_in_one_pass(function, input, *args, **kwargs)
        return function(input, *args, **kwargs)

    return call
