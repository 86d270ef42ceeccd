"""Feeds our parsers seeded mutations of files that they wrote, under a cap on memory.

A parser may accept a file, or raise an error that names it. Anything else is printed as a finding.
Checksums are put right after some mutations, so that those reach the code behind them.

    PYTHONPATH=python:tests python -m support.fuzz_files FORMAT COUNT [FIRST_SEED]
"""

import collections
import contextlib
import io
import json
import random
import re
import resource
import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

import plait
import plait.mxnet
from plait import nn, optim
from support import torch_files
from support.mxnet_files import dense_record, params_bytes, sparse_record

SPARE_BYTES = 512 << 20
EDGES = [0, 1, 2, 3, 7, 64, 65, 255, 2**16, 2**24, 2**29 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32]
EDGES += [2**40, 2**62, 2**63 - 1, 2**63, 2**64 - 1, -1, -2, -(2**31), -(2**63)]
ODD_JSON = [*EDGES, 10**30, None, True, 0.5, 1e308, float("nan"), "", "0", "O", "U3", "\0", "é"]
ODD_JSON += [[], [[]], {}, [0, 0], [1] * 65, {"tensor": "0"}, {"tuple": []}, {"dict": [[1, 2]]}]
DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]


def mutate_bytes(rng, data, within=None):
    """`within` bounds where the changes start, to aim them at a header."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        place, kind = rng.randrange(min(within or len(data), len(data)) + 1), rng.randrange(8)
        if kind < 2:
            data[place : place + 1] = bytes([rng.randrange(256)])
        elif kind == 2 and place < len(data):
            data[place] ^= 1 << rng.randrange(8)
        elif kind < 5:
            width = rng.choice([4, 8])
            place -= place % rng.choice([1, 4])
            data[place : place + width] = (rng.choice(EDGES) % 256**width).to_bytes(width, "little")
        elif kind == 5:
            del data[place : place + rng.choice([1, 4, 16, len(data)])]
        else:
            start = rng.randrange(len(data) + 1)
            piece = data[start : start + rng.choice([1, 4, 8, 64])]
            data[place : place + (len(piece) if kind == 6 else 0)] = piece
    return bytes(data)


def mutate_json(rng, value):
    """Replaces, drops or repeats one part."""
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD_JSON)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value, kind = value.copy(), rng.random()
    if kind < 0.08:
        del value[key]
    elif kind < 0.12 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = mutate_json(rng, value[key])
    return value


def mutate_safetensors(rng, data):
    (length,) = struct.unpack_from("<Q", data)
    header, rest, kind = data[8 : 8 + length], data[8 + length :], rng.randrange(4)
    if kind == 0:
        return mutate_bytes(rng, data, rng.choice([8, None]))
    if kind == 1:
        header = mutate_bytes(rng, header)
    else:
        header = json.dumps(mutate_json(rng, json.loads(header))).encode()
    return struct.pack("<Q", len(header)) + header + rest


def safetensors_trials(path):
    shapes = [(), (3,), (2, 0), (2, 3)] * 2
    tensors = {name: np.ones(shape, name) for name, shape in zip(DTYPES, shapes, strict=True)}
    plait.save(tensors, path, {"format": "pt"})
    original = path.read_bytes()

    def trial(rng):
        path.write_bytes(data := mutate_safetensors(rng, original))
        loaded = plait.load(path)
        plait.load_metadata(path)
        try:
            theirs = safetensors.deserialize(data)
        except safetensors.SafetensorError:
            theirs = []
        for name, entry in theirs:
            ours = loaded[name]
            assert list(ours.shape) == entry["shape"]
            if entry["dtype"] in ("U16", "U32", "U64"):
                stored = np.frombuffer(entry["data"], f"u{int(entry['dtype'][1:]) // 8}")
                assert ours.flatten().tolist() == stored.tolist()
            elif ours.dtype == plait.bool:
                assert ours.sum().item() == np.count_nonzero(list(entry["data"]))
            elif ours.size and ours.dtype != plait.bfloat16:
                assert ours.numpy().tobytes() == entry["data"]

    return trial


def seal_checkpoint(path, arrays, metadata):
    crc = 0
    for text in (each for pair in sorted(metadata.items()) for each in pair):
        crc = zlib.crc32(text.encode() + b"\0", crc)
    for name, array in sorted(arrays.items()):
        own = zlib.crc32(f"{name}:{array.dtype}{array.shape}".encode() + array.tobytes())
        crc = zlib.crc32(struct.pack("<I", own), crc)
    trailer = np.frombuffer(struct.pack("<I", crc), np.uint8)
    path.write_bytes(safetensors.numpy.save(arrays | {"trailer": trailer}, metadata))


def mutate_state(rng, arrays, metadata):
    arrays, metadata, kind = dict(arrays), dict(metadata), rng.randrange(12)
    name = rng.choice([key for key in arrays if kind > 4 or key.endswith("(structure)")])
    array = arrays[name]
    if kind <= 4:
        text = json.dumps(mutate_json(rng, json.loads(array.tobytes())))
        arrays[name] = np.frombuffer(text.encode(), np.uint8)
    elif kind == 5:
        del arrays[name]
    elif kind == 6:
        arrays[rng.choice([name + "0", name[:-1], name.rpartition("/")[0]])] = arrays.pop(name)
    elif kind == 7:
        arrays[name] = array.astype(rng.choice(DTYPES))
    elif kind == 8:
        arrays[name] = np.ones(rng.choice([(), (0,), (1,), (2,), (2, 2)]), array.dtype)
    elif kind == 9:
        key = rng.choice(list(metadata))
        metadata[key] = json.dumps(mutate_json(rng, json.loads(metadata[key])))
    elif array.size:
        arrays[name] = array = array.copy()
        odd = rng.choice([*EDGES, np.nan, np.inf])
        array.flat[rng.randrange(array.size)] = np.array(odd).astype(array.dtype)
    return arrays, metadata


def checkpoint_trials(path):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    optimizer = optim.AdamW(model.parameters())
    rows = plait.data.ArrayDataset(np.arange(24, dtype=np.float32).reshape(8, 3))
    objects = {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.lr_scheduler.StepLR(optimizer, 2),
        "scaler": plait.amp.GradScaler(),
        "loader": plait.data.DataLoader(rows, 2, shuffle=True),
        "generator": np.random.default_rng(0),
        "shuffler": random.Random(0),
        "notes": {"best": plait.ones((2,)), "history": [1.5, (2, "a")]},
    }

    def train():
        optimizer.zero_grad()
        model(plait.randn((4, 3))).sum().backward()
        optimizer.step()
        objects["schedule"].step()
        next(iter(objects["loader"]), None)
        random.random(), np.random.random(), objects["generator"].random()

    def snapshot():
        plait.save_checkpoint(scratch := path.with_suffix(".now"), **objects)
        return scratch.read_bytes()

    train()
    plait.save_checkpoint(start := path.with_suffix(".start"), **objects)
    at_start = start.read_bytes()
    train()
    plait.save_checkpoint(path, **objects, step=3, best=np.arange(3), extra={"a": None})
    original, expected, metadata = path.read_bytes(), snapshot(), plait.load_metadata(path)
    arrays = safetensors.numpy.load(original)
    del arrays["trailer"]
    seal_checkpoint(path, arrays, metadata)
    plait.load_checkpoint(path, **objects)

    def trial(rng):
        plait.load_checkpoint(start, **objects)
        if is_sealed := rng.random() < 0.8:
            with np.errstate(all="ignore"):
                seal_checkpoint(path, *mutate_state(rng, arrays, metadata))
        else:
            path.write_bytes(mutate_safetensors(rng, original))
        try:
            plait.load_checkpoint(path, **objects)
        except ValueError:
            assert snapshot() == at_start, "a refused checkpoint changed something"
            raise
        assert is_sealed or snapshot() == expected, "a damaged checkpoint was accepted"
        # A setting that no run could have, such as a negative decay, may be refused on use.
        with contextlib.suppress(ValueError):
            train()
        plait.synchronize()

    return trial


def graph_trials(path):
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Dropout(), nn.Linear(8, 3), nn.Softmax(1)),
    )
    plait.trace(model, plait.ones((2, 1, 6, 6)), free_dims={0: "batch"}).save(path)
    original = path.read_bytes()
    (length,) = struct.unpack_from("<Q", original, 16)

    def trial(rng):
        if rng.random() < 0.2:
            path.write_bytes(mutate_bytes(rng, original, rng.choice([24, None])))
        else:
            text = mutate_bytes(rng, original[24 : 24 + length])
            lengths = struct.pack("<IQ", zlib.crc32(text), len(text))
            path.write_bytes(original[:12] + lengths + text + original[24 + length :])
        plait.Graph.load(path).summary()

    return trial


def record_io_trials(path):
    magic, records, lines = struct.pack("<I", 0xCED7230A), b"", []
    for key, kind in enumerate(["PNG", "JPEG", "PNG"]):
        Image.new("RGB", (4, 3), (key, 9, 200)).save(image := io.BytesIO(), kind)
        record = struct.pack(f"<If16x{key}f", key, 1, *range(key)) + image.getvalue()
        lines.append(f"{key}\t{len(records)}\n")
        # The last record is in two parts, as if its ids held the magic number.
        for flag, part in [(1, record[:8]), (3, record[12:])] if key == 2 else [(0, record)]:
            records += magic + struct.pack("<I", flag << 29 | len(part)) + part
            records += bytes(-len(part) % 4)
    index = "".join(lines).encode()

    def trial(rng):
        kind = rng.randrange(4)
        path.write_bytes(mutate_bytes(rng, records, rng.choice([40, None])) if kind else records)
        path.with_suffix(".idx").write_bytes(index if kind else mutate_bytes(rng, index))
        if kind > 1:
            path.with_suffix(".idx").unlink()
        dataset = plait.data.RecordIO(path, np.asarray, raw=rng.random() < 0.2)
        for position in range(len(dataset)):
            dataset[position]

    return trial


def params_trials(path):
    arrays = {"arg:w": np.ones((2, 3), np.float32), "aux:n": np.arange(3), "e": np.ones((0, 2))}
    rows = sparse_record((4, 2), np.ones((2, 2)), np.array([0, 3]))
    compressed = sparse_record((2, 3), np.ones(3), np.array([0, 1, 3]), np.array([2, 0, 1]))
    samples = [params_bytes([rows, compressed])] * 3 + [
        params_bytes([dense_record(each, layout) for each in arrays.values()], list(arrays))
        for layout in ("legacy", "v1", "v2", "v3")
    ]
    for save in np.savez, np.savez_compressed:
        save(archive := io.BytesIO(), **arrays)
        samples.append(archive.getvalue())
    for version in (1, 0), (2, 0):
        np.lib.format.write_array(alone := io.BytesIO(), arrays["arg:w"], version)
        samples.append(alone.getvalue())
    for sample in samples:
        path.write_bytes(sample)
        plait.mxnet.load_params(path)

    def trial(rng):
        path.write_bytes(mutate_bytes(rng, rng.choice(samples)))
        plait.mxnet.load_params(path)

    return trial


def torch_trials(path):
    shared = torch_files.Storage(np.arange(24, dtype=np.uint8))
    root = {
        "model": collections.OrderedDict(w=np.ones((2, 3), np.float32).T, n=np.arange(3)),
        "views": [
            torch_files.view(shared, 2, (3, 2), (4, 1)),
            torch_files.view(shared, 1, (4,), (2,), torch_files.Call("torch.uint16")),
        ],
        "plain": (1.5, None, "a", b"b", {2}, torch_files.Call("torch.Size", ((1, 2),))),
    }
    entries = torch_files.archive_entries(root)
    samples = [torch_files.torch_bytes(root, is_old) for is_old in (False, True)]
    for sample in samples:
        path.write_bytes(sample)
        plait.load(path)

    def trial(rng):
        if rng.random() < 0.5:
            path.write_bytes(mutate_bytes(rng, rng.choice(samples)))
        else:
            changed = {"data.pkl": mutate_bytes(rng, entries["data.pkl"])}
            path.write_bytes(torch_files.archive_of(entries | changed))
        repr(plait.load(path))

    return trial


FORMATS = {
    "pt": torch_trials,
    "params": params_trials,
    "safetensors": safetensors_trials,
    "checkpoint": checkpoint_trials,
    "graph": graph_trials,
    "rec": record_io_trials,
}


def cap_memory():
    used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, used + SPARE_BYTES))


def main(name, count, first_seed=0):
    """Prints each kind of finding with its first seed, and last the tally as JSON."""
    warnings.simplefilter("ignore")
    tally, seen = collections.Counter(accepted=0, refused=0, findings=0), set()
    with tempfile.TemporaryDirectory() as folder:
        plait.manual_seed(0)
        trial = FORMATS[name](Path(folder, f"sample.{name}"))
        cap_memory()
        for seed in range(first_seed, first_seed + count):
            try:
                trial(random.Random(seed))
                tally["accepted"] += 1
            except Exception as error:
                # A subclass, such as UnicodeDecodeError, was not raised on purpose.
                if type(error) in (ValueError, TypeError, IndexError) and folder in str(error):
                    tally["refused"] += 1
                    continue
                tally["findings"] += 1
                if (kind := re.sub(r"\d+", "", repr(error))[:60]) not in seen:
                    seen.add(kind)
                    print(f"seed {seed}: {error!r:.300}", flush=True)
    print(json.dumps(tally))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
