"""Runs the programs in programs/, which are in PyTorch's usual style, in both libraries.

Only their imports change. Each runs once as it is, and once with NumPy's draws in place of the
library's, where its losses and its final weights must agree. Run it with PYTHONPATH=python.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import plait


@contextlib.contextmanager
def numpy_draws(library: Any) -> Iterator[None]:
    source = np.random.default_rng(0)

    def like(draw: Any, shape: Any) -> Any:
        return library.tensor(draw(tuple(shape)), dtype=library.float32)

    def pick(weights: Any) -> Any:
        return (weights.detach().log() - (-like(source.random, weights.shape).log()).log()).argmax(
            -1
        )

    def dropout(x: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return x * (like(source.random, x.shape) >= p) / (1 - p) if training else x

    with (
        mock.patch.multiple(
            library,
            rand=lambda *shape, **_: like(source.random, shape),
            randn=lambda *shape, **_: like(source.standard_normal, shape),
            randn_like=lambda x: like(source.standard_normal, x.shape),
            multinomial=lambda weights, _: pick(weights)[..., None],
        ),
        mock.patch.object(library.nn.functional, "dropout", dropout),
        mock.patch.object(
            library.distributions.Categorical, "sample", lambda self: pick(self.probs)
        ),
    ):
        yield


def load(path: Path, library: Any) -> dict[str, Any]:
    source = re.sub(
        r"^(import|from) plait", rf"\1 {library.__name__}", path.read_text(), flags=re.M
    )
    names: dict[str, Any] = {}
    exec(compile(source, path, "exec"), names)
    return names


def largest_difference(path: Path) -> float:
    theirs, ours = load(path, torch), load(path, plait)
    if not np.isfinite(ours["train"](ours["Model"]())).all():
        return np.inf
    torch.manual_seed(0)
    their_model, our_model = theirs["Model"](), ours["Model"]()
    our_model.load_state_dict({key: x.numpy() for key, x in their_model.state_dict().items()})
    outcomes = []
    for library, program, model in (torch, theirs, their_model), (plait, ours, our_model):
        with numpy_draws(library):
            losses = program["train"](model)
        weights = [x.cpu().numpy().ravel() for x in model.state_dict().values()]
        outcomes.append(np.concatenate([losses, *weights]))
    return float(np.max(abs(outcomes[0] - outcomes[1]) / np.maximum(abs(outcomes[0]), 1)))


def main() -> None:
    paths = sorted((Path(__file__).parent / "programs").glob("*.py"))
    differences = {path.stem: largest_difference(path) for path in paths}
    for name, difference in differences.items():
        print(f"{name:20}{difference:.1e}")
    sys.exit(not all(each < 1e-4 for each in differences.values()))


if __name__ == "__main__":
    main()
