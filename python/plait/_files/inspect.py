"""`plait inspect`."""

from __future__ import annotations

import argparse
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import plait
from plait._files import reading
from plait._files.reading import Kind

_LONGEST_VALUE = 100
# The letters that start a safetensors dtype, such as "BF16" or "F8_E4M3".
_DTYPE_PREFIXES = {"BOOL": "bool", "BF": "bfloat", "F": "float", "I": "int", "U": "uint"}

# A name, a dtype and a shape.
_Entry = tuple[str, str, Sequence[int]]


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a model, weights, a checkpoint or records")
    reading.add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    """Summarises a model, a file of weights or a checkpoint. It runs no code from the file.

    The status is 1 if the file is damaged, or is a model that Plait cannot import.
    """

    def show() -> None:
        for line in _describe(options.file, options):
            print(reading.printable(line), flush=True)

    return reading.reporting_errors("inspect", show)


def _describe(path: Path, options: argparse.Namespace) -> Iterator[str]:
    kind = reading.kind_of(path)
    reading.check_model_options(kind, options)
    yield f"{path}: {kind.value}, {path.stat().st_size:,} bytes"
    if kind is Kind.GRAPH:
        yield plait.Graph.load(path).summary()
    elif kind is Kind.ONNX:
        yield from _onnx_model(path, dict(options.shape))
    elif kind is Kind.SYMBOL:
        latest = max(reading.weights_for(path, options), default=None)
        yield f"Weights: {latest or 'none found'}"
        yield plait.mxnet.load(path, latest, shapes=dict(options.shape)).summary()
    elif kind is Kind.PARAMS:
        tensors = plait.mxnet.load_params(path)
        yield from _table([(name, x.dtype.name, x.shape) for name, x in tensors.items()])
    elif kind is Kind.TORCH:
        yield from _table(list(_nested_entries(plait.load(path), "", set())))
    elif kind is Kind.RECORDS:
        yield f"{len(plait.data.RecordIO(path, raw=True)):,} records"
    elif kind is Kind.CHECKPOINT:
        yield from _checkpoint(path)
    else:
        yield from _settings(plait.load_metadata(path).items())
        yield from _table(_header_entries(path))


def _settings(pairs: Iterable[tuple[str, Any]]) -> Iterator[str]:
    for name, value in pairs:
        text = " ".join(repr(value).split())
        yield f"{name} = {text[:_LONGEST_VALUE]}{'...' * (len(text) > _LONGEST_VALUE)}"


def _table(entries: list[_Entry]) -> Iterator[str]:
    width = min(max((len(name) for name, _, _ in entries), default=0), _LONGEST_VALUE)
    for name, dtype, shape in entries:
        yield f"  {name:{width}}  {dtype:8}  {tuple(shape)}"
    elements = sum(math.prod(shape) for _, _, shape in entries)
    yield f"  Tensors: {len(entries):,}. Elements: {elements:,}."


def _nested_entries(value: Any, name: str, seen: set[int]) -> Iterator[_Entry]:
    if isinstance(value, plait.Tensor):
        yield name, value.dtype.name, value.shape
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            path = f"{name}.{key!s:.200}" if name else f"{key!s:.200}"
            yield from _nested_entries(item, path, seen)


def _header_entries(path: Path) -> list[_Entry]:
    """The entries of a safetensors header that `load_metadata` has checked. No tensor is read."""
    with path.open("rb") as file:
        text = file.read(int.from_bytes(file.read(8), "little"))
    # The core's parser takes a zero byte for the end.
    header = json.loads(text.partition(b"\0")[0])
    header.pop("__metadata__", None)
    return [(name, _dtype_name(each["dtype"]), each["shape"]) for name, each in header.items()]


def _dtype_name(code: str) -> str:
    for prefix, name in _DTYPE_PREFIXES.items():
        if code.startswith(prefix):
            return name + code.removeprefix(prefix)
    return code


def _checkpoint(path: Path) -> Iterator[str]:
    values, metadata = plait.load_checkpoint(path), plait.load_metadata(path)
    yield f"Its checksum holds. Format: {metadata['plait_checkpoint']}. Ranks: {metadata['ranks']}."
    yield from _settings(values.items())
    entries: defaultdict[str, list[_Entry]] = defaultdict(list)
    for name, dtype, shape in _header_entries(path):
        if name.startswith("objects/") and not name.endswith("/(structure)"):
            owner, _, key = name.removeprefix("objects/").partition("/")
            entries[owner].append((key, dtype, shape))
    for owner in json.loads(metadata["objects"]):
        if owner in values or owner.startswith("("):
            continue
        yield f"{owner}:"
        yield from _table(entries[owner])


def _onnx_model(path: Path, shapes: dict[str, Any]) -> Iterator[str]:
    """Yields the file's own metadata first, which is useful even if the import then fails."""
    _ = plait.onnx.load  # If onnx is missing, this raises and says how to install it.
    import onnx
    from google.protobuf.message import DecodeError

    from plait.onnx._import.model import Model

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError(f"'{path}' is cut short or damaged") from None
    opsets = ", ".join(f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opset_import)
    producer = f"{model.producer_name} {model.producer_version}".strip() or "unknown"
    yield f"Producer: {producer}. Opsets: {opsets}."
    counts = Counter(node.op_type for node in model.graph.node).most_common()
    yield "Operators: " + ", ".join(f"{name} {count}" for name, count in counts)
    source = Model(path, model)
    yield source.build(source.declared_inputs(shapes, {})).summary()
