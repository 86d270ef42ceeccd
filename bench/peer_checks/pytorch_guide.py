"""Runs what docs/from-pytorch.md says, in both libraries. It exits non-zero if that is untrue."""

import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from _same_spellings import differing_calls

import plait

GUIDE = (Path(__file__).parents[2] / "docs" / "from-pytorch.md").read_text()
DIFFERENCES = GUIDE.split("## The same spelling, another result\n")[1].split("\n## ")[0]


def as_lists(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [as_lists(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def evaluate(code: str, library: Any) -> Any:
    x, i = library.asarray([[1.0, 5.0, 2.0], [4.0, 0.0, 6.0]]), library.asarray([[2], [0]])
    names = {library.__name__: library, "lib": library, "F": library.nn.functional}
    return as_lists(eval(code, names | {"x": x, "i": i}))


def agree(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b)


def check_table() -> Iterator[tuple[str, bool]]:
    for line in DIFFERENCES.splitlines():
        if not line.startswith("| `"):
            continue
        call, theirs, ours, remedy = (cell.strip(" `") for cell in line.split("|")[1:5])
        for library, said in (torch, theirs), (plait, ours):
            found = evaluate(call, library)
            yield f"{call} in {library.__name__}", agree(found, evaluate(said, library))
        if remedy:
            yield remedy, agree(evaluate(remedy, plait), evaluate(theirs, plait))


def check_completeness() -> Iterator[tuple[str, bool]]:
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", DIFFERENCES))))
    for name, call in differing_calls():
        yield f"the guide mentions {call}", name.removesuffix("_") in named


def check_remarks() -> Iterator[tuple[str, bool]]:
    for library, shares, slopes in (torch, True, [[1, 0]]), (plait, False, [[0.5, 0.5]]):
        for write in (
            "x.numpy()[0] = 1",
            "a = x.numpy(); lib.asarray(a)[0] = 1; x = a",
            "lib.positive(x)[0] = lib.real(x)[0] = lib.conj(x)[0] = 1",
            "x[lib.tensor(0)].fill_(1)",
        ):
            names = {"lib": library, "x": library.zeros(1)}
            exec(write, names)
            yield f"{write} in {library.__name__}", (names["x"].item() == 1) == shares
        x = library.zeros(1)
        library.flip(x, [0])[0] = 1
        yield f"flip in {library.__name__}", (x.item() == 1) != shares
        x = library.ones((1, 2), requires_grad=True)
        library.max(x, 1)[0].sum().backward()
        yield f"ties in {library.__name__}", x.grad.tolist() == slopes


def check_weights() -> Iterator[tuple[str, bool]]:
    theirs, ours = (
        nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).eval() for nn in (torch.nn, plait.nn)
    )
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file(theirs.state_dict(), path := Path(folder, "model.safetensors"))
        ours.load_state_dict(plait.load(path))
    x = torch.randn((1, 2, 4, 4))
    found = ours(plait.asarray(x.numpy())).tolist()
    yield "weights", np.allclose(theirs(x).tolist(), found, atol=1e-5)


def main() -> None:
    warnings.simplefilter("ignore")
    for example in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL):
        exec(example, {})
    claims = dict([*check_table(), *check_completeness(), *check_remarks(), *check_weights()])
    print(f"{sum(claims.values())} of {len(claims)} claims hold")
    if untrue := [claim for claim, holds in claims.items() if not holds]:
        sys.exit("Untrue: " + "; ".join(untrue))


if __name__ == "__main__":
    main()
