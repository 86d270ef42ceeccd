"""Graph files: between the languages, across versions, and damaged."""

import os
import pickle
import random
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import Graph, sym
from plait.nn import functional as F
from support.devices import ACCELERATOR
from support.models import small_cnn
from support.paths import CPP_TESTS
from support.processes import IS_STRESS, run_python

KEPT = Path(__file__).with_name("graph_files")
HEADER = struct.Struct("<8sIIQ")
VERSIONS = (1, 2)


def cnn_graph():
    plait.manual_seed(0)
    return plait.trace(small_cnn(), plait.zeros((2, 1, 8, 8)), free_dims={0: "batch"})


def train(graph):
    """As tests/graph/graph_test.cc does."""
    plait.manual_seed(5)
    optimizer = plait.optim.SGD(graph.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        x, y = plait.randn((6, 1, 8, 8)), plait.randint(0, 3, (6,))
        F.cross_entropy(graph(x), y).backward()
        optimizer.step()
    return graph


def layout(x):
    return [stride for stride, length in zip(x.strides, x.shape, strict=True) if length > 1]


def assert_same_state(actual, expected, tolerance=0):
    actual, expected = actual.state_dict(), expected.state_dict()
    assert list(actual) == list(expected)
    for key, value in expected.items():
        assert (actual[key].dtype, layout(actual[key])) == (value.dtype, layout(value))
        np.testing.assert_allclose(actual[key].numpy(), value.numpy(), rtol=0, atol=tolerance)


@pytest.fixture
def path(tmp_path):
    cnn_graph().save(tmp_path / "model.plait")
    return tmp_path / "model.plait"


def test_a_loaded_graph_is_the_saved_one(path):
    graph = train(cnn_graph()).eval().to(plait.float64)
    graph.get_submodule("0").weight.requires_grad = False
    graph.save(path)
    loaded = Graph.load(path)
    assert_same_state(loaded, graph)
    assert (loaded.training, loaded.summary()) == (False, graph.summary())
    assert [p.requires_grad for p in loaded.parameters()] == [False] + [True] * 5
    assert {p.device for p in Graph.load(path, ACCELERATOR).parameters()} == {
        plait.Device(ACCELERATOR)
    }


@pytest.mark.skipif(not CPP_TESTS.exists(), reason="needs the C++ tests, which `make build` makes")
def test_each_language_goes_on_training_the_others_graph(path):
    subprocess.run(
        [CPP_TESTS, "--gtest_filter=GraphFile.GoesOnTraining"],
        env={**os.environ, "PLAIT_TEST_GRAPH_FOLDER": str(path.parent)},
        check=True,
        capture_output=True,
    )
    expected = train(cnn_graph())
    assert_same_state(Graph.load(path.with_name("trained.plait")), expected, 1e-5)
    assert_same_state(train(Graph.load(path.with_name("traced.plait"))), expected, 1e-5)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_still_opens(version):
    """graph_files/make.py wrote them."""
    path = KEPT / f"version{version}.plait"
    assert HEADER.unpack_from(path.read_bytes())[1] == version
    graph = Graph.load(path)
    expected = plait.load(path.with_suffix(".safetensors"))
    plait.manual_seed(0)
    results = graph(expected.pop("x"))
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(results[key].numpy(), value.numpy(), 1e-4, 1e-5, err_msg=key)


def test_the_signatures_that_files_depend_on_are_the_listed_ones():
    """Add a new function or an optional parameter to the list. Renaming or removing one, or
    changing a default, alters what existing files mean."""
    listed = (KEPT / "signatures.txt").read_text().splitlines()
    code = "import plait; print(*plait._C.sym.node_signatures().values(), sep='\\n')"
    # Other tests load extensions into this process.
    assert run_python(code).stdout.splitlines() == listed


def test_every_truncation_and_flipped_bit_is_refused(path):
    whole = path.read_bytes()
    damaged = [whole[:length] for length in range(0, len(whole), 7)] + [whole + b"\0"]
    for place in [*range(HEADER.size), *range(HEADER.size, len(whole), 11), len(whole) - 1]:
        damaged.append(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(
            ValueError, match=r"model\.plait': .*(truncated|damaged|not a graph|version|limit)"
        ):
            Graph.load(path)


def field(number, value):
    """One field of a Protobuf message."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)

    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


def file_of(message, weights=b"", version=1):
    header = HEADER.pack(b"PLAITGRF", version, zlib.crc32(message), len(message))
    return header + message + weights + struct.pack("<I", zlib.crc32(weights))


FIRST_INPUT = field(6, 0)


def handmade(
    function="negative", inputs=(0,), argument=FIRST_INPUT, results=1, more=b"", length="n"
):
    arguments = argument if isinstance(argument, list) else [argument]
    step = field(1, function) + b"".join(field(2, each) for each in arguments) + field(4, results)
    step += b"".join(field(3, each) for each in inputs)
    variable = field(1, "x") + field(2, "float32") + field(3, length)
    return field(1, variable) + field(3, "y") + field(5, field(1, step) + field(2, 1)) + more


def named_call(function, *arguments, version=2):
    """A file of format 2. Each argument is a name and a field of the schema's `Argument`."""
    named = [field(8, name) + value for name, value in arguments]
    message = handmade(function, argument=named, more=field(8, version))
    return file_of(message, version=2)


def integer(value):
    """Protobuf stores a signed integer that is positive as its double."""
    return field(2, 2 * value)


def tensor_of(*shape, name="w"):
    axes = b"".join(field(4, n) + field(5, axis) for axis, n in enumerate(shape))
    return field(2, field(1, name) + field(3, "float32") + axes)


def nested(depth):
    argument = b""
    for _ in range(depth):
        argument = field(7, field(1, argument))
    return argument


def test_a_file_written_from_the_schema_loads(path):
    path.write_bytes(file_of(handmade()))
    assert Graph.load(path)(plait.ones(2)).tolist() == [-1, -1]


def test_arguments_go_by_name_in_any_order(path):
    path.write_bytes(
        named_call("roll", ("shift", field(7, field(1, integer(1)))), ("x", FIRST_INPUT))
    )
    assert Graph.load(path)(plait.asarray([1.0, 2.0, 3.0])).tolist() == [3, 1, 2]


def test_an_argument_that_a_file_lacks_takes_its_default(path):
    x = plait.asarray([1.0, 2.0, 6.0])
    path.write_bytes(named_call("var", ("x", FIRST_INPUT), ("correction", integer(1))))
    assert Graph.load(path)(x).tolist() == 7
    path.write_bytes(named_call("var", ("x", FIRST_INPUT)))
    assert Graph.load(path)(x).tolist() == pytest.approx(14 / 3)


def test_a_file_stores_the_arguments_that_equal_their_defaults(path):
    Graph(plait.var(sym.var("x", (3,)))).save(path)
    for argument in field(8, "axis"), field(1, 0) + field(8, "keepdims"):
        assert field(2, argument) in path.read_bytes()


def test_a_graph_that_the_release_pickled_loads():
    """It is `plait.trace(nn.Sequential(nn.Conv2d(1, 2, 3, stride=2), nn.Softmax(1)), x)`."""
    graph = pickle.loads((KEPT / "version1.pickle").read_bytes())
    x = plait.randn((3, 1, 5, 5))
    expected = F.softmax(F.conv2d(x, *graph.parameters(), stride=2), 1)
    for each in graph, pickle.loads(pickle.dumps(graph)):
        assert each(x).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (file_of(handmade(), version=3), "version 3, .* up to version 2; upgrade"),
        (named_call("negative", version=3), "version 3, .* up to version 2; upgrade"),
        (file_of(handmade(), version=2), "header says version 2, and its description 1"),
        (named_call("fft", ("x", FIRST_INPUT)), "no operator 'fft'; .* upgrade Plait"),
        (
            named_call("var", ("x", FIRST_INPUT), ("ddof", integer(1))),
            "var has no parameter 'ddof' in this release; upgrade Plait",
        ),
        (named_call("var", ("", FIRST_INPUT)), "no parameter ''"),
        (named_call("rand", ("shape", integer(1)), ("device", b"")), "no parameter 'device'"),
        (named_call("roll", ("x", FIRST_INPUT)), "one argument named 'shift', but is given 0"),
        (named_call("var", *[("x", FIRST_INPUT)] * 2), "one argument named 'x', but is given 2"),
        (file_of(handmade(inputs=[1])), "cyclic"),
        (file_of(handmade(inputs=[])), "uses input 0, but has only 0"),
        (file_of(handmade("system")), "no operator 'system'"),
        (file_of(handmade("add")), "takes 2 arguments, not 1"),
        (file_of(handmade(argument=field(4, "text"))), "'text' is not of the type"),
        (file_of(handmade(argument=nested(500))), "malformed"),
        (file_of(handmade(results=2)), "has 1 results, not 2"),
        (file_of(handmade(results=2**32 - 1)), "over 2000000 values"),
        (file_of(handmade(length="*".join(["(a+b+c+d)"] * 99))), "over 500 parts"),
        (file_of(handmade(length="(" * 5000)), "is not a length"),
        (file_of(handmade(more=tensor_of(2**20, 2**20))), "truncated or damaged"),
        (file_of(handmade(more=tensor_of(2**40, 2**40))), "too large"),
        (file_of(handmade(more=tensor_of(0) + tensor_of(0, name="w.a"))), "both a tensor and"),
        (HEADER.pack(b"PLAITGRF", 1, 0, 2**40), "over the limit"),
        (b"\x80\x04 a pickle, and long enough for a header", "not a graph file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(path, data, message):
    path.write_bytes(data)
    with pytest.raises((ValueError, TypeError), match=rf"model\.plait': .*{message}"):
        Graph.load(path)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_changed_description_raises_or_runs(tmp_path, version):
    """The checksums are mended, so that the changes reach the parser and the operators."""
    whole = (KEPT / f"version{version}.plait").read_bytes()
    end = HEADER.size + HEADER.unpack_from(whole)[3]
    choices = random.Random(0)
    for number in range(20_000 if IS_STRESS else 600):
        message = bytearray(whole[HEADER.size : end])
        place = choices.randrange(len(message))
        message[place] = choices.choice([0, 1, 2, 3, 127, (message[place] + 1) % 256])
        (tmp_path / f"{number}.plait").write_bytes(file_of(bytes(message), whole[end:-4], version))
    result = run_python(
        f"""
        import pathlib, resource, plait
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
        x, ran = plait.load({str(KEPT / "version1.safetensors")!r})["x"], 0
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            try:
                graph = plait.Graph.load(path)
                graph.summary(), graph(x.copy()), plait.synchronize()
                ran += 1
            except Exception:
                pass
        print(ran > 10)
        """,
        timeout=3000,
    )
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr


def test_a_failed_save_keeps_the_old_file(path):
    before = path.read_bytes()
    failed = plait.ones(3, device="sim:0")[plait.asarray([5], device="sim:0")]
    with pytest.raises(IndexError, match="tensor 'constant_0'"):
        Graph(sym.var("x", (1,)) + failed).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not IS_STRESS, reason="writes over 4 GiB")
def test_weights_over_4_gib(path):
    table = plait.zeros((2**32 + 8,), dtype="uint8")
    table[-1] = 9
    Graph(table[sym.var("places", (2,), "int64")]).save(path)
    del table
    assert Graph.load(path)(plait.asarray([0, -1])).tolist() == [0, 9]
