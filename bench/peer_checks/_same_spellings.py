"""Finds the calls that both libraries accept, and answer differently."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import plait

ARRAYS = {
    "x": np.array([[1.5, -2.25, 0.5, 1.5], [-0.75, 3.0, 2.0, 0.0]], "float32"),
    "q": np.array([[4, 1, -2], [1, 3, 1], [-2, 1, 5]], "float32"),
    "z": np.sin(np.arange(24, dtype="float32") ** 2).reshape(2, 3, 4),
    "v": np.array([-1, 0.5, 1.75, 2], "float32"),
    "w": np.array([np.nan, np.inf, -np.inf, -0.0], "float32"),
    "d": np.array(2.5),
    "n": np.array([[-7, 0, 5, 5], [3, -1, 8, 2]]),
    "k": np.array([1, 0, 0, 1]),
    "b": np.array([3, 0, 200, 1], "uint8"),
    "m": np.array([True, False, True, False]),
}
ARGUMENTS = """x; q; z; v; w; d; n; k; b; m; x, 1; z, -1; v, 2; n, 2; x, 0.5; n, 0.5; x, True;
x, 0, 1; z, 1, 2; x, 1, True; v, 2, 0; x, (0, 1); x, [1, 3], 1; v, [1, 3]; x, x; q, q; v, v; x, v;
v, w; w, v; n, k; k, k; x, k; x, m; m, m; b, k; x, 1, k; x, k, 1; x, x, x; m, v, v; [x, x];
[v, v], 0; 3; 2, 3; (2, 3); (2,), 1; 0, 1, 3; 0.0, 1.0, 0.3; x, dim=1; z, dim=1, keepdim=True;
x, 2, dim=1; x, 0, 1.5; x * 0; x * 0, 2"""
# These draw, leave memory unset, or act on more than their arguments.
SKIPPED = re.compile(
    r"_.*|[A-Z].*|set_.*|.*rand.*|.*seed|.*_state|.*empty.*|new|(normal|uniform|exponential|bernoulli)_?"
    r"|multinomial|poisson|binomial|save|load|compile|.*grad.*|inference_mode|autocast|backward"
    r"|register_.*|cuda|pin_memory|device"
)


def summary(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [summary(each) for each in value]
    if isinstance(value, torch.Tensor | plait.Tensor):
        return str(value.dtype).split(".")[1], value.double().numpy()
    return "python", np.asarray(value, "float64")


def agree(a: Any, b: Any) -> bool:
    if isinstance(a, list) or isinstance(b, list):
        return type(a) is type(b) and len(a) == len(b) and all(map(agree, a, b))
    is_alike = (a[0], a[1].shape) == (b[0], b[1].shape)
    return is_alike and np.allclose(a[1], b[1], rtol=1e-3, atol=1e-4, equal_nan=True)


def result(code: str, library: Any, of_gradients: bool = False) -> Any:
    """None if the library refuses the call."""
    arrays = {name: ARRAYS[name] for name in re.findall(r"\b[a-z]\b", code) if name in ARRAYS}
    tracked = [name for name in arrays if of_gradients and name in "xqzv"]
    values = {name: library.tensor(x, requires_grad=name in tracked) for name, x in arrays.items()}
    try:
        found = eval(code, {"lib": library, **values})
        if not of_gradients:
            return summary(found)
        first = found[0] if isinstance(found, tuple | list) else found
        return summary(library.autograd.grad(first.sin().sum(), [values[x] for x in tracked]))
    except Exception:
        return None


def calls() -> Iterator[tuple[str, str]]:
    owners = {"lib.": (plait, torch), "lib.linalg.": (plait.linalg, torch.linalg)}
    for prefix, (ours, theirs) in (owners | {"": (plait.Tensor, torch.Tensor)}).items():
        for name in sorted({*dir(ours)} & {*dir(theirs)}):
            if SKIPPED.fullmatch(name) or not callable(getattr(ours, name)):
                continue
            for arguments in map(str.strip, ARGUMENTS.split(";")):
                first, _, rest = arguments.partition(", ")
                if prefix:
                    yield name, f"{prefix}{name}({arguments})"
                elif first[0] in ARRAYS:
                    yield name, f"({first}).{name}({rest})"


def differing_calls() -> Iterator[tuple[str, str]]:
    """The name of the function or method, and the call."""
    for name, code in calls():
        for of_gradients in False, True:
            ours = result(code, plait, of_gradients)
            theirs = None if ours is None else result(code, torch, of_gradients)
            if theirs is not None and not agree(ours, theirs):
                yield name, f"the gradient of {code}" if of_gradients else code
                break
