"""Shards, PyTorch's files, dtypes that Plait lacks, and what loading costs."""

import collections
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from support.processes import run_python
from support.torch_files import Call, Storage, archive_entries, archive_of, torch_bytes, view

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(4)
SIX = Storage(A.ravel())
for_both_formats = pytest.mark.parametrize("is_old", [False, True], ids=["zip", "old"])


def plain(value):
    if isinstance(value, plait.Tensor | np.ndarray):
        return value.dtype.name, value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "model.pt").write_bytes(data)
        return plait.load(tmp_path / "model.pt")

    return load


@for_both_formats
def test_a_training_checkpoint_of_pytorch(load, is_old):
    model = collections.OrderedDict(
        a=A, turned=A.T, b=B, flags=B > 1, empty=A[:0], one=A[1, 1, ...]
    )
    saved = {"model": model, "state": {0: [A.astype("f2"), (None, 1e-3)]}, "name": "é", "n": 2**70}
    assert plain(load(torch_bytes(saved, is_old))) == plain(saved)


@for_both_formats
def test_views_of_one_storage(load, is_old):
    whole = view(SIX, 0, (2, 3), (3, 1))
    saved = [whole, Call("torch._utils._rebuild_parameter", (whole, True, {}))]
    saved += view(SIX, 1, (2,), (3,)), view(SIX, 4, (2, 1, 2), (0, 2**62, 1))
    first, tied, column, repeated = load(torch_bytes(saved, is_old))
    assert tied is first and first.tolist() == A.tolist()
    assert (column.tolist(), repeated.tolist()) == ([1, 4], [[[4, 5]]] * 2)


