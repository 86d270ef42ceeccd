"""A whole model: its inputs, its outputs, and the graph between them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import plait
from plait import Graph, Tensor, sym
from plait._C import sym as native
from plait.onnx._format import PARAMETERS_KEY
from plait.onnx._import.node import Choices
from plait.onnx._import.problems import ModelError, Problems, Refusal, raise_any
from plait.onnx._import.reading import Array, TensorReader, dtype_of, read_model
from plait.onnx._import.roles import Roles
from plait.onnx._import.survey import Survey, opsets_of
from plait.onnx._import.values import Constant, Input, Value, ancestors
from plait.onnx._import.walk import Scope, TooLarge, Walk

Source = str | os.PathLike[str] | onnx.ModelProto
Shapes = Mapping[str, Sequence[int | str]]

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Model:
    """A model that has been read and surveyed. Graphs are built from it.

    If `source` is a path whose file the caller has parsed already, `parsed` is the result.
    """

    def __init__(self, source: Source, parsed: onnx.ModelProto | None = None) -> None:
        if isinstance(source, onnx.ModelProto):
            self._path, self.proto, self._title = None, source, "the model"
        else:
            self._path = Path(source)
            self.proto = read_model(self._path) if parsed is None else parsed
            self._title = str(self._path)
        if not self.proto.graph.output or not self.proto.opset_import:
            reason = "it lacks outputs or an opset, so it is truncated or not an ONNX model"
            raise ModelError(self._title, [reason])
        graph = self.proto.graph
        # Early models list their weights among their inputs.
        weights = {each.name for each in graph.initializer}
        self.inputs = {each.name: each for each in graph.input if each.name not in weights}
        self._problems = Problems()
        self._reader = TensorReader(self._path)
        self._functions = Survey(self.proto, self._reader, self._problems).functions
        for kind, values in ("input", self.inputs.values()), ("output", graph.output):
            for each in values:
                try:
                    if kind == "input" or each.type.WhichOneof("value"):
                        _dtype_of(each)
                except Refusal as refusal:
                    self._problems.add(f"the {kind} {each.name!r}: {refusal}")

    def check(self) -> None:
        """Raises for what can be seen to be wrong without shapes."""
        raise_any(self._problems, self._title)

    def declared_inputs(self, shapes: Shapes, values: Mapping[str, Any]) -> dict[str, Value]:
        if unknown := [name for name in [*shapes, *values] if name not in self.inputs]:
            raise ValueError(f"onnx.load: {unknown} are not among the inputs, {list(self.inputs)}")
        dims = _DimNames([each for name, each in self.inputs.items() if name not in shapes])
        inputs: dict[str, Value] = {}
        for name, declared in self.inputs.items():
            try:
                dtype = _dtype_of(declared)
                if name in values:
                    inputs[name] = Constant(name, dtype, plait.asarray(values[name], dtype).numpy())
                else:
                    shape = shapes[name] if name in shapes else dims.shape_of(declared)
                    inputs[name] = Input(name, sym.var(name, shape, dtype))
            except (Refusal, ValueError, TypeError, OverflowError) as refusal:
                self._problems.add(f"the input {name!r}: {refusal}")
        return inputs

    def example_inputs(self, examples: Mapping[str, Array]) -> dict[str, Value]:
        return {
            name: Input(name, sym.var(name, array.shape, _dtype_of(self.inputs[name])), array)
            for name, array in examples.items()
        }

    def build(self, inputs: Mapping[str, Value], is_backend: bool = False) -> Graph:
        choices = Choices(is_backend, follows_mode=not is_backend)
        try:
            return self._build(inputs, choices)
        except ModelError:
            if not choices.has_clamped_slice:
                raise
        # What follows the slice needs its full length, so a shorter input was never valid.
        return self._build(inputs, Choices(is_backend, not is_backend, clamps_slices=False))

    def _build(self, inputs: Mapping[str, Value], choices: Choices) -> Graph:
        graph, problems = self.proto.graph, self._problems.copy()
        notes = {each.key: each.value for each in self.proto.metadata_props}
        listed = set(notes[PARAMETERS_KEY].split("\n")) if PARAMETERS_KEY in notes else None
        walk = Walk(
            self._reader, problems, self._functions, len(graph.node), choices, Roles(graph), listed
        )
        scope = Scope(walk, opsets_of(self.proto.opset_import))
        try:
            with np.errstate(all="ignore"):
                scope.values.update({**scope.initializers(graph), **inputs})
                scope.run(graph.node)
        except TooLarge as error:
            problems.add(str(error))
        except MemoryError:
            problems.add("it does not fit in memory")
        outputs = [value for each in graph.output if (value := scope.values.get(each.name))]
        raise_any(problems, self._title)
        try:
            for declared, value in zip(graph.output, outputs, strict=True):
                if declared.type.WhichOneof("value") and _dtype_of(declared) != value.dtype:
                    raise ValueError(
                        f"the output {declared.name!r} is declared as {_dtype_of(declared)}, but "
                        f"is {value.dtype}"
                    )
            parts = native.build(
                _symbols_of(outputs, walk.clamped),
                [each.symbol for each in inputs.values() if isinstance(each, Input)],
                [each.name for each in graph.output],
                native.Packing.SINGLE if len(outputs) == 1 else native.Packing.TUPLE,
            )
            return Graph._of(parts).train(choices.is_for_training)
        except (ValueError, TypeError) as error:
            raise ModelError(self._title, [str(error)]) from None


def _symbols_of(outputs: list[Value], checked: list[Value]) -> list[Tensor]:
    """A graph drops what its outputs do not need, so the first output is tied to `checked`."""
    needed = ancestors(outputs, lambda _: True)
    first, *others = (each.symbol for each in outputs)
    if spare := [each.symbol[None][:0] for each in checked if each not in needed]:
        nothing = [each.detach().reshape((0,)).astype(first.dtype) for each in spare]
        first = plait.concat([first.reshape((first.size,)), *nothing]).reshape(first.shape)
    return [first, *others]


def _dtype_of(declared: onnx.ValueInfoProto) -> plait.DType:
    kind = declared.type.WhichOneof("value")
    if kind != "tensor_type":
        raise Refusal(f"it has the type {kind}, but only tensors are supported")
    return dtype_of(declared.type.tensor_type.elem_type)


class _DimNames:
    """Gives free dimensions names that Plait takes."""

    def __init__(self, inputs: list[onnx.ValueInfoProto]) -> None:
        written = [str(dim.dim_param) for each in inputs for dim in each.type.tensor_type.shape.dim]
        self._plain = set(filter(_NAME.fullmatch, written))
        self._names = {name: name for name in self._plain}
        self._taken = set(self._plain)

    def shape_of(self, declared: onnx.ValueInfoProto) -> list[int | str]:
        if not declared.type.tensor_type.HasField("shape"):
            raise Refusal("it has no shape; give one in `shapes`")
        return [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else self._name(str(dim.dim_param).strip("?"), f"{declared.name}_{axis}")
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
        ]

    def _name(self, written: str, spare: str) -> str:
        if self._is_formula(written):
            return written
        written = written or spare
        if written not in self._names:
            name = re.sub(r"^(?=\d)|\W", "_", written, flags=re.ASCII)
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[written] = name
        return self._names[written]

    def _is_formula(self, written: str) -> bool:
        """As in "past + length" over other axes' names, or "16*h"."""
        names = set(_NAME.findall(written))
        is_multiple = re.fullmatch(r"\d+ ?\* ?\w+", written)
        if not names or not (names <= self._plain or is_multiple):
            return False
        try:
            native.parse_dim(written)
        except ValueError:
            return False
        return True
