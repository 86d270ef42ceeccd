"""Converts lines of PyTorch with `from_torch`, and compares their values and gradients in float64.

The graphs have free lengths, and are called with other lengths than the example's. Arguments
choose the lines that contain them.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from _torch_cases import CASES

import plait

SEQUENCE = {0: "batch", 1: "length"}
FREE_DIMS = dict.fromkeys("xypim", SEQUENCE) | {"image": {0: "batch", 2: "height", 3: "width"}}
TOLERANCES = {"float64": 1e-7, "float32": 1e-5, "float16": 1e-3, "bfloat16": 1e-2}


def without_grad(function: Callable[[], Any]) -> Any:
    with torch.no_grad():
        return function()


class Line(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, line: str) -> None:
        super().__init__()
        *steps, last = line.split("; ")
        self.code = compile("\n".join([*steps, f"result = {last}"]), line[:30], "exec")

    def forward(self, **inputs: Any) -> list[Any]:
        names = {"torch": torch, "F": torch.nn.functional, "math": math, **inputs}
        names |= {"without_grad": without_grad, "len": lambda x: x.shape[0]}
        exec(self.code, names)
        results: list[Any] = torch.utils._pytree.tree_leaves(names["result"])
        return results


def draw(batch: int, length: int, height: int, width: int) -> dict[str, Any]:
    shape = batch, length, 4
    return {
        "x": torch.randn(shape).double(),
        "y": torch.randn(shape).double(),
        "p": torch.rand(shape).double() * 0.9 + 0.05,
        "i": torch.randint(4, shape[:2]),
        "m": torch.rand(shape) > 0.5,
        "image": torch.randn(batch, 4, height, width).double(),
        "w": torch.randn(4, 4).double(),
    }


def run(library: Any, model: Any, inputs: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """The dtype and the values of each result, and of its gradient for each input."""
    tensors = {name: library.asarray(x.numpy().copy()) for name, x in inputs.items()}
    leaves = {name: x.requires_grad_() for name, x in tensors.items() if x.dtype.is_floating_point}
    found = {}
    for place, result in enumerate(model(**tensors)):
        dtype = str(result.dtype).rpartition(".")[2]
        wide = result.double()
        found[f"result {place}"] = dtype, wide.detach().numpy()
        slopes = [None] * len(leaves)
        if wide.requires_grad:
            weights = library.asarray(
                np.asarray(np.random.default_rng(place).normal(size=wide.shape))
            )
            slopes = library.autograd.grad(
                (wide * weights).sum(), [*leaves.values()], retain_graph=True, allow_unused=True
            )
        for (name, x), slope in zip(leaves.items(), slopes, strict=True):
            values = np.zeros(x.shape) if slope is None else slope.numpy()
            found[f"result {place}'s gradient for {name}"] = dtype, values
    return found


def faults_of(line: str) -> list[str]:
    torch.manual_seed(0)
    model, inputs = Line(line), draw(3, 9, 8, 11)
    wanted = run(torch, model, inputs)
    try:
        found = run(plait, plait.from_torch(model, **draw(2, 7, 6, 9), free_dims=FREE_DIMS), inputs)
    except (ValueError, RuntimeError, TypeError) as error:
        return [f"refused: {error}"]
    tolerance = TOLERANCES["float32"] if "float()" in line or "half()" in line else 0
    faults = []
    for name, (dtype, values) in wanted.items():
        limit = max(tolerance, TOLERANCES.get(dtype, 0))
        our_dtype, ours = found[name]
        if (our_dtype, ours.shape) != (dtype, values.shape):
            faults.append(f"WRONG: {name} is {our_dtype} {ours.shape}, not {dtype} {values.shape}")
        elif not np.allclose(ours, values, limit, limit, equal_nan=True):
            faults.append(f"WRONG: {name} is off by {np.abs(ours - values).max():.1e}")
    return faults


def main() -> None:
    lines = [line for line in CASES if any(part in line for part in sys.argv[1:] or [""])]
    failures = 0
    for line in lines:
        if faults := faults_of(line):
            failures += 1
            print(line, *faults, sep="\n    ", flush=True)
    print(f"{len(lines) - failures} of {len(lines)} lines agree")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
