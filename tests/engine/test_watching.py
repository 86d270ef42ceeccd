"""The profiler, `detect_nan` and `Board`, as docs/watching.md describes them."""

import json
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

import plait
from support.devices import DEVICES


def test_a_profile_has_a_row_for_each_stream_and_a_line_for_each_operator(tmp_path, capsys):
    x = plait.ones((200, 200))
    step = plait.compile(lambda x: plait.exp(x @ x))
    step(x)
    with plait.profile(tmp_path / "trace.json"):
        step(x), x @ x, x.to("sim:0")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {each["args"]["name"] for each in events if each["ph"] == "M"} == {
        "cpu:0 compute",
        "sim:0 copy",
    }
    rows = [line.split(maxsplit=4) for line in capsys.readouterr().out.splitlines()[1:]]
    assert sum(int(row[2]) for row in rows if "matmul" in row[4]) == 2
    assert sum(float(row[1].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)
    # The step's own time is not counted on top of its kernels'.
    outermost = [each for each in events if each["name"] in ("compiled step", "transfer")]
    eager = max((each for each in events if each["name"] == "matmul"), key=lambda each: each["ts"])
    total = sum(each["dur"] for each in [*outermost, eager]) / 1000
    assert sum(float(row[0]) for row in rows) == pytest.approx(total, abs=0.05)


@pytest.mark.parametrize("device", DEVICES)
def test_the_first_operator_to_make_a_nan_is_named(device):
    x = plait.zeros(2, device=device, requires_grad=True)
    step = plait.compile(lambda x: plait.exp(plait.log(x - 1)) * 2)
    step(x)
    total, given = x.detach().copy(), plait.asarray(float("nan"))
    for call, message in [
        (lambda: step(x), r"^log made a NaN; received float32 \(2,\)"),
        (lambda: (plait.sqrt(x) * 0).sum().backward(), "^the backward of sqrt: .* made a NaN"),
        (lambda: total.__itruediv__(0), "divide: .* made a NaN"),
        (lambda: given + 1, "add was given a NaN in input 0"),
    ]:
        with pytest.raises(RuntimeError, match=message), plait.detect_nan():
            call()
    assert plait.isnan(step(x)).all().item()


def test_a_board_writes_each_value_as_it_was_when_logged(tmp_path):
    total = plait.zeros(())
    with plait.Board(tmp_path) as board:
        for step in range(3):
            total += 1
            board.log(step, loss=total, **{"valid/rate": 0.5})
    (path,) = tmp_path.iterdir()
    data, scalars = path.read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event = Event.FromString(data[12 : 12 + length])
        scalars += [(event.step, each.tag, each.simple_value) for each in event.summary.value]
        data = data[16 + length :]
    assert scalars[::2] == [(0, "loss", 1), (1, "loss", 2), (2, "loss", 3)]
    assert scalars[1] == (0, "valid/rate", 0.5)


def test_boards_in_one_folder_keep_their_own_files(tmp_path):
    for step in range(3):
        with plait.Board(tmp_path) as board:
            board.log(step, loss=1.0)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad", "LAMB", "Muon"])
def test_a_step_from_zeros_makes_no_nan(name):
    weight = plait.nn.Parameter(plait.zeros((2, 2)))
    weight.grad = plait.zeros((2, 2))
    with plait.detect_nan():
        getattr(plait.optim, name)([weight], lr=0.1).step()
    assert weight.sum().item() == 0
