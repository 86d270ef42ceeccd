import json
import os
import pickle
import resource
import signal
import stat
import struct
import threading
import time
import types

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import plait
from support.devices import ACCELERATOR, DEVICES
from support.processes import IS_STRESS, start_python, wait_until

NUMPY_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.fixture
def arrays():
    values = np.random.default_rng(0).uniform(0, 100, (3, 5))
    made = {
        dtype: (values % 2 > 1 if dtype == "bool" else values).astype(dtype)
        for dtype in NUMPY_DTYPES
    }
    return made | {
        "0-d": np.array(2.5, np.float32),
        "empty": np.zeros((4, 0, 2), np.float32),
        "also empty": np.zeros(0, np.int8),
        "labels": np.array([16_777_217, -(2**63), 2**63 - 1]),
        "special": np.array([np.nan, np.inf, -0.0, 1e-45], np.float32),
        'couche.é/"重み"\n': np.ones(1, np.float32),
        "": np.ones(2, np.uint8),
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        other = np.asarray(found[name])
        assert (other.dtype, other.shape) == (array.dtype, array.shape), name
        assert other.tobytes() == array.tobytes(), name


def write_raw(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_raw(path):
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    return json.loads(contents[8:start]), start, contents[start:]


def entry(shape, offsets, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_the_safetensors_package_reads_our_files(path, arrays):
    plait.save({k: plait.asarray(v) for k, v in arrays.items()}, path, {"époque": "3"})
    assert_same(safetensors.numpy.load_file(path), arrays)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"époque": "3"}


def test_we_read_the_files_of_the_safetensors_package(path, arrays):
    safetensors.numpy.save_file(arrays, path, {"format": "np"})
    assert_same(plait.load(str(path)), arrays)
    assert plait.load_metadata(path) == {"format": "np"}


def test_bfloat16_is_stored_as_its_bits(path):
    plait.save({"x": plait.asarray([1.0, -2.5], dtype=plait.bfloat16)}, path)
    [(_, stored)] = safetensors.deserialize(path.read_bytes())
    assert (stored["dtype"], bytes(stored["data"])) == ("BF16", struct.pack("<2H", 0x3F80, 0xC020))
    loaded = plait.load(path)["x"]
    assert (loaded.dtype, loaded.tolist()) == (plait.bfloat16, [1.0, -2.5])


def test_an_empty_mapping_round_trips(path):
    plait.save({}, path)
    assert plait.load(path) == plait.load_metadata(path) == safetensors.numpy.load_file(path) == {}


@pytest.mark.parametrize("device", ["cpu", "cpu:1", ACCELERATOR])
def test_any_layout_and_device(path, device):
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    x = plait.asarray(base, device=device, requires_grad=True)
    views = {
        "transposed": (x.T, base.T),
        "rows": (x[1:3], base[1:3]),
        "first row": (x[0], base[0]),
        "strided": (x[::-1, ::2], base[::-1, ::2]),
        "broadcast": (plait.broadcast_to(x[1], (3, 6)), np.broadcast_to(base[1], (3, 6))),
    }
    plait.save({name: pair[0] for name, pair in views.items()}, path)
    loaded = plait.load(path, device=device)
    assert_same(loaded, {name: pair[1] for name, pair in views.items()})
    assert all(t.device == x.device and not t.requires_grad for t in loaded.values())


def test_numpy_values_in_any_mapping(path):
    base = np.arange(6, dtype=np.int32).reshape(2, 3)
    values = {"f": np.asfortranarray(base), "be": base.astype(">i4"), "n": np.float64(0.1)}
    plait.save(types.MappingProxyType(values), path)
    assert_same(plait.load(path), {"f": base, "be": base, "n": np.array(0.1)})


def test_tied_tensors_are_both_stored_and_load_apart(path):
    weight = plait.asarray([1.0, 2.0])
    plait.save({"embedding": weight, "head": weight}, path)
    loaded = plait.load(path)
    loaded["head"] += 1
    assert (loaded["embedding"].tolist(), loaded["head"].tolist()) == ([1, 2], [2, 3])


def test_equal_input_gives_equal_bytes(path, arrays):
    plait.save(arrays, path, {"a": "1", "b": "2"})
    first = path.read_bytes()
    plait.save(dict(reversed(plait.load(path).items())), path, {"b": "2", "a": "1"})
    assert path.read_bytes() == first


def test_elements_are_aligned_in_the_file(path, arrays):
    plait.save(arrays, path)
    header, start, _ = read_raw(path)
    for name, array in arrays.items():
        assert (start + header[name]["data_offsets"][0]) % array.itemsize == 0


def test_saving_draws_no_random_numbers(path):
    before = plait.get_random_state()
    plait.save({"x": plait.ones(2)}, path)
    assert plait.get_random_state() == before


@pytest.mark.parametrize("make", [plait.ones, lambda shape: np.ones(shape, np.float32)])
def test_saving_copies_one_tensor_at_a_time(path, make):
    values = {str(i): make((512, 512)) for i in range(8)}
    plait.synchronize()
    plait.empty_cache()
    before = plait.memory_stats().allocated_bytes
    plait.save(values, path)
    assert plait.memory_stats().peak_bytes - before < 2 * 512 * 512 * 4


def test_other_threads_run_during_a_save(path):
    def saw_temporary_file():
        saver = threading.Thread(target=plait.save, args=({"x": np.ones(4_000_000)}, path))
        seen = False
        saver.start()
        while saver.is_alive() and not seen:
            seen = any(name.endswith(".tmp") for name in os.listdir(path.parent))
        saver.join()
        return seen

    # On a busy machine, a whole save may pass before this thread gets a turn.
    wait_until(saw_temporary_file)


@pytest.mark.parametrize(
    ("state", "metadata", "error", "message"),
    [
        ([np.ones(1)], None, TypeError, "state_dict must be a mapping; received list"),
        (types.SimpleNamespace(state_dict=dict), None, TypeError, r"Pass its state_dict\(\)"),
        ({1: np.ones(1)}, None, TypeError, "must be strings; received 1"),
        ({"model": {}}, None, TypeError, "'model': needs a tensor or a NumPy array; received dict"),
        ({"z": np.ones(1, complex)}, None, TypeError, "'z'.*complex128"),
        ({"__metadata__": np.ones(1)}, None, ValueError, "reserves the name"),
        ({}, {"epoch": 3}, TypeError, "'epoch' must be a string; received int"),
    ],
)
def test_save_refuses_bad_arguments(path, state, metadata, error, message):
    with pytest.raises(error, match=message) as caught:
        plait.save(state, path, metadata)
    assert str(path) in str(caught.value)
    assert os.listdir(path.parent) == []


class TestReplacing:
    @pytest.fixture(autouse=True)
    def old_file(self, path):
        plait.save({"x": plait.asarray([1.0])}, path)

    def assert_untouched(self, path):
        assert plait.load(path)["x"].tolist() == [1.0]
        assert os.listdir(path.parent) == [path.name]

    def test_a_full_disk_leaves_the_old_file(self, path):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
        try:
            with pytest.raises(OSError, match="File too large") as caught:
                plait.save({"x": plait.ones(2**20)}, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert str(path) in str(caught.value)
        self.assert_untouched(path)

    def test_a_failed_tensor_leaves_the_old_file(self, path):
        failed = plait.asarray([1], device=ACCELERATOR)
        with pytest.raises(ZeroDivisionError):
            failed //= plait.asarray([0], device=ACCELERATOR)
            failed.item()
        with pytest.raises(ZeroDivisionError, match="tensor 'b'"):
            plait.save({"a": plait.asarray([1]), "b": failed}, path)
        self.assert_untouched(path)

    def test_a_kill_at_any_moment_leaves_a_whole_file(self, path):
        script = """
            import itertools, os, plait
            for step in itertools.count():
                plait.save({k: plait.full(200_000, step) for k in "ab"}, os.environ["WEIGHTS"])
                print(flush=True)
        """
        for delay in np.random.default_rng(0).uniform(0, 0.02, 20 if IS_STRESS else 4):
            with start_python(script, WEIGHTS=str(path)) as child:
                child.stdout.readline()
                time.sleep(delay)
                child.kill()
            assert child.returncode == -signal.SIGKILL
            loaded = plait.load(path)
            assert np.unique([loaded["a"].numpy(), loaded["b"].numpy()]).size == 1

    def test_permissions_are_kept_and_new_files_follow_the_umask(self, path):
        path.chmod(0o664)
        fresh = path.with_name("fresh")
        umask = os.umask(0o027)
        try:
            plait.save({}, path)
            plait.save({}, fresh)
        finally:
            os.umask(umask)
        assert [stat.S_IMODE(p.stat().st_mode) for p in (path, fresh)] == [0o664, 0o640]

    @pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
    def test_a_read_only_file_is_not_replaced(self, path):
        path.chmod(0o444)
        with pytest.raises(OSError, match="Permission denied"):
            plait.save({}, path)
        self.assert_untouched(path)

    @pytest.mark.parametrize("dangling", [False, True])
    def test_links_are_followed(self, path, dangling):
        if dangling:
            path.unlink()
        (path.parent / "links").mkdir()
        (path.parent / "links/best").symlink_to(f"../{path.name}")
        latest = path.parent / "links/latest"
        latest.symlink_to("best")
        plait.save({"x": plait.asarray([2.0])}, latest)
        assert latest.is_symlink()
        assert plait.load(path)["x"].tolist() == [2.0]


@pytest.mark.parametrize("name", ["w" * 255, "poids é.st", os.fsdecode(b"\xff")])
def test_unusual_relative_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=name):
        plait.load(name)
    plait.save({"x": np.ones(1)}, name)
    assert os.listdir() == [name]
    assert plait.load(name)["x"].tolist() == [1.0]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/weights"):
        plait.save({}, tmp_path / "absent/weights")


@pytest.mark.parametrize("call", [plait.load, lambda path: plait.save({}, path)])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkdir, "Is a directory|has no weight file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(path.name), "symbolic links"),
    ],
)
def test_only_regular_files_are_used(path, call, make, message):
    make(path)
    with pytest.raises(OSError, match=message):
        call(path)
    assert os.listdir(path.parent) == [path.name]
    assert not path.is_file()


