import pickle
import zipfile

import numpy as np
import onnx
import pytest

import plait
from plait import nn, optim
from support.mxnet_files import Checkpoint, dense_record, params_bytes
from support.onnx_runtime import open_session, run_session
from support.torch_files import torch_bytes

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def model(tmp_path):
    plait.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2)).eval()
    plait.trace(model, plait.ones((2, 3)), free_dims={0: "batch"}).save(tmp_path / "a.plait")
    return model


@pytest.fixture
def symbol(tmp_path):
    net = Checkpoint()
    net.op("FullyConnected", "fc", net.var("data"), net.var("fc_weight"), num_hidden=2, no_bias=1)
    net.weights["fc_weight"] = WEIGHT
    net.write(tmp_path)


def test_a_graph_goes_to_onnx_and_back(command, model):
    assert "Wrote b.onnx" in command("convert a.plait b.onnx")
    command("convert b.onnx c.plait")
    x = plait.randn((5, 3))
    (exported,) = run_session(open_session("b.onnx"), x)
    for result in exported, plait.Graph.load("c.plait").eval()(x).numpy():
        np.testing.assert_allclose(result, model(x).numpy(), atol=1e-6)
    assert "batch_norm" in command("inspect a.plait")
    shown = command("inspect b.onnx")
    assert "ai.onnx 20" in shown and "Gemm 2" in shown and "(batch, 2)" in shown


@pytest.mark.usefixtures("symbol")
def test_an_mxnet_checkpoint_is_found_and_converted(command, tmp_path):
    command("convert net-symbol.json net.onnx --shape data=rows,3")
    session, x = open_session("net.onnx"), plait.randn((4, 3))
    assert session.get_inputs()[0].shape == ["rows", 3]
    np.testing.assert_allclose(run_session(session, x)[0], x.numpy() @ WEIGHT.T, atol=1e-5)
    assert "fc_weight  float32   (2, 3)" in command("inspect net-0000.params")
    assert "net-0000.params" in command("inspect net-symbol.json")

    (tmp_path / "net-0004.params").write_bytes(params_bytes([dense_record(-WEIGHT)], ["fc_weight"]))
    assert "net-0000.params, net-0004.params" in command("convert net-symbol.json n.plait", 1)
    command("convert net-symbol.json n.plait --params net-0004.params")
    assert plait.Graph.load("n.plait").state_dict()["fc_weight"].tolist() == (-WEIGHT).tolist()


def test_a_model_that_cannot_be_imported_is_still_described(command, model):
    command("convert a.plait b.onnx")
    proto = onnx.load("b.onnx")
    proto.graph.node[2].op_type = "Mystery"
    onnx.save(proto, "b.onnx")
    assert command("inspect b.onnx", 1).count("Mystery") >= 2


def test_weights_and_checkpoints(command, model, tmp_path):
    plait.save({"a\x1b[2J": plait.ones((2, 5), dtype=plait.int16)}, "w.bin", {"epoch": "7"})
    assert command("inspect w.bin").splitlines()[1:] == [
        "epoch = '7'",
        "  a\\x1b[2J  int16     (2, 5)",
        "  Tensors: 1. Elements: 10.",
    ]
    plait.save_checkpoint("run", model=model, optimizer=optim.SGD(model.parameters()), step=12)
    shown = command("inspect run")
    assert all(part in shown for part in ("step = 12", "optimizer:", "1.running_var"))
    damaged = bytearray((tmp_path / "run").read_bytes())
    damaged[-1] ^= 1
    (tmp_path / "run").write_bytes(damaged)
    assert "fails its checksum" in command("inspect run", 1)


def test_a_header_whose_length_looks_like_another_format(command, tmp_path):
    for length in (0x108, ord("{")):
        (tmp_path / "w").write_bytes(length.to_bytes(8, "little") + b"{}".ljust(length))
        assert "a safetensors file" in command("inspect w")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert a.plait b.txt", "must end in .plait or .onnx"),
        ("convert a.plait ./a.plait", "the source itself"),
        ("convert w.safetensors b.onnx", "holds no model"),
        ("convert a.plait b.onnx --shape input=1,3", "for ONNX and MXNet models"),
        ("inspect a.plait --params w.safetensors", "for MXNet's symbols"),
        ("convert a.plait missing/b.onnx", "No such file"),
        ("inspect missing", "No such file"),
        ("inspect notes.txt", "of no known kind"),
        ("inspect old.pt", "not written by torch.save"),
        ("inspect new.pt", "neither a tensor nor a plain container"),
        ("inspect short.onnx", "cut short or damaged"),
    ],
)
def test_errors_are_one_message(command, model, tmp_path, line, message):
    plait.save(model.state_dict(), "w.safetensors")
    (tmp_path / "notes.txt").write_text("Not a model")
    (tmp_path / "old.pt").write_bytes(pickle.dumps([1]))
    with zipfile.ZipFile("new.pt", "w") as archive:
        archive.writestr("new/data.pkl", pickle.dumps([print]))
    (tmp_path / "short.onnx").write_bytes(b"\x08\x09\x3a\x7f")
    assert message in command(line, 1)
    assert not list(tmp_path.glob("b.*"))


@pytest.mark.usefixtures("model")
def test_a_file_is_replaced_only_by_force(command, tmp_path):
    (tmp_path / "b.plait").write_text("precious")
    assert "--force" in command("convert a.plait b.plait", status=1)
    assert (tmp_path / "b.plait").read_text() == "precious"
    assert "Wrote" in command("convert a.plait b.plait --force")


def test_inspect_lists_the_tensors_of_a_file_from_pytorch(command, tmp_path):
    (tmp_path / "run.pth").write_bytes(torch_bytes({"model": {"w": np.ones((2, 3), "f")}, "n": 1}))
    assert "  model.w  float32   (2, 3)\n  Tensors: 1." in command("inspect run.pth")
