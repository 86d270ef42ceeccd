"""Writes files as `torch.save` does, with no PyTorch. `bench/peer_checks` has the real thing."""

import collections
import io
import pickle
import pickletools
import struct
import zipfile
from typing import NamedTuple

import numpy as np

STORAGES = {"f4": "Float", "f8": "Double", "f2": "Half", "i8": "Long", "u1": "Byte", "b1": "Bool"}


class Call(NamedTuple):
    """A call of a function by its dotted name, or with no arguments the name itself."""

    name: str
    arguments: tuple | None = None


class Storage(NamedTuple):
    elements: np.ndarray
    claimed: int | None = None


def view(storage, offset, shape, strides, *more):
    arguments = storage, offset, shape, strides, False, collections.OrderedDict(), *more
    return Call(f"torch._utils._rebuild_tensor_v{3 if more else 2}", arguments)


def _pickled(root, storages, is_old):
    def opcodes(value):
        if isinstance(value, np.ndarray):
            strides = tuple(step // value.itemsize for step in value.strides)
            value = view(Storage(value.ravel("K")), 0, value.shape, strides)
        if isinstance(value, Storage):
            key, _ = storages.setdefault(id(value), (str(len(storages)), value))
            kind = Call(f"torch.{STORAGES[value.elements.dtype.str[1:]]}Storage")
            fields = "storage", kind, key, "cuda:0", value.claimed or value.elements.size
            return opcodes(fields + (None,) * is_old) + pickle.BINPERSID
        if isinstance(value, Call):
            name = pickle.GLOBAL + "{}\n{}\n".format(*value.name.rsplit(".", 1)).encode()
            return name + (b"" if value.arguments is None else opcodes(value.arguments) + b"R")
        if isinstance(value, dict):
            is_plain = type(value) is dict
            start = pickle.EMPTY_DICT if is_plain else opcodes(Call("collections.OrderedDict", ()))
            items = b"".join(opcodes(each) for item in value.items() for each in item)
            return start + pickle.MARK + items + pickle.SETITEMS
        if isinstance(value, list | tuple):
            items = pickle.MARK + b"".join(map(opcodes, value))
            return b"]" + items + pickle.APPENDS if type(value) is list else items + pickle.TUPLE
        return pickletools.optimize(pickle.dumps(value, 2))[2:-1]

    return b"\x80\x02" + opcodes(root) + pickle.STOP


def archive_of(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(f"model/{name}", data)
    return stream.getvalue()


def archive_entries(root):
    storages = {}
    entries = {"data.pkl": _pickled(root, storages, False), "byteorder": b"little"}
    return entries | {f"data/{key}": each.elements.tobytes() for key, each in storages.values()}


def torch_bytes(root, is_old=False):
    if not is_old:
        return archive_of(archive_entries(root))
    storages = {}
    head = [pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
    body = [_pickled(root, storages, True), pickle.dumps([k for k, _ in storages.values()], 2)]
    for _, each in storages.values():
        body += struct.pack("<q", each.claimed or each.elements.size), each.elements.tobytes()
    return b"".join(head + body)
