"""Times saving, loading and starting, beside PyTorch. Run it with a Python that has both."""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import plait
from compare import print_table

Action = Callable[[], object]
Pair = tuple[Action, Action]


def median_ms(pair: Pair, rounds: int) -> list[float]:
    """The two take turns, after one call each to warm up."""
    times: list[list[float]] = [[], []]
    for _ in range(rounds + 1):
        for action, own in zip(pair, times, strict=True):
            start = time.perf_counter()
            action()
            plait.synchronize()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own[1:]) for own in times]


def weight_files(path: Path) -> Pair:
    def round_trip(weights: dict[str, Any], save: Any, load: Any) -> None:
        save(weights, path)
        for x in load(path).values():
            x.sum().item()
        path.unlink()

    peer = importlib.import_module("safetensors.torch")
    ours = {str(i): plait.randn((1024, 1024)) for i in range(16)}
    theirs = {str(i): torch.randn(1024, 1024) for i in range(16)}
    return (
        partial(round_trip, ours, plait.save, plait.load),
        partial(round_trip, theirs, peer.save_file, peer.load_file),
    )


def trained(library: Any, layers: int, width: int) -> dict[str, Any]:
    """A model and its AdamW, which has moments and no gradients."""
    model = library.nn.Sequential(*(library.nn.Linear(width, width) for _ in range(layers)))
    optimizer = library.optim.AdamW(model.parameters())
    model(library.ones((1, width))).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer}


def checkpoints(folder: Path, layers: int, width: int) -> tuple[Pair, Pair]:
    """Saving and loading."""
    ours, theirs = trained(plait, layers, width), trained(torch, layers, width)
    our_path, their_path = folder / "plait.ckpt", folder / "torch.pt"

    def torch_save() -> None:
        torch.save({name: each.state_dict() for name, each in theirs.items()}, their_path)

    def torch_load() -> None:
        for name, state in torch.load(their_path).items():
            theirs[name].load_state_dict(state)

    return (
        (partial(plait.save_checkpoint, our_path, **ours), torch_save),
        (partial(plait.load_checkpoint, our_path, **ours), torch_load),
    )


def python(*arguments: str) -> Action:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def tasks(folder: Path) -> dict[str, Pair]:
    script = folder / "empty.py"
    script.touch()
    save_large, load_large = checkpoints(folder, layers=8, width=1024)
    save_many, load_many = checkpoints(folder, layers=500, width=8)
    return {
        "Save 64 MiB as safetensors, load, sum and delete": weight_files(folder / "w.safetensors"),
        "Save a checkpoint of 96 MiB": save_large,
        "Load the checkpoint of 96 MiB": load_large,
        "Save a checkpoint of 1,000 small parameters": save_many,
        "Load the 1,000 parameters": load_many,
        "Import the package": (python("-c", "import plait"), python("-c", "import torch")),
        "Run an empty script as two ranks": (
            python("-m", "plait", "launch", "-n", "2", str(script)),
            python("-m", "torch.distributed.run", "--nproc-per-node=2", str(script)),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="/dev/shm", help="where to write the files")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for name, pair in tasks(Path(folder)).items():
            ours, theirs = median_ms(pair, args.rounds)
            rows.append([name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}"])
    print_table(["Task", "Plait, ms", "PyTorch, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
