"""Reads models and their tensors. Every size is checked before anything of that size is made."""

from __future__ import annotations

import math
import os
from collections import Counter
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import plait
from plait.onnx._format import ELEMENT_TYPES
from plait.onnx._import.problems import ModelError, Refusal

Array = NDArray[Any]

_LARGEST_MESSAGE = 2**31 - 1
_DTYPES: dict[int, plait.DType] = {code: dtype for dtype, code in ELEMENT_TYPES.items()}


def dtype_of(code: int) -> plait.DType:
    if code not in _DTYPES:
        is_named = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if is_named else f"number {code}"
        raise Refusal(f"Plait has no dtype {name}")
    return _DTYPES[code]


def read_model(path: Path) -> onnx.ModelProto:
    """Leaves external data where it is."""
    size = path.stat().st_size
    if not path.is_file():
        raise ModelError(str(path), ["it is not a regular file"])
    if size > _LARGEST_MESSAGE:
        reason = f"it has {size} bytes, but an ONNX file, less its external data, is under 2 GiB"
        raise ModelError(str(path), [reason])
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(str(path), ["it is truncated, damaged or not an ONNX model"]) from None
    except MemoryError:
        raise ModelError(str(path), [f"its {size} bytes do not fit in memory"]) from None
    return model


class TensorReader:
    """Reads the tensors of one model, which lies at `path` if it came from a file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._claimed: Counter[Path] = Counter()
        # By id, the tensors whose own data fits their shape. Protobuf copies the data to measure
        # it, so that is done only once.
        self._measured: dict[int, TensorProto] = {}

    def check(self, tensor: TensorProto) -> None:
        """Call it once for each tensor. It reads no external data."""
        file = self.locate(tensor)
        if file is None:
            self._measured[id(tensor)] = tensor
        else:
            self._claimed[file[0]] += _byte_count(tensor)
            if self._claimed[file[0]] > file[0].stat().st_size:
                raise Refusal("the tensors in its file add up to more than the file holds")

    def read(self, tensor: TensorProto) -> Array:
        """bfloat16 comes as float32."""
        if file := self.locate(tensor):
            stored = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            flat = np.fromfile(file[0], np.uint8, _byte_count(tensor), offset=file[1])
            array = flat.view(stored).reshape(tuple(tensor.dims))
        else:
            array = numpy_helper.to_array(tensor)
        if tensor.data_type == TensorProto.BOOL:
            return np.asarray(array.view(np.uint8) != 0)
        return array.astype(np.float32) if tensor.data_type == TensorProto.BFLOAT16 else array

    def locate(self, tensor: TensorProto) -> tuple[Path, int] | None:
        """The file and offset of external data. Refuses a tensor whose data does not fit it."""
        if id(tensor) in self._measured:
            return None
        dtype_of(tensor.data_type)
        shape = tuple(tensor.dims)
        if len(shape) > 64 or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 59:
            raise Refusal(f"no tensor can have the shape {shape[:65]}")
        needed = _byte_count(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._locate_outside({e.key: e.value for e in tensor.external_data}, needed)
        if tensor.HasField("raw_data"):
            held, unit = len(tensor.raw_data), "bytes"
        else:
            field = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
            held, needed, unit = len(field), math.prod(shape), "values"
        if held != needed:
            raise Refusal(f"its shape {shape} needs {needed} {unit}, but it has {held}")
        return None

    def _locate_outside(self, entries: dict[str, str], needed: int) -> tuple[Path, int]:
        location = entries.get("location", "")
        if self._path is None:
            raise Refusal(f"its data is in {location!r}, so the model must be given by its path")
        outside = Refusal(f"its data is in {location!r}, which is outside the model's folder")
        if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise outside
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
            file = Path(os.path.realpath(self._path.parent / location))
            # In a download cache, the model and its data are links into one folder of blobs.
            folders = self._path.parent.resolve(), self._path.resolve().parent
            if not any(file.is_relative_to(folder) for folder in folders):
                raise outside
            if not file.is_file():
                raise Refusal(f"its data is in {location!r}, which is missing or not a file")
            size = file.stat().st_size
        except (OSError, ValueError) as error:
            raise Refusal(f"its data in {location!r} cannot be found: {error}") from None
        if length != needed or not 0 <= offset <= size - needed:
            raise Refusal(
                f"it needs {needed} bytes, but is given {length} at offset {offset} of "
                f"{location!r}, which has {size}"
            )
        return file, offset


def _byte_count(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
