import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import plait
from plait.onnx import ModelError
from support.onnx_models import model_of, normal
from support.processes import run_python


def adder():
    return model_of("(float[4] x) => (float[4] y) { y = Add (x, w) }", w=normal(4))


def problems_of(model):
    with pytest.raises(ModelError) as caught:
        plait.onnx.load(model)
    return caught.value.problems


def test_one_error_lists_everything():
    model = model_of(
        """(float[2, 2] x, uint32[1] wide) => (float[] y) {
            a = other.Strange (x)
            b = other.Strange (a)
            c = Relu <slope = 2> (b)
            d = Pad <mode = "mirror"> (c, absent)
            e = Cast <to = 8> (d)
            f = MatMul (x, w)
            g = RandomNormalLike <seed = 1.0> (x)
            h = Softmax <axis = 1.5> (x)
            y = local.Inner <spare = 1> (e, short)
        }
        <domain: "local", opset_import: ["": 18]>
        Inner (p, q) => (r) { r = StringNormalizer (p) }""",
        w=normal(3, 3),
        short=normal(4),
    )
    model.graph.initializer[1].dims[0] = 5
    expected = [
        "the weight 'short': its shape (5,) needs 20 bytes, but it has 16",
        "other.Strange: the operator is not supported (at 'a', 'b')",
        "Relu: the attribute 'slope' is not supported (at 'c')",
        "the weight or value 'absent' is missing (at 'd')",
        "Pad: the attribute mode='mirror' is not supported (at 'd')",
        "Cast: the attribute 'to' is not supported: Plait has no dtype string (at 'e')",
        "Softmax: the attribute 'axis' must be of the type INT (at 'h')",
        "local.Inner: the attribute 'spare' is not supported (at 'y')",
        "StringNormalizer: the operator is not supported (at 'r')",
        "the input 'wide': Plait has no dtype uint32",
        "MatMul: ",
        "RandomNormalLike: the attribute 'seed' is not supported",
    ]
    for problem, start in zip(problems_of(model), expected, strict=True):
        assert problem.startswith(start)


@pytest.mark.parametrize(
    ("opset", "message"), [(5, "Clip: its form in opset 5"), (99, "Clip: opset 99 is not")]
)
def test_other_opsets(opset, message):
    (problem,) = problems_of(model_of("(float[1] x) => (float[1] y) { y = Clip (x) }", opset))
    assert problem.startswith(message)


def test_every_truncation_is_refused(tmp_path):
    model = adder()
    del model.opset_import[1]
    whole, path = model.SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert "truncated" in problems_of(path)[0]


def test_damaged_bytes_give_a_graph_or_the_one_error(tmp_path):
    model = model_of(
        """(float[n, 1, 4, 4] x) => (float[] y) {
            c = Conv <pads = [1, 0, 1, 1], strides = [2, 1]> (x, w)
            p = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (c)
            s = Shape <end = 1> (p)
            m = Constant <value = int64[1] {-1}> ()
            t = Concat <axis = 0> (s, m)
            y = Reshape (p, t)
        }""",
        w=normal(1, 1, 2, 2),
    )
    whole, path = np.frombuffer(model.SerializeToString(), np.uint8), tmp_path / "model.onnx"
    generator, refused = np.random.default_rng(0), 0
    for _ in range(600):
        damaged = whole.copy()
        damaged[generator.integers(len(whole))] = generator.integers(256)
        path.write_bytes(damaged.tobytes())
        try:
            plait.onnx.load(path)
        except ModelError:
            refused += 1
    assert 200 < refused < 600


def test_a_name_that_is_not_text(tmp_path):
    (tmp_path / "model.onnx").write_bytes(adder().SerializeToString().replace(b"x", b"\xff"))
    assert "utf-8" in problems_of(tmp_path / "model.onnx")[0]


def test_a_pickle_is_not_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    (tmp_path / "model.onnx").write_bytes(pickle.dumps(Marker()))
    assert "not an ONNX model" in problems_of(tmp_path / "model.onnx")[0]
    assert not (tmp_path / "marker").exists()


