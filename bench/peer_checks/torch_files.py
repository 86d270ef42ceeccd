"""Reads files that `torch.save` wrote, and trains a model that PyTorch exported as ONNX.

It exits non-zero on a difference from PyTorch.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import plait
import plait.onnx

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
]
# PyTorch cannot read these back from its old format.
WIDENED = [
    *("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


def assert_same(ours: Any, theirs: Any) -> None:
    if isinstance(theirs, torch.Tensor):
        values = ours.astype(plait.float64).numpy()
        np.testing.assert_array_equal(values, theirs.detach().double().numpy(), strict=True)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key, item in theirs.items():
            assert_same(ours[key], item)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def check_files(folder: Path) -> None:
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)(torch.randn(2, 2, 4, 4)).sum().backward()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.step()
    x, marked = torch.rand(4, 6) * 50, torch.ones(2)
    marked.note = "an attribute"
    for is_zip in True, False:
        saved = {
            "model": model.state_dict(),
            "parameters": list(model.parameters()),
            "optimizer": optimizer.state_dict(),
            "schedule": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
            "views": [x.T, x[1:, ::2], x[0].expand(3, 6), x[2, 3], x[:0], marked],
            "dtypes": {name: x.to(getattr(torch, name)) for name in DTYPES + WIDENED * is_zip},
            "plain": (x.shape, {1, 2}, b"\0\xff", b"", None, 1.5, 2**80),
        }
        for protocol in 2, 4:
            options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
            torch.save(saved, folder / "file.pt", **options)
            assert_same(plait.load(folder / "file.pt"), saved)
    for value, name in (model, "Sequential"), (argparse.Namespace(), "Namespace"):
        torch.save(value, folder / "file.pt")
        with np.testing.assert_raises_regex(ValueError, name):
            plait.load(folder / "file.pt")


def check_shards(folder: Path) -> None:
    config = transformers.GPT2Config(vocab_size=99, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(folder / "shards", max_shard_size="20KB")
    assert len(list(folder.glob("shards/*.safetensors"))) > 1
    untied = {key: x for key, x in model.state_dict().items() if key != "lm_head.weight"}
    assert_same(plait.load(folder / "shards"), untied)


class Masked(torch.nn.Module):  # type: ignore[misc]
    """It pads as TensorFlow's "same" does, by a width that follows the input's."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.rand(1, 3, 1))
        self.register_buffer("mask", torch.tensor([[1.0], [0], [1], [1]]))
        self.conv, self.norm = torch.nn.Conv1d(3, 4, 3, 2), torch.nn.BatchNorm1d(4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        length = torch.as_tensor(x.shape[2]) if not torch.jit.is_tracing() else x.shape[2]
        width = (((length / 2).ceil() - 1) * 2 + 3 - length).clamp(min=0).long()
        x = torch.nn.functional.pad(x - self.mean, (width // 2, width - width // 2))
        return self.norm(self.conv(x)).relu() * self.mask


def check_training(folder: Path, opset: int, mode: Any) -> None:
    model = Masked()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            *(model, (torch.randn(2, 3, 8),), folder / "model.onnx"),
            dynamo=False,
            opset_version=opset,
            do_constant_folding=False,
            input_names=["x"],
            dynamic_axes={"x": {0: "batch", 2: "length"}},
            training=mode,
        )
    graph = plait.onnx.load(folder / "model.onnx").train()
    # Exporting for training moves PyTorch's statistics.
    state = {key: torch.from_numpy(x.numpy()) for key, x in graph.state_dict().items()}
    assert model.load_state_dict(state, strict=False).missing_keys == []
    ours, theirs = (
        plait.optim.SGD(graph.parameters(), 0.1),
        torch.optim.SGD(model.parameters(), 0.1),
    )
    for length in 7, 10, 9:
        x = torch.randn(5, 3, length)
        for optimizer, y in (ours, graph(plait.asarray(x.numpy()))), (theirs, model(x)):
            optimizer.zero_grad()
            (y * y).mean().backward()
            optimizer.step()
    found = graph.eval()(plait.asarray(x.numpy())).numpy()
    np.testing.assert_allclose(found, model.eval()(x).detach().numpy(), atol=1e-5)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        check_files(Path(name))
        check_shards(Path(name))
        for opset in 11, 17:
            for mode in torch.onnx.TrainingMode.EVAL, torch.onnx.TrainingMode.TRAINING:
                check_training(Path(name), opset, mode)
    print("PyTorch's files and exports agree")