class MakesMarker:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_are_refused(path, protocol):
    marker = path.with_name("marker")
    path.write_bytes(pickle.dumps(MakesMarker(marker), protocol))
    with pytest.raises(
        ValueError, match=r"holds 'posix\.mkdir'" if protocol >= 2 else "not a safetensors file"
    ):
        plait.load(path)
    assert not marker.exists()


def test_other_files_that_pass_for_weights_are_recognised(path):
    path.write_bytes(pickle.dumps({"weight": [1.5]}))
    with pytest.raises(ValueError, match=r"a pickle, but was not written by torch\.save"):
        plait.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        plait.load(path)


def test_a_header_length_that_starts_like_a_pickle_loads(path):
    write_raw(path, b"{}".ljust(0x0280))
    assert plait.load(path) == {}


def test_what_other_writers_do_is_accepted(path):
    header = {
        "__metadata__": None,
        "late": entry([1], [3, 7]) | {"note": "unaligned"},
        "flags": entry([3], [0, 3], "BOOL"),
    }
    write_raw(path, header, b"\x00\x01\xff" + struct.pack("<f", 1.5))
    assert_same(
        plait.load(path), {"flags": np.array([False, True, True]), "late": np.float32([1.5])}
    )


@pytest.mark.parametrize(
    ("header", "data_bytes", "message"),
    [
        ({"x": entry([2**40], [0, 2**42])}, 4, "truncated: its tensors take 4398046511104 bytes"),
        ({"x": entry([2**40, 2**40], [0, 0])}, 0, "too large"),
        ({"x": entry([0, 2**62, 2**62], [0, 0])}, 0, "too large"),
        ({"x": entry([2**40], [0, 4])}, 4, r"'x': float32 \(1099511627776,\) takes"),
        ({"x": entry([1], [4, 0])}, 4, r"offsets are \(4, 0\)"),
        ({"x": entry([1], [0])}, 4, r"offsets are \(0,\)"),
        ({"x": entry([1], [2**64 - 4, 0])}, 4, "list of sizes"),
        ({"x": entry([-1], [0, 4])}, 4, r"list of sizes, not \[-1\]"),
        ({"x": entry([1.5], [0, 4])}, 4, "list of sizes"),
        ({"x": entry(1, [0, 4])}, 4, "list of sizes"),
        ({"x": entry([1] * 65, [0, 4])}, 4, "at most 64 axes"),
        ({"x": entry([1] * 10_000, [0, 4])}, 4, "'x' is too long"),
        ({"x": entry([1], [0, 1], "F4")}, 1, 'no dtype for "F4"'),
        ({"x": {"dtype": "F32"}}, 0, 'no "shape"'),
        ({"x": entry([1], [0, 4]), "y": entry([1], [0, 4])}, 4, "starts at offset 0"),
        ({"x": entry([1], [4, 8])}, 8, "starts at offset 4"),
        ({"x": entry([1], [0, 4])}, 5, "too long"),
        ({"x": 1}, 0, "'x' is not a JSON object"),
        ({"x": None}, 0, "'x' is not a JSON object"),
        ({"__metadata__": {"epoch": 3}}, 0, "'epoch' must be a string"),
        (b'{"__metadata__":{},"__metadata__":{}}', 0, "twice"),
        (b"[" * 100_000, 0, "not a JSON object"),
        (b'{"x":' * 100_000, 0, "nested too deeply"),
        (b'{"x":{"shape":' + b"[" * 100_000, 0, "nested too deeply"),
        (b'{"x":{"shape":[1e999]}}', 0, "too large"),
        (b'{"\xff":{}}', 0, "not valid JSON"),
        (b"{} x", 0, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_headers_are_refused_before_allocating(path, header, data_bytes, message):
    write_raw(path, header, bytes(data_bytes))
    plait.synchronize()
    plait.empty_cache()
    before = plait.memory_stats().peak_bytes
    with pytest.raises(ValueError, match=message) as caught:
        plait.load(path)
    assert str(path) in str(caught.value)
    assert plait.memory_stats().peak_bytes == before


def test_the_header_has_a_greatest_length(path):
    path.write_bytes(struct.pack("<Q", 100_000_008) + b"{}")
    os.truncate(path, 100_000_016)
    with pytest.raises(ValueError, match="allows 100000000"):
        plait.load(path)


def test_every_truncation_is_refused(path):
    plait.save({"a": np.ones(3), "b": np.ones(2, np.int8)}, path)
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(ValueError, match="truncated" if length > 8 else "not a safetensors"):
            plait.load(path)


def test_damaged_headers_load_only_where_the_safetensors_package_agrees(path):
    plait.save({"a": np.ones((2, 3), np.float32), "b": np.arange(4)}, path, {"k": "v"})
    whole, start = path.read_bytes(), read_raw(path)[1]
    rng = np.random.default_rng(0)
    accepted = 0
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.integers(start)] = rng.choice(list(b'0123489-.,:[]{}"eFI \xff'))
        path.write_bytes(damaged)
        try:
            loaded = plait.load(path)
        except ValueError:
            continue
        accepted += 1
        assert_same(loaded, safetensors.numpy.load(bytes(damaged)))
    assert 0 < accepted < 200


@pytest.mark.parametrize("device", DEVICES)
def test_load_checks_the_checksum_of_a_checkpoint(tmp_path, device):
    path, values = tmp_path / "run.ckpt", np.arange(5, dtype=np.float32)
    plait.save_checkpoint(path, model={"w": plait.asarray(values)})
    weights = {"w": plait.load(path, device)["objects/model/w"]}
    assert weights["w"].tolist() == values.tolist()
    # These have a checkpoint's metadata, but no checksum.
    plait.save(weights, tmp_path / "weights", plait.load_metadata(path))
    assert plait.load(tmp_path / "weights").keys() == {"w"}
    path.write_bytes(path.read_bytes().replace(values.tobytes(), (values + 1).tobytes()))
    with pytest.raises(ValueError, match=r"load '.*run\.ckpt'.*fails its checksum"):
        plait.load(path, device)