@for_both_formats
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Call("argparse.Namespace", ()), "holds 'argparse.Namespace', which is neither"),
        (Call("torch._utils._rebuild_sparse_tensor", ()), "_rebuild_sparse_tensor"),
        (Call("torch.ComplexFloatStorage"), "ComplexFloatStorage"),
        (Call("torch.uint16"), "holds torch.uint16"),
        (SIX, "a bare storage"),
        ({(1, 2): 3}, "a tuple as a key"),
        (view(SIX, 1, (2, 3), (3, 1)), "past the end of its storage"),
        (view(SIX, 5, (2,), (-1,)), "damaged"),
        (view(SIX, 0, (2**20, 2**20), (0, 0)), "far more than the file's"),
        (view(Storage(B, 2**40), 0, (2**40,), (1,)), "missing|truncated"),
        (view(SIX, 0, (2,), (1,), Call("torch.uint32"), {"neg": True}), "negated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_tensor_or_a_plain_container_is_refused(load, value, message, is_old):
    with pytest.raises(ValueError, match=rf"model\.pt.*({message})"):
        load(torch_bytes({"weight": A, "other": value}, is_old))


@for_both_formats
def test_nothing_is_run(load, tmp_path, is_old):
    with pytest.raises(ValueError, match=r"holds 'os\.mkdir'"):
        load(torch_bytes([Call("os.mkdir", (str(tmp_path / "marker"),))], is_old))
    assert not (tmp_path / "marker").exists()


@for_both_formats
def test_every_truncation_is_refused(load, is_old):
    data = torch_bytes({"a": A, "b": B}, is_old)
    for length in range(4, len(data)):
        with pytest.raises(ValueError, match="truncated"):
            load(data[:length])


def test_odd_archives_and_pickles(load):
    entries, cycle, wide = archive_entries([A]), [], []
    cycle.append(cycle)
    for data, message in [
        (archive_of(entries, zipfile.ZIP_DEFLATED), "compressed"),
        (archive_of(entries | {"byteorder": b"big"}), "little-endian"),
        (archive_of({"data.pkl": pickle.dumps(cycle)}), "in a cycle"),
        (archive_of({"data.pkl": b"]" + b"\x85" * 100_000 + b"."}), "nest over"),
        (archive_of({"data.pkl": b"\x8e" + struct.pack("<Q", 2**50)}), "truncated"),
        (archive_of({"a.npy": b""}), "not written by torch.save"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(data)
    for _ in range(60):
        wide = [wide, wide]
    loaded = load(archive_of({"data.pkl": pickle.dumps([wide, {1, "a"}, b"\xff"], 4)}))
    assert loaded[0][0] is loaded[0][1] and loaded[1:] == [{1, "a"}, b"\xff"]


def safetensors_bytes(code, shape, data):
    header = json.dumps({"x": {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}})
    return struct.pack("<Q", len(header)) + header.encode() + data


@pytest.mark.parametrize(
    ("code", "name", "element_type"),
    [
        ("F8_E4M3", "float8_e4m3fn", TensorProto.FLOAT8E4M3FN),
        ("F8_E5M2", "float8_e5m2", TensorProto.FLOAT8E5M2),
        ("F8_E4M3FNUZ", "float8_e4m3fnuz", TensorProto.FLOAT8E4M3FNUZ),
        ("F8_E5M2FNUZ", "float8_e5m2fnuz", TensorProto.FLOAT8E5M2FNUZ),
        ("F8_E8M0", "float8_e8m0fnu", TensorProto.FLOAT8E8M0),
        ("U16", "uint16", TensorProto.UINT16),
        ("U32", "uint32", TensorProto.UINT32),
    ],
)
def test_dtypes_that_plait_lacks_are_widened(load, code, name, element_type):
    data = np.arange(256, dtype=np.uint8)
    stored = data.view(helper.tensor_dtype_to_np_dtype(element_type))
    expected = stored.astype(np.int64 if code[0] == "U" else np.float32)
    in_torch = view(Storage(data), 0, stored.shape, (1,), Call(f"torch.{name}"))
    for file in safetensors_bytes(code, stored.shape, data.tobytes()), torch_bytes({"x": in_torch}):
        np.testing.assert_array_equal(load(file)["x"].numpy(), expected, strict=True)


def test_uint64_loads_if_int64_holds_it(load):
    assert load(safetensors_bytes("U64", [], struct.pack("<Q", 2**63 - 1)))["x"].item() == 2**63 - 1
    with pytest.raises(ValueError, match=r"'x'.*int64 cannot"):
        load(safetensors_bytes("U64", [], struct.pack("<Q", 2**63)))


def write_shards(folder, stem, suffix):
    names = {key: f"{stem}-0000{n}-of-00002.{suffix}" for n, key in enumerate("ba", 1)}
    for (key, name), array in zip(names.items(), (B, A), strict=True):
        if suffix == "bin":
            (folder / name).write_bytes(torch_bytes({key: array}))
        else:
            plait.save({key: array}, folder / name)
    (index := folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"weight_map": names}))
    return index


@pytest.mark.parametrize(("stem", "suffix"), [("model", "safetensors"), ("pytorch_model", "bin")])
def test_shards_by_their_index_or_their_folder(tmp_path, stem, suffix):
    index, expected = write_shards(tmp_path, stem, suffix), plain({"a": A, "b": B})
    assert plain(plait.load(index)) == plain(plait.load(tmp_path)) == expected
    assert list(plait.load(index)) == ["a", "b"]
    index.unlink()
    assert plain(plait.load(tmp_path)) == expected
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(ValueError, match="1 of 2 shards"):
        plait.load(tmp_path)


def test_a_folder_must_leave_no_doubt(tmp_path):
    with pytest.raises(FileNotFoundError, match="no weight file"):
        plait.load(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    for name in "first", "second":
        plait.save({name: A}, tmp_path / f"{name}.safetensors")
    with pytest.raises(ValueError, match=r"pass one of first\.safetensors, second"):
        plait.load(tmp_path)
    plait.save({"b": B}, tmp_path / "model.safetensors")
    assert list(plait.load(tmp_path)) == ["b"]


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({"a": "../other"}, "outside its folder"),
        ({"a": "gone"}, "'gone' is missing"),
        ({"a": "model-00001-of-00002.safetensors"}, "has no tensor 'a'"),
        ({"a": 1}, "weight_map"),
        ([], "weight_map"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, places, message):
    index = write_shards(tmp_path, "model", "safetensors")
    index.write_text(json.dumps({"weight_map": places}))
    with pytest.raises((ValueError, FileNotFoundError), match=rf"index\.json.*{message}"):
        plait.load(index)


def large_state():
    return {f"{n}.weight": np.full((1024, 1024), n, np.float32) for n in range(6)}


@pytest.mark.parametrize("is_torch", [False, True])
def test_a_large_file_loads_with_one_tensor_to_spare_and_no_draws(tmp_path, is_torch):
    path = tmp_path / "weights"
    path.write_bytes(torch_bytes(large_state())) if is_torch else plait.save(large_state(), path)
    outcome = run_python(f"""
        import plait
        from plait import nn
        with plait.profile():
            layers = [nn.Linear(1024, 1024, bias=False) for _ in range(5)]
            model = nn.Sequential(nn.Embedding(1024, 1024, padding_idx=0), *layers)
            peaks = []
            for _ in range(2):
                model.load_state_dict(plait.load({str(path)!r}))
                peaks.append(plait.memory_stats().peak_bytes >> 22)
                values = [p[3, 4].item() for p in model.parameters()]
                assert values == list(range(6))
        print(peaks)
    """)
    assert outcome.stdout.endswith("[6, 7]\n"), outcome.stderr
    assert "assign" in outcome.stdout and "rand" not in outcome.stdout


def test_a_large_files_tensors_are_those_that_it_had_when_it_was_loaded(tmp_path):
    plait.save(large_state(), path := tmp_path / "weights")
    kept = plait.load(path)
    plait.save(dict(zip(kept, reversed(large_state().values()), strict=True)), path)
    kept["1.weight"] += 1
    assert (kept["1.weight"][0, 0].item(), kept["3.weight"].mean().item()) == (2, 3)
    overwritten = plait.load(path)
    assert overwritten["0.weight"][0, 0].item() == 5
    os.truncate(path, path.stat().st_size + 1)
    assert overwritten["0.weight"][0, 0].item() == 5
    with pytest.raises(OSError, match=r"weights.*'1\.weight'.*overwritten after it was loaded"):
        overwritten["1.weight"].sum()
    layer = plait.nn.Linear(1024, 1024, bias=False)
    with pytest.raises(OSError, match="overwritten after it was loaded"):
        layer.load_state_dict({"weight": overwritten["1.weight"]})
    assert 0 < layer.weight.abs().max().item() < 0.04


def test_forked_processes_share_what_was_loaded(tmp_path):
    plait.save(large_state(), path := tmp_path / "weights")
    outcome = run_python(f"""
        import plait
        state = plait.load({str(path)!r})
        list(plait.data.DataLoader(range(1), num_workers=1))
        print(plait.memory_stats().allocated_bytes >> 22)
    """)
    assert outcome.stdout == "6\n", outcome.stderr
