"""Converts timm's and transformers' architectures with `from_torch`, and trains both forms.

Each takes three steps of SGD, the last one compiled, and is then saved, loaded and evaluated. No
batch has the example's size. The reference is PyTorch in float64. In float32, Plait may be a few
times as far from it as PyTorch is. Arguments name the architectures to run.
"""

import copy
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _architectures import ARCHITECTURES, Architecture, Batch

import plait

# The number of samples, and how far the free lengths exceed the example's.
EXAMPLE = 2, 0
TRAINING = (5, 1), (4, 2), (6, 1)
EVALUATION = (3, 3), (1, 1)
DRIFT_FACTOR = 5
FLOORS = {"losses": 1e-5, "weights": 1e-4, "buffers": 1e-5, "outputs": 1e-5}

Arrays = dict[str, np.ndarray[Any, Any]]


def array(x: Any) -> np.ndarray[Any, Any]:
    return np.array(x.detach().numpy(), np.float64)


def tensors_of(outputs: Any, path: str = "") -> Arrays:
    if isinstance(outputs, Mapping):
        parts = (tensors_of(each, f"{path}.{name}") for name, each in outputs.items())
        return {name: x for part in parts for name, x in part.items()}
    return {path: array(outputs)} if hasattr(outputs, "detach") else {}


def loss_of(outputs: Any) -> Any:
    """The model's own loss, or else one that every element of its first output affects."""
    first = outputs[0] if isinstance(outputs, Mapping) else outputs
    return first if first.ndim == 0 else ((first - 1) ** 2).mean()


def train(library: Any, model: Any, batches: list[Batch]) -> dict[str, Arrays]:
    optimizer = library.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(batch: Batch) -> Any:
        optimizer.zero_grad()
        loss = loss_of(model(**batch))
        loss.backward()
        optimizer.step()
        return loss

    model.train()
    steps = [step, step, plait.compile(step) if library is plait else step]
    losses = {str(i): array(each(batches[i])) for i, each in enumerate(steps)}
    state = {name: array(x) for name, x in model.state_dict().items()}
    weights = {name: state.pop(name) for name, _ in model.named_parameters(remove_duplicate=False)}
    return {"losses": losses, "weights": weights, "buffers": state}


def evaluate(model: Any, batches: list[Batch]) -> Arrays:
    model.eval()
    return tensors_of({i: model(**batch) for i, batch in enumerate(batches)})


def converted(batch: Batch, dtype: Any) -> Batch:
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in batch.items()}


def run_in_torch(model: Any, batches: list[Batch], dtype: Any) -> dict[str, Arrays]:
    model, batches = copy.deepcopy(model).to(dtype), [converted(each, dtype) for each in batches]
    return train(torch, model, batches) | {"outputs": evaluate(model, batches[len(TRAINING) :])}


def run_in_plait(graph: plait.Graph, batches: list[Batch]) -> dict[str, Arrays]:
    batches = [{name: plait.asarray(x.numpy()) for name, x in each.items()} for each in batches]
    results = train(plait, graph, batches)
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder, "model.plait"))
        loaded = plait.Graph.load(Path(folder, "model.plait"))
    return results | {"outputs": evaluate(loaded, batches[len(TRAINING) :])}


def size_of(x: np.ndarray[Any, Any]) -> float:
    return float(np.sqrt(np.mean(x**2)))


def error(found: Arrays, wanted: Arrays, start: Arrays) -> float:
    """That of the worst tensor. A weight's is relative to how far training moved it."""
    if {name: x.shape for name, x in found.items()} != {k: x.shape for k, x in wanted.items()}:
        return np.inf
    sizes = {name: size_of(x - start.get(name, 0)) for name, x in wanted.items()}
    # Some weights, such as the bias of attention's keys, move by no more than they round.
    least = 1e-2 * np.mean(list(sizes.values())) if start else 1e-6
    gaps = (size_of(found[name] - x) / (sizes[name] + least) for name, x in wanted.items())
    return float(np.max([0, *gaps]))


def check(name: str, architecture: Architecture) -> bool:
    torch.manual_seed(0)
    dtype = architecture.dtype
    model = architecture.make().to(dtype)
    with torch.no_grad():
        # Zeros at the ends of residual branches would hide what those compute.
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    start = {key: array(x) for key, x in model.named_parameters(remove_duplicate=False)}
    example, *batches = (
        converted(architecture.batch(*sizes), dtype) for sizes in (EXAMPLE, *TRAINING, *EVALUATION)
    )

    began = time.perf_counter()
    graph = plait.from_torch(model, **example)
    seconds = time.perf_counter() - began
    ours = run_in_plait(graph, batches)
    reference = run_in_torch(model, batches, torch.float64)
    theirs = reference if dtype == torch.float64 else run_in_torch(model, batches, dtype)

    frozen = [
        {key for key, x in each.named_parameters() if not x.requires_grad}
        for each in (model, graph)
    ]
    agrees = frozen[0] == frozen[1] and len([*model.parameters()]) == len([*graph.parameters()])
    model.load_state_dict(graph.state_dict())
    loaded_back = {key: array(x) for key, x in model.state_dict().items()}
    agrees &= error(loaded_back, ours["weights"] | ours["buffers"], {}) == 0
    report = []
    for part, floor in FLOORS.items():
        origin = start if part == "weights" else {}
        found, drift = (error(each[part], reference[part], origin) for each in (ours, theirs))
        agrees &= found <= max(floor, DRIFT_FACTOR * drift)
        report.append(f"{part} {found:.0e} ({drift:.0e})")
    print(
        f"{name:<13}{seconds:4.1f} s  {'  '.join(report)}  {'ok' if agrees else 'WRONG'}",
        flush=True,
    )
    return agrees


def main() -> None:
    names = sys.argv[1:] or list(ARCHITECTURES)
    print("The time to convert, and Plait's errors, with PyTorch's in brackets")
    failed = []
    for name in names:
        try:
            if not check(name, ARCHITECTURES[name]):
                failed.append(name)
        except (ValueError, RuntimeError) as refusal:
            print(f"{name:<13}REFUSED: {refusal}", flush=True)
            failed.append(name)
    print(f"{len(names) - len(failed)} of {len(names)} architectures match")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