def save_with_external_data(folder, location, **entries):
    model = adder()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"abc" + normal(4).tobytes())
    path = save_with_external_data(tmp_path, "data/w", offset=3, length=16)
    np.testing.assert_array_equal(plait.onnx.load(path).state_dict()["w"].numpy(), normal(4))
    assert "by its path" in problems_of(onnx.load(path, load_external_data=False))[0]


def test_external_data_in_a_cache_of_links(tmp_path):
    save_with_external_data(tmp_path / "blobs", "weights")
    (tmp_path / "blobs/f00d").write_bytes(normal(4).tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    (tmp_path / "snapshot/weights").symlink_to("../blobs/f00d")
    graph = plait.onnx.load(tmp_path / "snapshot/model.onnx")
    np.testing.assert_array_equal(graph.state_dict()["w"].numpy(), normal(4))


@pytest.mark.parametrize("location", ["../other", "{root}/other", "link", "folder/other"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    (tmp_path / "other").write_bytes(bytes(16))
    path = save_with_external_data(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "other")
    (tmp_path / "model/folder").symlink_to(tmp_path)
    (problem,) = problems_of(path)
    assert "outside the model's folder" in problem


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent", {}, "missing"),
        ("pipe", {}, "not a file"),
        ("w", {"offset": 1}, "needs 16 bytes"),
        ("w", {"offset": -1}, "needs 16 bytes"),
        ("w", {"length": 2**50}, "needs 16 bytes"),
        ("w", {"offset": "ten"}, "cannot be found"),
    ],
)
def test_external_data_that_does_not_fit(tmp_path, location, entries, message):
    (tmp_path / "w").write_bytes(bytes(16))
    os.mkfifo(tmp_path / "pipe")
    (problem,) = problems_of(save_with_external_data(tmp_path, location, **entries))
    assert message in problem


def test_tensors_cannot_multiply_their_file(tmp_path):
    (tmp_path / "w").write_bytes(bytes(16))
    path = save_with_external_data(tmp_path, "w")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer[1].name = "twin"
    path.write_bytes(model.SerializeToString())
    assert "more than the file holds" in problems_of(path)[0]


def doubling_functions(levels):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    text = "(float[1] x) => (float[1] y) { y = local.F0 (x) }"
    for level in range(levels):
        call = f"local.F{level + 1}"
        text += f"{header} F{level} (a) => (c) {{ b = {call} (a) c = {call} (b) }}"
    return model_of(f"{text} {header} F{levels} (a) => (a) {{}}")


def test_functions_that_never_end():
    assert "written out" in problems_of(doubling_functions(40))[0]
    model = doubling_functions(1)
    model.functions[0].node[0].op_type = "F0"
    assert "nest over" in problems_of(model)[0]


def test_oversized_models_are_refused_under_a_memory_cap(tmp_path):
    with open(tmp_path / "0.onnx", "wb") as file:
        file.truncate(2**33)
    claims_more = adder()
    claims_more.graph.initializer[0].dims[0] = 2**40
    onnx.save(claims_more, tmp_path / "1.onnx")
    huge_setting = """(float[1] x) => (float[] y) {
        many = ConstantOfShape <value = int64[1] {1}> (huge)
        total = ReduceSum (many)
        y = Tile (x, total)
    }"""
    onnx.save(model_of(huge_setting, huge=[2**40]), tmp_path / "2.onnx")
    script = f"""
        import resource, plait.onnx
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
        for path in {sorted(map(str, tmp_path.iterdir()))}:
            try:
                plait.onnx.load(path)
            except plait.onnx.ModelError as error:
                print(*error.problems)
    """
    result = run_python(script)
    assert result.returncode == 0, result.stderr
    reasons = "under 2 GiB", "but it has 16", "computed beforehand"
    for line, reason in zip(result.stdout.splitlines(), reasons, strict=True):
        assert reason in line
