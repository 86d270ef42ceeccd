"""Converts a published PyTorch model in one line, and fine-tunes it in Plait.

    pip install torch timm transformers
    python example/finetune_from_torch.py images
    python example/finetune_from_torch.py text first.txt second.txt

`images` teaches ResNet-18 Fashion-MNIST. `text` teaches DistilBERT which file a line comes from.
With --compare, PyTorch then trains the original on the same batches, through the same loop.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import plait

IMAGE_SIDE = 64
MOST_TOKENS = 32
FEWEST_WORDS = 5

Arrays = dict[str, Any]


@dataclass
class Task:
    """`inputs` gives the model's arguments for the samples at some positions."""

    model: Any
    inputs: Callable[[np.ndarray[Any, Any]], Arrays]
    labels: np.ndarray[Any, Any]
    batch_size: int
    lr: float


def image_task() -> Task:
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10)
    mean, std = (plait.asarray(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    clothes = plait.data.FashionMNIST()

    def inputs(places: np.ndarray[Any, Any]) -> Arrays:
        images = plait.nn.functional.interpolate(
            clothes.images[places], IMAGE_SIDE, mode="bilinear"
        )
        return {"x": ((images - mean) / std).numpy()}

    return Task(model, inputs, clothes.labels.numpy(), batch_size=64, lr=1e-3)


def text_task(files: list[Path]) -> Task:
    import transformers

    name = "distilbert/distilbert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=len(files)
    )
    label_of = {
        line.strip(): label
        for label, file in enumerate(files)
        for line in file.read_text(encoding="utf-8").splitlines()
        if len(line.split()) >= FEWEST_WORDS
    }
    if len(label_of) < 100:
        raise SystemExit(
            f"the files have under 100 different lines of {FEWEST_WORDS} words or more"
        )
    lines = np.array(list(label_of))

    def inputs(places: np.ndarray[Any, Any]) -> Arrays:
        batch = tokenizer(
            lines[places].tolist(), padding=True, truncation=True, max_length=MOST_TOKENS
        )
        return {key: np.array(batch[key]) for key in ("input_ids", "attention_mask")}

    return Task(model, inputs, np.array(list(label_of.values())), batch_size=16, lr=1e-4)


def fine_tune(library: Any, model: Any, task: Task, steps: int, seed: int) -> None:
    """`library` is `plait` or `torch`."""
    draw = np.random.default_rng(seed)
    held_out, rest = np.split(
        draw.permutation(len(task.labels)), [min(len(task.labels) // 4, 2000)]
    )
    order = np.resize(rest, (steps, task.batch_size))

    def tensors(places: np.ndarray[Any, Any]) -> dict[str, Any]:
        return {name: library.tensor(x) for name, x in task.inputs(places).items()}

    def logits(inputs: dict[str, Any]) -> Any:
        outputs = model(**inputs)
        return getattr(outputs, "logits", outputs)

    def step(inputs: dict[str, Any], labels: Any) -> None:
        optimizer.zero_grad()
        library.nn.functional.cross_entropy(logits(inputs), labels).backward()
        optimizer.step()

    optimizer = library.optim.AdamW(model.parameters(), task.lr, fused=True)
    schedule = library.optim.lr_scheduler.OneCycleLR(optimizer, task.lr, total_steps=steps)
    run = plait.compile(step) if library is plait else step
    began = time.perf_counter()
    model.train()
    for places in order:
        run(tensors(places), library.tensor(task.labels[places]))
        schedule.step()
    seconds = time.perf_counter() - began

    model.eval()
    with library.no_grad():
        parts = np.array_split(held_out, len(held_out) // 100 + 1)
        guesses = np.concatenate([logits(tensors(each)).argmax(dim=1).numpy() for each in parts])
    accuracy = np.mean(guesses == task.labels[held_out])
    score = f"{accuracy:.1%} of {len(held_out)}"
    print(f"{library.__name__}: {score} after {steps} steps in {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["images", "text"])
    parser.add_argument("files", nargs="*", type=Path, help="for text, one for each class")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compare", action="store_true", help="train in PyTorch too")
    parser.add_argument("--save", type=Path, help="write the graph, which runs without PyTorch")
    args = parser.parse_args()
    if args.steps < 10:
        parser.error("--steps must be at least 10")
    if len(args.files) < 2 if args.task == "text" else args.files:
        parser.error("text takes at least two files, and images takes none")
    if missing := [str(file) for file in args.files if not file.is_file()]:
        parser.error(f"there are no such files: {missing}")
    torch.manual_seed(args.seed)
    plait.manual_seed(args.seed)
    task = text_task(args.files) if args.task == "text" else image_task()

    began = time.perf_counter()
    graph = plait.from_torch(task.model, **task.inputs(np.arange(2)))
    print(f"Converted in {time.perf_counter() - began:.1f} s: {graph!r}")

    fine_tune(plait, graph, task, args.steps, args.seed)
    if args.save:
        graph.save(args.save)
    if args.compare:
        fine_tune(torch, task.model, task, args.steps, args.seed)


if __name__ == "__main__":
    main()
